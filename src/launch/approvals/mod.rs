//! Asks a person for what no rule covers, and widens the jail while it runs.
//!
//! The guard and the gateway keep a call waiting, and send a `question`. `offers` says what could be granted for it,
//! `queue` keeps the requests until they are answered, and `widen` makes the grant. `broker` joins these.

mod broker;
mod new_entry;
mod offers;
mod question;
mod queue;
mod widen;

pub(super) use broker::{Approvals, ApprovalsToken};
pub(crate) use question::{ApprovalsMessage, Forwarder, Question, QuestionResult};
pub(super) use widen::JailParts;
