//! Runs each jail on a thread of its own, and ends it when its call is dropped.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use tokio::sync::{RwLock, oneshot};

use super::failure::{ApiResult, Code, Failure};
use crate::{Command, Event, Policy, Remote, Report};

/// The threads that serve jails. Each holds the lock for reading, for as long as it lives.
#[derive(Default)]
pub(super) struct Threads(Arc<RwLock<()>>);

impl Threads {
    fn spawn(&self, work: impl FnOnce() + Send + 'static) -> ApiResult<()> {
        let alive = self.0.clone().try_read_owned().map_err(|_| Failure::stopping())?;
        std::thread::Builder::new().spawn(move || {
            let _alive = alive;
            work();
        })?;
        Ok(())
    }

    /// Runs `work`, which may block, on a thread.
    pub async fn run<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> ApiResult<T> {
        let (done, result) = oneshot::channel();
        self.spawn(move || drop(done.send(work())))?;
        result.await.map_err(lost)
    }

    /// Blocks until every thread has ended, and so every jail.
    pub fn join(&self) {
        drop(self.0.blocking_write());
    }

    /// Starts `words` in a jail, on standard input, output and error of the caller's making.
    pub async fn launch(
        &self,
        policy: Arc<Policy>,
        words: Vec<OsString>,
        streams: [OwnedFd; 3],
        on_event: impl Fn(&Event) + Send + Sync + 'static,
    ) -> ApiResult<Launched> {
        let ((started, start), (ended, end)) = (oneshot::channel(), oneshot::channel());
        self.spawn(move || {
            let (mut words, [input, output, errors]) = (words.into_iter(), streams);
            let command = Command::new(&policy, words.next().unwrap_or_default()).args(words).on_event(on_event);
            match command.stdin(input).stdout(output).stderr(errors).spawn() {
                Ok(jail) => {
                    // If the call has gone, this kills the jail.
                    drop(started.send(Ok(Launched { remote: jail.remote(), end, detached: false })));
                    drop(ended.send(jail.wait()));
                }
                Err(error) => drop(started.send(Err(error))),
            }
        })?;
        Ok(start.await.map_err(lost)??)
    }
}

fn lost(_: oneshot::error::RecvError) -> Failure {
    Code::Internal.because("the jail's thread ended without a result")
}

/// A running jail. Dropping it kills the jail, unless it is detached.
pub(super) struct Launched {
    pub remote: Remote,
    end: oneshot::Receiver<crate::Result<Report>>,
    detached: bool,
}

impl Drop for Launched {
    fn drop(&mut self) {
        if !self.detached {
            self.remote.kill();
        }
    }
}

impl Launched {
    /// Lets the jail run to its end whatever becomes of the call.
    pub fn detach(&mut self) {
        self.detached = true;
    }

    /// Waits for the end. It can be cancelled, and gives the report only once.
    pub async fn ended(&mut self) -> ApiResult<Report> {
        if self.end.is_terminated() {
            return Err(Code::Internal.because("the jail has ended already"));
        }
        Ok((&mut self.end).await.map_err(lost)??)
    }
}
