//! Becoming the jail's user, and later giving up the rights that building the jail took.

use rustix::io::Result;
use rustix::process::{self, DumpableBehavior, Gid, Signal, Uid};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use crate::plan::Identity;
use crate::sys::process::clear_bounding_set;

/// The capabilities in the new user namespace stay.
pub(super) fn assume(identity: &Identity) -> Result<()> {
    if identity.by_root {
        let (uid, gid) = (Uid::from_raw(identity.uid), Gid::from_raw(identity.gid));
        thread::set_thread_groups(&[])?;
        thread::set_thread_res_gid(gid, gid, gid)?;
        thread::set_thread_res_uid(uid, uid, uid)?;
    }
    // A change of ids resets both of these, so they come after it. This process is a copy of the
    // caller: not being dumpable keeps the jail from its memory, and takes it out of `/proc`.
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    // If the supervisor has died already, the next wait on the channel says so.
    process::set_parent_process_death_signal(Some(Signal::KILL))?;
    // The caller's terminal is no longer ours to type into.
    process::setsid().map(drop)
}

/// Gives up every way to gain a capability. Those that we hold stay.
pub(super) fn renounce_gains() -> Result<()> {
    clear_bounding_set().and_then(|()| thread::set_no_new_privs(true))
}

pub(crate) fn keep_capabilities(kept: CapabilitySet) -> Result<()> {
    thread::set_capabilities(
        None,
        CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() },
    )
}
