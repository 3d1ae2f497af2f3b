//! Landlock repeats the view's grants, and so also covers what a descriptor leads to outside it.

use crate::sys::mount::locate;
use std::error::Error as _;
use std::ffi::CString;
use std::os::fd::BorrowedFd;

use landlock::{
    ABI, Access, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr, RulesetError, RulesetStatus, Scope,
};
use rustix::fs::CWD;
use rustix::io::{Errno, Result};

pub(crate) type Rights = BitFlags<AccessFs>;

/// The newest ABI whose rights the grants have considered.
const NEWEST_ABI: u32 = 9;

#[derive(Debug)]
pub(crate) struct LandlockSpec {
    /// The kernel's.
    pub abi: u32,
    /// By path in the jail. Each has only rights that the kernel handles.
    pub grants: Vec<(CString, Rights)>,
}

impl LandlockSpec {
    fn abi(&self) -> ABI {
        ABI::from(self.abi.min(NEWEST_ABI) as i32)
    }

    pub fn handled(&self) -> Rights {
        AccessFs::from_all(self.abi())
    }

    /// Whether a mount that is added anywhere later can be written.
    pub fn allows_new_writable_mounts(&self) -> bool {
        self.grants.iter().any(|(path, rights)| path.as_c_str() == c"/" && rights.contains(AccessFs::WriteFile))
    }

    fn ruleset(&self) -> std::result::Result<RulesetCreated, RulesetError> {
        let mut ruleset =
            Ruleset::default().set_compatibility(CompatLevel::HardRequirement).handle_access(self.handled())?;
        let scopes = Scope::from_all(self.abi());
        if !scopes.is_empty() {
            ruleset = ruleset.scope(scopes)?;
        }
        ruleset.create()
    }

    /// Whether the jail can be given `rights` on `file`, and kept from truncating it otherwise. A file
    /// in memory takes no rule.
    pub fn can_grant(&self, file: BorrowedFd, rights: Rights) -> bool {
        self.handled().contains(AccessFs::Truncate)
            && self.ruleset().and_then(|ruleset| ruleset.add_rule(PathBeneath::new(file, rights))).is_ok()
    }

    /// Puts the grants in force on this thread and its future children, with those on open `files`.
    pub(super) fn restrict(&self, files: &[(BorrowedFd, Rights)]) -> Result<()> {
        let mut ruleset = self.ruleset().map_err(errno)?;
        for (file, rights) in files {
            ruleset = ruleset.add_rule(PathBeneath::new(file, *rights)).map_err(errno)?;
        }
        for (path, rights) in &self.grants {
            ruleset = ruleset.add_rule(PathBeneath::new(locate(CWD, path)?, *rights)).map_err(errno)?;
        }
        match ruleset.restrict_self().map_err(errno)?.ruleset {
            RulesetStatus::FullyEnforced => Ok(()),
            _ => Err(Errno::OPNOTSUPP),
        }
    }
}

fn errno(error: RulesetError) -> Errno {
    let mut causes = std::iter::successors(error.source(), |cause| (*cause).source());
    causes.find_map(|cause| Errno::from_io_error(cause.downcast_ref()?)).unwrap_or(Errno::OPNOTSUPP)
}
