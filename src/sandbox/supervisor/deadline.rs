//! Ends a jail or a command in steps: at its time limit, or on request.

use std::time::{Duration, Instant};

/// How long the init gets to kill and reap everything.
const KILL_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Escalation {
    Terminate,
    Kill,
    /// The last step has had no effect.
    KillAgain,
}

pub(crate) struct Deadline {
    next: Option<(Instant, Escalation)>,
    grace: Duration,
    /// The time limit has passed.
    pub has_expired: bool,
}

impl Deadline {
    pub fn new(timeout: Option<Duration>, grace: Duration) -> Self {
        let next = timeout.and_then(|timeout| Some((Instant::now().checked_add(timeout)?, Escalation::Terminate)));
        Self { next, grace, has_expired: false }
    }

    /// When `take_due` has work to do.
    pub fn due(&self) -> Option<Instant> {
        self.next.map(|(time, _)| time)
    }

    /// Has the killing begin within `grace`.
    pub fn kill_within(&mut self, grace: Duration) {
        let time = Instant::now() + grace;
        if self.next.is_none_or(|(due, step)| step == Escalation::Terminate || step == Escalation::Kill && time < due) {
            self.next = Some((time, Escalation::Kill));
        }
    }

    pub fn take_due(&mut self) -> Option<Escalation> {
        let now = Instant::now();
        let (_, step) = self.next.take_if(|(time, _)| *time <= now)?;
        self.has_expired |= step == Escalation::Terminate;
        if step == Escalation::Terminate && !self.grace.is_zero() {
            self.next = Some((now + self.grace, Escalation::Kill));
            return Some(step);
        }
        self.next = Some((now + KILL_TIMEOUT, Escalation::KillAgain));
        Some(step.max(Escalation::Kill))
    }
}
