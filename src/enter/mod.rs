//! Carries out a Plan in the child, one file a stage, and then is the jail's init.
//!
//! The child is a copy of a caller that may have threads, so nothing here allocates.
#![forbid(unsafe_code)]

mod channel;
mod command;
mod identity;
mod init;
mod mounts;
mod network;
mod terminal;

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};

use rustix::io::Errno;
use rustix::thread::UnshareFlags;

pub(crate) use channel::{Channel, Failure, Message, Stage, Whom};
pub(crate) use init::END_SIGNAL;
pub(crate) use terminal::TerminalSettings;

use crate::plan::{Landlock, Plan};
use crate::sys::process::{self, Copy};
use crate::sys::{descriptors, mount, seccomp};
use channel::During;

/// A plan, and the descriptors and memory that carrying it out takes.
pub(crate) struct Entry<'a> {
    plan: &'a Plan,
    channel: &'a Channel,
    trees: &'a [OwnedFd],
    /// Standard input, output and error. `None` is the jail's terminal.
    streams: [Option<BorrowedFd<'a>>; 3],
    terminal: Option<&'a TerminalSettings>,
    /// All of the above, sorted.
    descriptors: Vec<RawFd>,
    stack: Box<[MaybeUninit<u8>]>,
}

impl<'a> Entry<'a> {
    /// No descriptor may be 0, 1 or 2.
    pub fn new(
        plan: &'a Plan,
        channel: &'a Channel,
        trees: &'a [OwnedFd],
        streams: [Option<BorrowedFd<'a>>; 3],
        terminal: Option<&'a TerminalSettings>,
    ) -> Self {
        let ruleset = plan.landlock.iter().map(|landlock| landlock.ruleset.as_fd());
        let all =
            trees.iter().map(AsFd::as_fd).chain(streams.into_iter().flatten()).chain(ruleset).chain([channel.as_fd()]);
        // The caller's standard streams hold those numbers until the jail's replace them.
        let mut descriptors: Vec<RawFd> = all.map(|fd| fd.as_raw_fd()).chain(0..3).collect();
        descriptors.sort_unstable();
        Self {
            plan,
            channel,
            trees,
            streams,
            terminal,
            descriptors,
            stack: Box::new_uninit_slice(plan.program.stack_bytes),
        }
    }

    /// The whole life of the jail's first process.
    pub fn run(mut self, copy: &Copy) -> i32 {
        let ended = self.enter(copy).and_then(|init| init.serve().during(Stage::Supervise));
        if let Err(failure) = ended {
            let _ = self.channel.send(Message::Failed(failure), &[]);
        }
        std::mem::forget(self);
        0
    }

    fn enter(&mut self, copy: &Copy) -> Result<init::Init<'a>, Failure> {
        let (plan, channel) = (self.plan, self.channel);
        descriptors::close_all_but(copy, &self.descriptors).during(Stage::Descriptors)?;
        plan.network.iter().try_for_each(|network| network::build(copy, network, channel)).during(Stage::Network)?;
        channel.expect(Message::Mapped).during(Stage::Identity)?;
        identity::assume(&plan.identity).during(Stage::Identity)?;
        mounts::build(&plan.view, self.trees)?;
        let terminal =
            self.terminal.map(|settings| terminal::open(settings, channel)).transpose().during(Stage::Terminal)?;
        terminal::connect(self.streams, terminal.as_ref()).during(Stage::Descriptors)?;
        let use_rlimits = join_cgroups(copy, channel).during(Stage::Cgroup)?;
        identity::give_up_privileges().during(Stage::Privileges)?;
        // Landlock forbids mounting, so it comes after the view is complete.
        plan.landlock.iter().try_for_each(restrict).during(Stage::Landlock)?;
        seccomp::install(&plan.filter).during(Stage::Seccomp)?;
        let command = command::start(copy, plan, use_rlimits, terminal.as_ref(), &mut self.stack)?;
        init::Init::new(copy, channel, command, terminal, plan.backstop).during(Stage::Supervise)
    }
}

/// Waits until the supervisor has made the cgroups. Returns whether rlimits must stand in for them.
fn join_cgroups(copy: &Copy, channel: &Channel) -> rustix::io::Result<bool> {
    let Some((Message::Limited { use_rlimits }, task_lists)) = channel.receive()? else {
        return Err(Errno::PIPE);
    };
    for tasks in task_lists.iter().flatten() {
        // A thread that moves itself needs no system-wide lock, which would take milliseconds.
        rustix::io::write(tasks, b"0")?;
    }
    process::unshare(copy, UnshareFlags::NEWCGROUP)?;
    Ok(use_rlimits)
}

fn restrict(landlock: &Landlock) -> rustix::io::Result<()> {
    for (path, rights) in &landlock.grants {
        landlock.ruleset.allow(mount::locate(rustix::fs::CWD, path)?, *rights)?;
    }
    landlock.ruleset.restrict()
}
