//! Which capabilities the command keeps. They count only in its own user namespace.

use std::ffi::OsStr;

use rustix::thread::{self, CapabilitySet, CapabilitySets};

use crate::error::{Context, Error, Result};
use crate::sys::process::clear_bounding_set;

/// What `--cap-add` and `--cap-drop` come to.
#[derive(Default)]
pub(super) struct Changes {
    added: u64,
    removed: u64,
    is_given: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Capabilities {
    kept: CapabilitySet,
    /// They outlast an exec under any uid, and not only under 0.
    are_ambient: bool,
}

impl Changes {
    pub fn add(&mut self, name: &OsStr) -> Result<()> {
        (self.added, self.is_given) = (self.added | bits(name)?, true);
        Ok(())
    }

    pub fn remove(&mut self, name: &OsStr) -> Result<()> {
        let bits = bits(name)?;
        (self.added, self.removed, self.is_given) = (self.added & !bits, self.removed | bits, true);
        Ok(())
    }

    /// Root starts from its own capabilities, and anyone else from none.
    pub fn apply(&self, has_covers: bool, disables_userns: bool) -> Result<Capabilities> {
        let mut own = CapabilitySet::empty();
        if rustix::process::getuid().is_root() {
            own = thread::capabilities(None).cannot("read our capabilities")?.effective - CapabilitySet::SYS_ADMIN;
        }
        let mut kept = CapabilitySet::from_bits_retain(own.bits() & !self.removed | self.added);
        if has_covers && kept.contains(CapabilitySet::SYS_ADMIN) {
            return Err(Error::new("with CAP_SYS_ADMIN the command could unmount what holds the mandatory rules")
                .with_fix("put `--cap-drop CAP_SYS_ADMIN` last"));
        }
        if disables_userns {
            // It would raise the limit again.
            kept -= CapabilitySet::SYS_RESOURCE;
        }
        Ok(Capabilities { kept, are_ambient: self.is_given })
    }
}

fn bits(name: &OsStr) -> Result<u64> {
    let upper = name.to_string_lossy().to_uppercase();
    let named = || upper.strip_prefix("CAP_").and_then(CapabilitySet::from_name).map(|set| set.bits());
    let numbered = || 1u64.checked_shl(upper.parse().ok()?);
    (upper == "ALL").then_some(u64::MAX).or_else(named).or_else(numbered).ok_or_else(|| {
        Error::new(format_args!("unknown capability `{}`", name.display()))
            .with_fix("write it as in CAP_NET_RAW, or ALL")
    })
}

impl Capabilities {
    /// Runs in the child. Gives up all others, and every way to gain one.
    pub fn assume(self) -> rustix::io::Result<()> {
        thread::set_no_new_privs(true)?;
        if self.kept.is_empty() {
            clear_bounding_set()?;
            return crate::enter::keep_capabilities(self.kept);
        }
        let each = |set: CapabilitySet| {
            (0..64).map(|bit| CapabilitySet::from_bits_retain(1 << bit)).filter(move |one| set.contains(*one))
        };
        // A new user namespace starts with all that this kernel has.
        let all = thread::capabilities(None)?.permitted;
        each(all - self.kept).try_for_each(thread::remove_capability_from_bounding_set)?;
        let kept = self.kept & all;
        let inheritable = if self.are_ambient { kept } else { CapabilitySet::empty() };
        thread::set_capabilities(None, CapabilitySets { effective: kept, permitted: kept, inheritable })?;
        each(inheritable).try_for_each(|one| thread::configure_capability_in_ambient_set(one, true))
    }
}
