//! Reaches the files of the workspace with no more rights than a jail has there.
//!
//! The policy decides on a path with its links resolved, and that path is then opened with no link
//! followed. So a link that is swapped in between leads to an error, and nowhere else.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::thread::{CapabilitySet, Gid, Uid};

use super::error::{Code, ConvertError, Result, too_large};
use crate::Policy;
use crate::error::reason;
use crate::policy::{Account, Operation, Rules, Size};

/// An input is held in memory, outside the converter's limit.
const MAX_INPUT_SIZE: Size = Size(512 << 20);

pub(super) struct WorkspaceFiles<'a> {
    policy: &'a Policy,
    pub rules: Rules,
    root: OwnedFd,
}

impl<'a> WorkspaceFiles<'a> {
    pub fn open(policy: &'a Policy) -> Result<Self> {
        let rules = policy.rules().map_err(|error| Code::Unavailable.of(error))?;
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let root =
            rustix::fs::openat2(rustix::fs::CWD, policy.workspace(), flags, Mode::empty(), ResolveFlags::NO_SYMLINKS);
        Ok(Self { policy, rules, root: root.map_err(|error| failure(error, "open the workspace"))? })
    }

    pub fn root(&self) -> &Path {
        self.policy.workspace()
    }

    /// Where `path` leads, from the root and with no link in it, if the policy allows `operation` there.
    pub fn resolve(&self, operation: Operation, path: &Path) -> Result<PathBuf> {
        let what = match operation {
            Operation::Read => "it".to_owned(),
            Operation::Write => format!("the output {}", path.strip_prefix(self.root()).unwrap_or(path).display()),
        };
        let decision = self.rules.decide(operation, &self.root().join(path));
        let Ok(inside) = decision.path.strip_prefix(self.root()) else {
            return Err(Code::Denied
                .because(format_args!("{what} lies outside the workspace"))
                .with_fix(format_args!("use a path in {}, and no link that leads out", self.root().display())));
        };
        if !decision.allowed {
            return Err(Code::Denied.because(format_args!("the policy refuses {what}: {decision}")));
        }
        Ok(inside.to_owned())
    }

    /// Opens a path from [`resolve`](Self::resolve).
    pub fn open_resolved(&self, path: &Path, flags: OFlags) -> Result<OwnedFd, Errno> {
        let how = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
        rustix::fs::openat2(&self.root, Path::new(".").join(path), flags | OFlags::CLOEXEC, Mode::empty(), how)
    }

    /// The content of an input.
    pub fn read(&self, path: &Path) -> Result<Vec<u8>> {
        let path = self.resolve(Operation::Read, path)?;
        // A named pipe must not keep us waiting.
        let open = || match self.open_resolved(&path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY) {
            Err(Errno::NOENT | Errno::NOTDIR) => Err(Code::Missing
                .because("there is no such file")
                .with_fix(format_args!("check the path; the workspace is {}", self.root().display()))),
            opened => opened.map_err(|error| failure(error, "read it")),
        };
        let file = File::from(self.as_jails_user(open)?);
        let found = file.metadata().map_err(|error| failure(error, "read it"))?;
        if !found.is_file() {
            return Err(Code::Unsupported.because("it is not a regular file").with_fix("name a document"));
        }
        if found.len() > MAX_INPUT_SIZE.0 {
            return Err(too_large(format_args!("it is larger than {MAX_INPUT_SIZE}")));
        }
        let mut bytes = Vec::with_capacity(found.len() as usize);
        file.take(found.len()).read_to_end(&mut bytes).map_err(|error| failure(error, "read it"))?;
        Ok(bytes)
    }

    /// Does `work` with the ids of the jail's user, so that modes apply and new files are that user's.
    pub fn as_jails_user<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        let account = self.policy.account();
        if account.uid == rustix::process::geteuid().as_raw() {
            return work();
        }
        let refused = |error| Code::Unavailable.because(format_args!("cannot act as uid {}: {error}", account.uid));
        std::thread::scope(|scope| {
            let changed = || become_user(account).map_err(|error| refused(error.into())).and_then(|()| work());
            let thread = std::thread::Builder::new().spawn_scoped(scope, changed).map_err(refused)?;
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }
}

/// For good, and on this thread only. Who stands in for root has root's files, but not its powers.
fn become_user(account: &Account) -> Result<(), Errno> {
    rustix::thread::set_thread_groups(&[])?;
    if !account.stands_in_for_root {
        rustix::thread::set_thread_res_gid(None, Gid::from_raw(account.gid), None)?;
        rustix::thread::set_thread_res_uid(None, Uid::from_raw(account.uid), None)?;
    }
    let held = rustix::thread::capabilities(None)?;
    rustix::thread::set_capabilities(None, rustix::thread::CapabilitySets { effective: CapabilitySet::empty(), ..held })
}

/// A failed call on a file of the workspace.
pub(super) fn failure(error: impl Into<io::Error>, doing: impl std::fmt::Display) -> ConvertError {
    let error = error.into();
    let code = match Errno::from_io_error(&error) {
        Some(Errno::ACCESS | Errno::PERM | Errno::ROFS | Errno::LOOP | Errno::XDEV) => Code::Denied,
        Some(Errno::NOENT | Errno::NOTDIR) => Code::Missing,
        Some(Errno::NAMETOOLONG | Errno::INVAL) => Code::Invalid,
        _ => Code::Failed,
    };
    code.because(format_args!("cannot {doing}: {}", reason(&error)))
}
