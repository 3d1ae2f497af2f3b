//! The checks that let git work in a jail, and keep the jail from planting what the host would run.

pub(super) mod checkout;
pub(super) mod control;
pub(super) mod directories;
mod drafts;
mod history;
mod index;
mod records;

use std::sync::Mutex;
use std::time::SystemTime;

pub(super) use drafts::{before_closing, before_stat, discard, is_temporary, settle, settle_at_the_end};
pub(super) use records::before_change;

pub(super) struct State {
    drafts: drafts::Drafts,
    records: records::Records,
    checkouts: Mutex<checkout::Checkouts>,
}

impl State {
    pub fn new() -> Self {
        Self {
            drafts: Default::default(),
            records: records::Records::new(SystemTime::now()),
            checkouts: Mutex::default(),
        }
    }
}
