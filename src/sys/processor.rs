//! Keeps a new process on its parent's processor.
//!
//! The kernel would start it on an idle one, and waking that can take as long as the child's whole job.

use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

/// This thread is held where it runs, and so is a child that it makes. It is only for speed, so no
/// failure matters.
pub(super) struct Held(Option<(CpuSet, usize)>);

impl Held {
    pub fn here() -> Self {
        let (mut only, here) = (CpuSet::new(), sched_getcpu());
        let allowed = sched_getaffinity(None).ok().filter(|allowed| allowed.count() > 1 && here < CpuSet::MAX_CPU);
        Self(allowed.map(|allowed| (allowed, here)).filter(|_| {
            only.set(here);
            sched_setaffinity(None, &only).is_ok()
        }))
    }

    /// Frees the calling thread, be it the parent or the child.
    pub fn release(&self) {
        let _ = self.0.map(|(allowed, _)| sched_setaffinity(None, &allowed));
    }

    /// Leaves this processor to the child.
    pub fn make_way(&self) {
        if let Some((mut others, here)) = self.0 {
            others.unset(here);
            let _ = sched_setaffinity(None, &others);
        }
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.release();
    }
}
