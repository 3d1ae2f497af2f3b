//! Ends conversions from another thread.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::thread::{self, ThreadId};

use super::error::{Code, Result};
use crate::util::sync::lock;
use crate::{Jail, Remote, Report};

/// Ends the conversions that were given it or a clone of it, now and later.
#[derive(Debug, Clone, Default)]
pub struct Cancel(Arc<Mutex<CancelState>>);

#[derive(Debug, Default)]
struct CancelState {
    cancelled: bool,
    /// Each jail, by the thread that waits for it.
    jails: HashMap<ThreadId, Remote>,
}

struct CancelOnDrop(Cancel);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

impl Cancel {
    pub fn new() -> Self {
        Self::default()
    }

    /// A conversion that has begun to write its output finishes. Any other leaves nothing.
    pub fn cancel(&self) {
        let mut state = lock(&self.0);
        state.cancelled = true;
        state.jails.values().for_each(Remote::kill);
    }

    /// A value that cancels when it is dropped, for a future that awaits the conversions.
    #[must_use]
    pub fn on_drop(&self) -> impl Send + use<> {
        CancelOnDrop(self.clone())
    }

    pub fn is_cancelled(&self) -> bool {
        lock(&self.0).cancelled
    }

    pub(super) fn check(&self) -> Result<()> {
        if self.is_cancelled() { Err(Code::Cancelled.because("the conversion was cancelled")) } else { Ok(()) }
    }

    /// Waits for `jail`, which cancelling kills.
    pub(super) fn wait(&self, jail: Jail) -> Result<Report> {
        let waiter = thread::current().id();
        lock(&self.0).jails.insert(waiter, jail.remote());
        let report = self.check().map(|()| jail.wait());
        lock(&self.0).jails.remove(&waiter);
        self.check()?;
        report?.map_err(|error| Code::Failed.of(error))
    }
}
