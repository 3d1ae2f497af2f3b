//! Carries out a Plan in the child, one file a stage, and then is the jail's init.
//!
//! The child is a copy of a caller that may have threads, so nothing here allocates. A guard does,
//! and a jail that has one is started in a way that allows it.
#![forbid(unsafe_code)]

mod channel;
mod command;
mod counters;
mod guard;
mod identity;
mod init;
mod limits;
mod mounts;
mod network;
mod terminal;

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};

use rustix::thread::CapabilitySet;

pub(crate) use channel::{Channel, During, Failure, Message, SignalTarget, Stage};
pub(crate) use command::execute;
pub(crate) use counters::IoCounters;
pub(crate) use identity::keep_capabilities;
pub(crate) use init::END_SIGNAL;
pub(crate) use limits::lower;
pub(crate) use mounts::Site;
pub(crate) use terminal::TerminalSettings;

use crate::plan::{Landlock, Plan};
use crate::sandbox::cgroup::InnerMount;
use crate::sys::landlock::READ_FILE;
use crate::sys::process::{self, Child, ForkedChild};
use crate::sys::{descriptors, mount, seccomp};
use crate::util::seqpacket::SeqPacket;

/// A plan, and the descriptors that carrying it out takes. None of them may be 0, 1 or 2.
pub(crate) struct Entry<'a> {
    pub plan: &'a Plan,
    pub channel: &'a Channel,
    /// The guard's connection to the supervisor.
    pub reports: Option<SeqPacket>,
    pub trees: &'a [OwnedFd],
    /// Standard input, output and error. `None` is the jail's terminal.
    pub streams: [Option<BorrowedFd<'a>>; 3],
    pub terminal: Option<&'a TerminalSettings>,
    /// A service's listening sockets.
    pub sockets: &'a [OwnedFd],
    pub cgroup_mounts: &'a [InnerMount],
}

impl<'a> Entry<'a> {
    /// Makes the jail's first process, born into `cgroup`.
    pub fn begin(mut self, cgroup: Option<BorrowedFd>) -> rustix::io::Result<Child> {
        let plan = self.plan;
        let ruleset = plan.landlock.iter().map(|landlock| landlock.ruleset.as_fd());
        let passing = self.trees.iter().chain(self.sockets).map(AsFd::as_fd).chain(self.streams.into_iter().flatten());
        // The caller's standard streams hold those numbers until the jail's replace them.
        let passing: Vec<RawFd> = passing.chain(ruleset).map(|fd| fd.as_raw_fd()).chain(0..3).collect();
        let lasting = self.reports.iter().map(AsFd::as_fd).chain([self.channel.as_fd()]);
        let mut kept: Vec<RawFd> = lasting.map(|fd| fd.as_raw_fd()).chain(passing.iter().copied()).collect();
        kept.sort_unstable();
        let mut stack = Box::new_uninit_slice(plan.program.stack_bytes);
        let life = |copy: &ForkedChild| {
            let entered = descriptors::close_all_but(copy, &kept)
                .during(Stage::Descriptors)
                .and_then(|()| self.enter(copy, &mut stack));
            // The streams go too, so that only the command decides when they close.
            descriptors::close(copy, passing.iter().copied());
            let served = entered.and_then(|init| init.serve(copy).during(Stage::Supervise));
            served.or_else(|failure| self.channel.send(Message::Failed(failure), &[])).is_err().into()
        };
        match plan.guard {
            Some(_) => process::fork_into(plan.namespaces, cgroup, life),
            None => process::copy_into(plan.namespaces, cgroup, life),
        }
    }

    fn enter(&mut self, copy: &ForkedChild, stack: &mut [MaybeUninit<u8>]) -> Result<init::Init<'a>, Failure> {
        let (plan, channel) = (self.plan, self.channel);
        plan.network.iter().try_for_each(|network| network::build(network, channel)).during(Stage::Network)?;
        // So early, since the supervisor is still busy.
        identity::renounce_gains().during(Stage::Privileges)?;
        let counters = counters::OwnCounters::open();
        channel.expect(Message::Mapped).during(Stage::Identity)?;
        identity::assume(&plan.identity).during(Stage::Identity)?;
        let proc = mounts::build(&plan.view, self.trees, plan.guard.is_some())?;
        let terminal =
            self.terminal.map(|settings| terminal::open(settings, channel)).transpose().during(Stage::Terminal)?;
        terminal::connect(self.streams, terminal.as_ref()).during(Stage::Descriptors)?;
        plan.notifies.then(|| network::open_notifier(channel)).transpose().during(Stage::Notifier)?;
        limits::apply(plan, channel, self.cgroup_mounts).during(Stage::Cgroup)?;
        // The guard must read the memory of processes that are not dumpable, too.
        let kept = if plan.guard.is_some() { CapabilitySet::SYS_PTRACE } else { CapabilitySet::empty() };
        identity::keep_capabilities(kept).during(Stage::Privileges)?;
        // Landlock forbids mounting, so it comes after the view is complete.
        if let Some(landlock) = &plan.landlock {
            restrict(landlock, proc.as_ref()).during(Stage::Landlock)?;
        }
        let guard = self.guard(copy, proc)?;
        let command = command::start(
            copy,
            plan,
            guard.as_ref().map(|starter| starter.guard),
            self.sockets,
            terminal.as_ref(),
            stack,
        )?;
        init::Init::new(channel, command, guard, terminal, counters, plan.backstop).during(Stage::Supervise)
    }

    /// With no guard, the init is under the jail's filter too.
    fn guard(&mut self, copy: &ForkedChild, proc: Option<OwnedFd>) -> Result<Option<guard::Starter>, Failure> {
        let Some(plan) = &self.plan.guard else {
            return seccomp::install(&self.plan.filter).map(|()| None).during(Stage::Seccomp);
        };
        let (proc, reports) = proc.zip(self.reports.take()).ok_or(rustix::io::Errno::BADF).during(Stage::Spawn)?;
        guard::Starter::new(copy, plan, proc, reports).map(Some).during(Stage::Spawn)
    }
}

fn restrict(landlock: &Landlock, guards_proc: Option<&OwnedFd>) -> rustix::io::Result<()> {
    if let Some(proc) = guards_proc {
        landlock.ruleset.allow(proc, READ_FILE)?;
    }
    for (path, rights) in &landlock.grants {
        landlock.ruleset.allow(mount::locate(rustix::fs::CWD, path)?, *rights)?;
    }
    landlock.ruleset.restrict()
}
