//! The child's set-up, from the clone to the init.

use std::ffi::CStr;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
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
use crate::sandbox::init::{InitFds, InitInputs, InitSetup};
use crate::sandbox::protocol::{During, FromInit, MAIN, Stage, StepError, StepResult, ToInit};
use crate::sandbox::seccomp::{SyscallRules, guarded_filter};
use crate::sandbox::spec::{NOTIFY_PATH, Spec};
use crate::sandbox::stdio::Streams;
use crate::sys::mount::locate;
use crate::sys::process::{ForkedChild, erase_environment, unshare};
use crate::sys::{descriptors, net, procfs, seccomp};
use crate::util::seqpacket::SeqPacket;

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
            let (guard_channel, requests) = (self.guard_channel, self.requests);
            InitSetup { spec: self.spec, fds: self.fds, channel: channel.clone(), guard_channel, requests }
                .run(forked, inputs)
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

    fn enter(&self, forked: &ForkedChild) -> StepResult<InitInputs> {
        let (spec, options) = (self.spec, &self.spec.options);
        self.close_descriptors(forked).during(Stage::Descriptors)?;
        if options.erases_environment {
            erase_environment(forked);
        }
        let counters = OwnCounters::open();
        let host_proc = locate(CWD, c"/proc").during(Stage::IdMap)?;
        // These two come so early since the supervisor may still be mapping the ids.
        capabilities::limit_gains(spec.capabilities).during(Stage::Capabilities)?;
        let filter =
            spec.guard.as_deref().map(guarded_filter).or_else(|| spec.seccomp.as_deref().map(SyscallRules::compile));
        identity::assume(spec.ids, &host_proc, &self.channel)?;
        if options.dies_with_parent {
            self.die_with_supervisor().during(Stage::Identity)?;
        }
        self.configure_namespaces(&host_proc)?;
        if options.takes_grants {
            self.send_mount_namespace(&host_proc).during(Stage::Root)?;
        }
        let proc = mounts::build(spec, host_proc, self.trees)?;
        descriptors::close(forked, self.trees.iter().map(AsRawFd::as_raw_fd));
        if options.notifies {
            self.open_notify_socket().during(Stage::NotifySocket)?;
        }
        // Landlock forbids mounting, so it comes after the last mount.
        if let Some(landlock) = &spec.landlock {
            let mut files = self.fds.streams.map(Streams::reopenable).unwrap_or_default();
            files.extend(proc.iter().map(|proc| (proc.as_fd(), AccessFs::ReadFile | AccessFs::ReadDir)));
            landlock.restrict(&files).during(Stage::Landlock)?;
        }
        self.join_network_and_cgroup()?;
        if options.asserts_no_userns && unshare(UnshareFlags::NEWUSER).is_ok() {
            return Err(StepError::new(Stage::AssertNoUserns, Errno::INVAL));
        }
        // This process is a copy of the caller. But one who asked for its pid means to open its
        // namespaces, and may as long as nothing rests on the init.
        let has_limits = spec.limits.cgroup.is_some() || spec.limits.disk.is_some() || spec.limits.timeout.is_some();
        if !options.reveals_pid || !options.filters.is_empty() || has_limits {
            process::set_dumpable_behavior(DumpableBehavior::NotDumpable).during(Stage::Capabilities)?;
        }
        capabilities::keep(spec.capabilities, spec.guard.is_some()).during(Stage::Capabilities)?;
        // The init answers the guard's filter, and so cannot be under it.
        if let (Some(filter), None) = (&filter, &spec.guard) {
            seccomp::install(filter).during(Stage::Seccomp)?;
        }
        if let Some(block) = self.fds.block {
            retry_on_intr(|| rustix::io::read(block, &mut [0])).during(Stage::Descriptors)?;
        }
        if options.new_session {
            process::setsid().during(Stage::Session)?;
        }
        let locks = options.locks.iter().enumerate().map(|(index, path)| lock(path).during(Stage::Lock(index)));
        Ok(InitInputs { proc, counters, filter: filter.unwrap_or_default(), locks: locks.collect::<StepResult<_>>()? })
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

    fn send_mount_namespace(&self, host_proc: &OwnedFd) -> Result<()> {
        let namespace = rustix::fs::openat(host_proc, c"self/ns/mnt", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
        self.channel.send(&FromInit::MountNamespace, [namespace.as_fd()])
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

fn lock(path: &CStr) -> Result<OwnedFd> {
    let file = rustix::fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
    rustix::fs::fcntl_lock(&file, FlockOperation::NonBlockingLockShared).map(|()| file)
}
