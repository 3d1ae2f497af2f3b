//! cgroup v2: one directory, in a cgroup that may hand its controllers down.
//!
//! A cgroup with processes in it may not, so there are three places for a jail:
//! beneath our own cgroup if it is delegated, once its processes have moved to a leaf; beside
//! that leaf; or in `jail/` under the highest cgroup that we may write, which systemd leaves alone.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{Access, OFlags};
use rustix::io::Errno;

use super::directory::Directory;
use super::limits::{CgroupLimits, Counters, INNER, PERIOD};
use super::manager;
use super::own::{Location, Membership};
use crate::error::{Context, Error, Result};
use crate::sys::mountinfo;
use crate::sys::result::from_io;

/// Where the processes of a delegated cgroup go.
const LEAF: &str = "jail-main";
/// The shared parent of the jails that cannot lie beneath their callers.
const SHARED: &str = "jail";
const CONTROLLERS: [&str; 3] = ["memory", "pids", "cpu"];
/// How often to try a step that other processes can undo.
const TRIES: usize = 100;

const REMEDY: &str = "run it in a unit with `Delegate=yes`, as in `systemd-run --user --scope -p Delegate=yes jail …`";

pub(crate) struct V2Group {
    /// For a nesting jail: its inner cgroup, and the list of processes of the leaf in that.
    inner: Option<(OwnedFd, OwnedFd)>,
    pub(super) holds_cpu: bool,
    pub(super) dir: Directory,
    /// After `dir`, so that it is dropped after it.
    _shared: Option<Shared>,
}

/// The last jail to leave removes it.
struct Shared(PathBuf);

impl Drop for Shared {
    fn drop(&mut self) {
        let _ = rustix::fs::rmdir(&self.0);
    }
}

impl V2Group {
    pub(super) fn create(membership: &Membership, id: &str, mut limits: CgroupLimits) -> Result<Self> {
        let mounts = mountinfo::read().cannot("list the mounts")?;
        let Location { top, mut own } = membership.locate("", &mounts)?;
        // A unit's own processes must stay in it, or they would outlive its stop.
        let is_login = own.iter().any(|name| name.as_encoded_bytes().starts_with(b"session-"));
        if let Some(moved) = (is_login && !is_writable(&own)).then(|| manager::join_scope(id).ok()).flatten() {
            limits.lower_to(&own);
            own = moved.locate("", &mounts)?.own;
        }
        let mut group = if let Some(parent) = delegated(&top, &own)? {
            let dir = Directory::create(&parent, id).cannot(format_args!("make a cgroup in {}", parent.display()))?;
            Self { inner: None, holds_cpu: true, dir, _shared: None }
        } else {
            let highest = own.ancestors().take_while(|dir| dir.starts_with(&top) && is_writable(dir)).last();
            let closed =
                || Error::new(format_args!("the cgroup {} is not ours to write", own.display())).with_fix(REMEDY);
            let highest = highest.ok_or_else(closed)?;
            // The jail leaves these cgroups, so their limits must come along.
            own.ancestors().take_while(|dir| *dir != highest).for_each(|dir| limits.lower_to(dir));
            Self::in_shared(highest, id)
                .cannot(format_args!("make a cgroup in {}", highest.display()))
                .map_err(|error| error.with_fix(REMEDY))?
        };
        group.limit(limits)?;
        group.inner =
            limits.nesting.map(|owner| group.make_inner(owner)).transpose().cannot("make the inner cgroup")?;
        Ok(group)
    }

    fn make_inner(&self, owner: (u32, u32)) -> rustix::io::Result<(OwnedFd, OwnedFd)> {
        hand_down(&self.dir.path)?;
        self.dir.delegate(INNER, owner)?;
        self.dir.delegate(&format!("{INNER}/{LEAF}"), owner)?;
        Ok((
            self.dir.open(INNER, OFlags::PATH)?,
            self.dir.open(&format!("{INNER}/{LEAF}/cgroup.procs"), OFlags::WRONLY)?,
        ))
    }

    pub(super) fn leaf(&self) -> Option<BorrowedFd<'_>> {
        self.inner.as_ref().map(|(_, leaf)| leaf.as_fd())
    }

    fn in_shared(highest: &Path, id: &str) -> rustix::io::Result<Self> {
        let shared = Shared(highest.join(SHARED));
        let attempt = || {
            hand_down(highest)?;
            rustix::fs::mkdir(&shared.0, 0o755.into())
                .or_else(|errno| if errno == Errno::EXIST { Ok(()) } else { Err(errno) })?;
            let dir = Directory::create(&shared.0, id)?;
            // While another start enables the controllers, they are listed before their files appear in `dir`.
            // A write waits for that, and a read does not.
            enable(&shared.0, &CONTROLLERS).map(|()| dir)
        };
        let lasting =
            std::iter::repeat_with(attempt).take(TRIES).find(|made| !matches!(made, Err(Errno::NOENT | Errno::NODEV)));
        Ok(Self { inner: None, holds_cpu: true, dir: lasting.unwrap_or(Err(Errno::NOENT))?, _shared: Some(shared) })
    }

    fn limit(&mut self, limits: CgroupLimits) -> Result<()> {
        for (file, value, required) in [
            ("memory.max", limits.memory.to_string(), true),
            ("memory.swap.max", "0".to_owned(), false),
            ("pids.max", limits.tasks.to_string(), true),
            ("cpu.max", format!("{} {PERIOD}", limits.quota), limits.cpu_required),
        ] {
            match self.dir.write(file, value) {
                Err(Errno::NOENT) if required => return Err(not_delegated(file)),
                Err(Errno::NOENT) if file == "cpu.max" => self.holds_cpu = false,
                Err(Errno::NOENT) => {}
                written => written.cannot(format_args!("set {file}"))?,
            }
        }
        Ok(())
    }

    pub(super) fn initial(&self) -> BorrowedFd<'_> {
        self.inner.as_ref().map_or(self.dir.as_fd(), |(inner, _)| inner.as_fd())
    }

    pub(super) fn oom_kills(&self) -> u64 {
        // An inner jail that reaches its own limit is none of this one's business.
        let is_ours = self.inner.is_none() || self.dir.number("memory.events.local", "oom ") > Some(0);
        self.dir.number("memory.events", "oom_kill ").filter(|_| is_ours).unwrap_or(0)
    }

    pub(super) fn counters(&self) -> Counters {
        Counters {
            oom_kills: self.oom_kills(),
            peak_memory: self.dir.number("memory.peak", ""),
            cpu: self.dir.number("cpu.stat", "usage_usec ").map(Duration::from_micros),
        }
    }

    pub(super) fn sweep(&self) {
        self.dir.sweep();
    }
}

pub(super) fn not_delegated(file: &str) -> Error {
    Error::new(format_args!("the controller of {file} is not delegated to us"))
        .with_fix("set `Delegate=cpu memory pids` in the unit, or for a login in a drop-in for user@.service")
}

/// The cgroup, `own` or just above it, that was given to us to divide, ready for children.
fn delegated(top: &Path, own: &Path) -> Result<Option<PathBuf>> {
    let is_ours = |dir: &&Path| {
        let marked = ["trusted.delegate", "user.delegate"]
            .iter()
            .any(|mark| rustix::fs::getxattr(*dir, *mark, &mut [0u8; 8]).is_ok());
        is_writable(dir) && (marked || *dir == top || !dir.parent().is_some_and(is_writable))
    };
    let Some(dir) = own.parent().filter(|_| own.ends_with(LEAF)).filter(is_ours).or(Some(own).filter(is_ours)) else {
        return Ok(None);
    };
    for _ in 0..TRIES {
        match hand_down(dir) {
            Err(Errno::BUSY) => {
                move_to_leaf(dir).cannot(format_args!("move the processes of {} to a leaf", dir.display()))?
            }
            done => {
                return done
                    .cannot(format_args!("enable the controllers of {}", dir.display()))
                    .map(|()| Some(dir.to_owned()));
            }
        }
    }
    Err(Error::new(format_args!("{} holds processes that we cannot move", dir.display())).with_fix(REMEDY))
}

fn move_to_leaf(dir: &Path) -> std::io::Result<()> {
    std::fs::create_dir_all(dir.join(LEAF))?;
    for pid in read(dir, "cgroup.procs").lines() {
        // One that has ended meanwhile is as good as moved, and the next try finds the others.
        let _ = std::fs::write(dir.join(LEAF).join("cgroup.procs"), pid);
    }
    Ok(())
}

/// Enables our controllers for the children that `dir` gets from now on.
fn hand_down(dir: &Path) -> rustix::io::Result<()> {
    let enabled = read(dir, "cgroup.subtree_control");
    let lacking: Vec<&str> = CONTROLLERS.into_iter().filter(|name| !lists(&enabled, name)).collect();
    if lacking.is_empty() {
        return Ok(());
    }
    enable(dir, &lacking)
}

/// Enables, for the children of `dir`, those of `controllers` that it has.
fn enable(dir: &Path, controllers: &[&str]) -> rustix::io::Result<()> {
    let offered = read(dir, "cgroup.controllers");
    let change: String =
        controllers.iter().filter(|name| lists(&offered, name)).map(|name| format!("+{name} ")).collect();
    if change.is_empty() {
        return Ok(());
    }
    std::fs::write(dir.join("cgroup.subtree_control"), change).map_err(from_io)
}

fn lists(list: &str, controller: &str) -> bool {
    list.split_whitespace().any(|name| name == controller)
}

fn is_writable(dir: &Path) -> bool {
    rustix::fs::access(dir, Access::WRITE_OK).is_ok()
}

fn read(dir: &Path, file: &str) -> String {
    std::fs::read_to_string(dir.join(file)).unwrap_or_default()
}

impl CgroupLimits {
    fn lower_to(&mut self, dir: &Path) {
        let numbers =
            |file| read(dir, file).split_whitespace().map_while(|word| word.parse().ok()).collect::<Vec<u64>>();
        self.memory = numbers("memory.max").into_iter().fold(self.memory, u64::min);
        self.tasks = numbers("pids.max").into_iter().fold(self.tasks, u64::min);
        if let [quota, period @ (1..)] = numbers("cpu.max")[..] {
            // The kernel takes no quota below a millisecond.
            self.quota = self.quota.min((quota.saturating_mul(PERIOD) / period).max(1000));
        }
    }
}
