//! Giving up capabilities.

use rustix::io::{Errno, Result};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use super::spec::Capabilities;

fn each(set: u64) -> impl Iterator<Item = CapabilitySet> {
    (0..64).map(|bit| 1 << bit).filter(move |one| set & one != 0).map(CapabilitySet::from_bits_retain)
}

/// Gives up every way to gain another capability. Those that we hold stay.
pub(super) fn limit_gains(capabilities: Capabilities) -> Result<()> {
    for capability in each(!capabilities.kept) {
        match thread::remove_capability_from_bounding_set(capability) {
            // That was the last which this kernel has.
            Err(Errno::INVAL) if capability != CapabilitySet::CHOWN => break,
            result => result?,
        }
    }
    thread::set_no_new_privs(true)
}

/// The guard must also read the memory of processes that are not dumpable.
pub(super) fn keep(capabilities: Capabilities, is_for_guard: bool) -> Result<()> {
    // A new user namespace starts with all that this kernel has.
    let mut kept = CapabilitySet::from_bits_retain(capabilities.kept) & thread::capabilities(None)?.permitted;
    let inheritable = if capabilities.are_ambient { kept } else { CapabilitySet::empty() };
    if is_for_guard {
        kept |= CapabilitySet::SYS_PTRACE;
    }
    thread::set_capabilities(None, CapabilitySets { effective: kept, permitted: kept, inheritable })?;
    each(inheritable.bits()).try_for_each(|capability| thread::configure_capability_in_ambient_set(capability, true))
}

/// For this thread alone. It allocates nothing.
pub(crate) fn keep_only(kept: CapabilitySet) -> Result<()> {
    thread::set_capabilities(
        None,
        CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() },
    )
}
