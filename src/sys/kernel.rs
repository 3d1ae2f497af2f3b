//! What this kernel, and our rights in it, allow.

use caps::{CapSet, Capability};

use super::result::check;

/// The kernel's ABI version, if it has Landlock turned on. The `landlock` crate does not tell it.
pub fn landlock_abi() -> Option<u32> {
    const VERSION: u32 = 1;
    // SAFETY: with this flag the kernel reads no attributes.
    let abi = check(unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, VERSION) });
    abi.ok().map(|abi| abi as u32)
}

pub fn has_capability(capability: Capability) -> bool {
    caps::has_cap(None, CapSet::Effective, capability).unwrap_or(false)
}
