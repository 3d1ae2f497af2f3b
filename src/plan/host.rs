//! What this kernel, and our rights in it, allow.

use rustix::thread::CapabilitySet;

use crate::sys::landlock;

/// The facts about the host that a plan depends on.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Host {
    pub landlock_abi: Option<u32>,
    /// We may copy and idmap the host's mounts.
    pub can_mount: bool,
}

impl Host {
    pub fn probe() -> Self {
        let capabilities = rustix::thread::capabilities(None);
        Self {
            landlock_abi: landlock::abi(),
            can_mount: capabilities.is_ok_and(|sets| sets.effective.contains(CapabilitySet::SYS_ADMIN)),
        }
    }
}
