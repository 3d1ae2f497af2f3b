//! The child's set-up, from the clone to the init.

use std::ffi::CStr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

use landlock::AccessFs;
use rustix::event::PollFlags;
use rustix::fs::{CWD, FlockOperation, Mode, OFlags};
use rustix::io::{Errno, Result, retry_on_intr};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use rustix::process::{self, DumpableBehavior, Signal};
use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space};

use super::{identity, limits, mounts};
use crate::sandbox::capabilities;
use crate::sandbox::cgroup::InnerMount;
use crate::sandbox::counters::OwnCounters;
use crate::sandbox::init::{InitSetup, MainFds};
use crate::sandbox::protocol::{During, FromInit, MAIN, Stage, StepError, StepResult, ToInit};
use crate::sandbox::spec::{NOTIFY_PATH, Spec};
use crate::sandbox::stdio::Streams;
use crate::sys::mount::locate;
use crate::sys::process::{ForkedChild, unshare};
use crate::sys::{descriptors, net, procfs, seccomp};
use crate::util::seqpacket::SeqPacket;

/// The descriptors that the caller gives to the child.
#[derive(Default)]
pub(crate) struct InitFds<'a> {
    /// The main command's, unless it inherits them.
    pub streams: Option<&'a Streams>,
    /// Its descriptors from 3 up.
    pub passed: &'a [OwnedFd],
    /// It stays open while the jail lives.
    pub sync: Option<BorrowedFd<'a>>,
    /// The command waits for a byte on it.
    pub block: Option<BorrowedFd<'a>>,
    /// Those of the caller's that a child which inherits descriptors must not hold open.
    pub withheld: Vec<RawFd>,
}

pub(crate) struct ChildSetup<'a> {
    pub spec: &'a Spec,
    pub fds: &'a InitFds<'a>,
    pub channel: SeqPacket,
    /// The guard's connection to the supervisor, and the one on which commands are asked for.
    pub guard_channel: Option<SeqPacket>,
    pub requests: Option<SeqPacket>,
    /// One for each of the spec's trees.
    pub trees: &'a [OwnedFd],
    pub cgroup_mounts: Vec<InnerMount>,
}

impl ChildSetup<'_> {
    /// The whole life of the jail's first process. Returns its exit status.
    pub fn run(self, forked: &ForkedChild) -> i32 {
        let result = self.enter(forked);
        let channel = Arc::new(self.channel);
        let result = result.and_then(|inputs| {
            let Entered { proc, counters, locks } = inputs;
            let (streams, passed, sync) = (self.fds.streams, self.fds.passed, self.fds.sync);
            let (guard_channel, requests) = (self.guard_channel, self.requests);
            let setup =
                InitSetup { spec: self.spec, channel: channel.clone(), guard_channel, requests, proc, counters };
            setup.run(forked, MainFds { streams, passed, sync, locks })
        });
        match result {
            Ok(()) => 0,
            Err(failure) => {
                // If the supervisor has gone, nobody needs to know.
                let _ = channel.send(&FromInit::Failed(MAIN, failure), None);
                1
            }
        }
    }

    fn enter(&self, forked: &ForkedChild) -> StepResult<Entered> {
        let (spec, options) = (self.spec, &self.spec.options);
        self.close_descriptors(forked).during(Stage::Descriptors)?;
        let counters = OwnCounters::open();
        let host_proc = locate(CWD, c"/proc").during(Stage::IdMap)?;
        identity::assume(spec.ids, &host_proc, &self.channel)?;
        if options.dies_with_parent {
            self.die_with_supervisor().during(Stage::Identity)?;
        }
        self.configure_namespaces(&host_proc)?;
        let proc = mounts::build(spec, host_proc, self.trees)?;
        descriptors::close(forked, self.trees.iter().map(AsRawFd::as_raw_fd));
        if options.notifies {
            self.open_notify_socket().during(Stage::NotifySocket)?;
        }
        capabilities::limit_gains(spec.capabilities).during(Stage::Capabilities)?;
        self.join_network_and_cgroup()?;
        if options.asserts_no_userns && unshare(UnshareFlags::NEWUSER).is_ok() {
            return Err(StepError::new(Stage::AssertNoUserns, Errno::INVAL));
        }
        // This process is a copy of the caller. But one who asked for its pid means to open its namespaces.
        if !options.reveals_pid || !options.filters.is_empty() || spec.limits.cgroup.is_some() {
            process::set_dumpable_behavior(DumpableBehavior::NotDumpable).during(Stage::Capabilities)?;
        }
        capabilities::keep(spec.capabilities, spec.guard.is_some()).during(Stage::Capabilities)?;
        // Landlock forbids mounting, so it comes after the last mount.
        if let Some(landlock) = &spec.landlock {
            let mut files = self.fds.streams.map(Streams::reopenable).unwrap_or_default();
            files.extend(proc.iter().map(|proc| (proc.as_fd(), AccessFs::ReadFile | AccessFs::ReadDir)));
            landlock.restrict(&files).during(Stage::Landlock)?;
        }
        // The init answers the guard's filter, and so cannot be under it.
        if let (Some(rules), None) = (&spec.seccomp, &spec.guard) {
            seccomp::install(&rules.compile()).during(Stage::Seccomp)?;
        }
        if let Some(block) = self.fds.block {
            retry_on_intr(|| rustix::io::read(block, &mut [0])).during(Stage::Descriptors)?;
        }
        if options.new_session {
            process::setsid().during(Stage::Session)?;
        }
        let locks = options.locks.iter().enumerate().map(|(index, path)| lock(path).during(Stage::Lock(index)));
        Ok(Entered { proc, counters, locks: locks.collect::<StepResult<_>>()? })
    }

    fn close_descriptors(&self, forked: &ForkedChild) -> Result<()> {
        if self.spec.options.inherits_descriptors {
            descriptors::close(forked, self.fds.withheld.iter().copied());
            return Ok(());
        }
        let sockets = self.guard_channel.iter().chain(&self.requests).chain([&self.channel]).map(AsFd::as_fd);
        let files = self.fds.streams.into_iter().flat_map(Streams::inside).chain(self.fds.passed).chain(self.trees);
        descriptors::close_all_but(forked, sockets.chain(files.map(AsFd::as_fd)))?;
        // The caller's standard streams go, and nothing else may take their numbers.
        let placeholder = rustix::event::eventfd(0, rustix::event::EventfdFlags::CLOEXEC)?;
        rustix::stdio::dup2_stdin(&placeholder)?;
        rustix::stdio::dup2_stdout(&placeholder)?;
        rustix::stdio::dup2_stderr(&placeholder)
    }

    /// A change of ids resets this, so it comes after that.
    fn die_with_supervisor(&self) -> Result<()> {
        process::set_parent_process_death_signal(Some(Signal::KILL))?;
        // It may have died before.
        let has_gone = descriptors::is_ready(&self.channel, PollFlags::empty(), Duration::ZERO);
        if has_gone { Err(Errno::PIPE) } else { Ok(()) }
    }

    fn configure_namespaces(&self, host_proc: &OwnedFd) -> StepResult<()> {
        if self.spec.namespaces_at_birth().contains(UnshareFlags::NEWNET) {
            net::raise_loopback(&self.spec.network.addresses).during(Stage::Network)?;
        }
        if let Some(name) = &self.spec.options.hostname {
            rustix::system::sethostname(name.as_encoded_bytes()).during(Stage::Hostname)?;
        }
        if self.spec.options.disables_userns {
            procfs::write(host_proc, "sys/user/max_user_namespaces", "0").during(Stage::DisableUserns)?;
        }
        Ok(())
    }

    fn open_notify_socket(&self) -> Result<()> {
        let socket = rustix::net::socket_with(AddressFamily::UNIX, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
        rustix::net::bind(&socket, &SocketAddrUnix::new(NOTIFY_PATH)?)?;
        self.channel.send(&FromInit::NotifySocket, [socket.as_fd()])
    }

    /// Waits until the supervisor has made both.
    fn join_network_and_cgroup(&self) -> StepResult<()> {
        let Some((ToInit::Proceed(mechanism), mut fds)) = self.channel.receive_all() else {
            return Err(StepError::new(Stage::Cgroup, Errno::PIPE));
        };
        if self.spec.late_namespaces().contains(UnshareFlags::NEWNET) {
            let namespace = fds.pop().ok_or(Errno::BADF).during(Stage::Network)?;
            move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network)).during(Stage::Network)?;
        }
        limits::apply(self.spec, mechanism, &fds, &self.cgroup_mounts).during(Stage::Cgroup)
    }
}

/// What the set-up leaves open for the init.
struct Entered {
    proc: Option<OwnedFd>,
    counters: OwnCounters,
    locks: Vec<OwnedFd>,
}

fn lock(path: &CStr) -> Result<OwnedFd> {
    let file = rustix::fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
    rustix::fs::fcntl_lock(&file, FlockOperation::NonBlockingLockShared).map(|()| file)
}
