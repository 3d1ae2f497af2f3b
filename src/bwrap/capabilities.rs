//! Which capabilities the command keeps. They count only in its own user namespace.

use std::ffi::OsStr;

use caps::Capability;

use crate::error::{Context, Error, Result};
use crate::sandbox::spec::Capabilities;

/// What `--cap-add` and `--cap-drop` come to.
#[derive(Default)]
pub(super) struct Changes {
    added: u64,
    removed: u64,
    is_given: bool,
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
        let mut own = 0;
        if rustix::process::getuid().is_root() {
            // As bits, since the kernel may have capabilities that have no name here.
            let sets = rustix::thread::capabilities(None).cannot("read our capabilities")?;
            own = sets.effective.bits() & !Capability::CAP_SYS_ADMIN.bitmask();
        }
        let mut kept = own & !self.removed | self.added;
        if has_covers && kept & Capability::CAP_SYS_ADMIN.bitmask() != 0 {
            return Err(Error::new("with CAP_SYS_ADMIN the command could unmount what holds the mandatory rules")
                .with_fix("put `--cap-drop CAP_SYS_ADMIN` last"));
        }
        if disables_userns {
            // It would raise the limit again.
            kept &= !Capability::CAP_SYS_RESOURCE.bitmask();
        }
        Ok(Capabilities { kept, are_ambient: self.is_given })
    }
}

fn bits(name: &OsStr) -> Result<u64> {
    let upper = name.to_string_lossy().to_uppercase();
    let named = || upper.parse::<Capability>().ok().map(|capability| capability.bitmask());
    let numbered = || 1u64.checked_shl(upper.parse().ok()?);
    (upper == "ALL").then_some(u64::MAX).or_else(named).or_else(numbered).ok_or_else(|| {
        Error::new(format_args!("unknown capability `{}`", name.display()))
            .with_fix("write it as in CAP_NET_RAW, or ALL")
    })
}
