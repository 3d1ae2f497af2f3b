//! The child: builds the sandbox, and then becomes the command or its init. It allocates nothing.

use std::convert::Infallible;
use std::ffi::CStr;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, IntoRawFd, OwnedFd, RawFd};

use rustix::event::{self, PollFd, PollFlags, Timespec};
use rustix::fs::{self, FlockOperation, Mode, OFlags};
use rustix::io::{self, Errno, retry_on_intr};
use rustix::process::{self, DumpableBehavior, Resource, Signal, WaitOptions};
use rustix::thread::{CapabilitySet, LinkNameSpaceType, UnshareFlags, move_into_link_name_space};

use super::build::{PLACE, build};
use super::limits;
use super::sandbox::{Ids, Sandbox};
use crate::enter::{self, Channel, During, Failure, Message, Stage};
use crate::plan::Program;
use crate::sys::process::{Child, ForkedChild, copy_into, spawn, unshare};
use crate::sys::{descriptors, net, seccomp, signal};

type Result<T> = std::result::Result<T, Failure>;

/// The steps that only this child has. Each is an index in the failures of `Stage::Spawn`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Extra {
    Hostname = 1,
    DisableUserns,
    AssertNoUserns,
    Session,
    /// And one more for each further file.
    Lock,
}

fn failed(index: usize) -> impl Fn(Errno) -> Failure {
    move |errno| Failure { stage: Stage::Spawn, index, errno }
}

/// `ours` is the supervisor's end of the channel.
pub(super) fn begin(
    sandbox: &Sandbox,
    [ours, channel]: [&Channel; 2],
    cgroup: Option<BorrowedFd>,
) -> io::Result<Child> {
    let conduct = &sandbox.conduct;
    let mut stack = Box::new_uninit_slice(sandbox.programs.first().map_or(0, |program| program.stack_bytes));
    let mut kept: Vec<RawFd> = Vec::with_capacity(5 + conduct.locks.len());
    kept.extend((0..3).chain([channel.as_fd().as_raw_fd()]).chain(conduct.sync.iter().map(AsRawFd::as_raw_fd)));
    copy_into(sandbox.namespaces, cgroup, |copy| {
        // Their readers wait for the supervisor's copies to close.
        let reports = conduct.info.iter().chain(&conduct.status).map(AsRawFd::as_raw_fd);
        descriptors::close(copy, reports.chain([ours.as_fd().as_raw_fd()]));
        let entry = Entry { sandbox, channel, copy };
        let done = entry.enter().and_then(|program| match sandbox.has_init() {
            true => entry.be_init(program, &mut stack, &mut kept),
            false => entry.become_command(program).map(|never| match never {}),
        });
        // If the supervisor has gone, nobody needs to know.
        done.inspect_err(|failure| channel.send(Message::Failed(*failure), &[]).unwrap_or_default()).is_err().into()
    })
}

struct Entry<'a> {
    sandbox: &'a Sandbox,
    channel: &'a Channel,
    copy: &'a ForkedChild,
}

impl<'a> Entry<'a> {
    fn enter(&self) -> Result<&'a Program> {
        let (sandbox, conduct) = (self.sandbox, &self.sandbox.conduct);
        self.tie_to_supervisor().during(Stage::Supervise)?;
        let processes = fs::open(c"/proc", PLACE, Mode::empty()).during(Stage::Identity)?;
        if let Ids::Own(maps) = &sandbox.ids {
            map_own_ids(&processes, maps).during(Stage::Identity)?;
        }
        if sandbox.namespaces.contains(UnshareFlags::NEWNET) {
            net::raise_loopback(&[]).during(Stage::Network)?;
        }
        self.come_under_limits().during(Stage::Cgroup)?;
        if let Some(name) = &sandbox.hostname {
            rustix::system::sethostname(name.as_encoded_bytes()).map_err(failed(Extra::Hostname as usize))?;
        }
        if conduct.disables_userns {
            set(&processes, c"sys/user/max_user_namespaces", "0").map_err(failed(Extra::DisableUserns as usize))?;
        }
        build(&sandbox.stage, &sandbox.operations, &processes)?;
        if sandbox.awaits_network {
            self.join_network().during(Stage::Network)?;
        }
        if conduct.asserts_no_userns && unshare(UnshareFlags::NEWUSER).is_ok() {
            return Err(failed(Extra::AssertNoUserns as usize)(Errno::INVAL));
        }
        sandbox.capabilities.assume().during(Stage::Privileges)?;
        sandbox.filter.iter().try_for_each(|filter| seccomp::install(filter)).during(Stage::Seccomp)?;
        if let Some(block) = &conduct.block {
            retry_on_intr(|| io::read(block, &mut [0])).during(Stage::Descriptors)?;
        }
        if conduct.new_session {
            process::setsid().map_err(failed(Extra::Session as usize))?;
        }
        self.change_directory()
    }

    fn tie_to_supervisor(&self) -> io::Result<()> {
        if !self.sandbox.conduct.dies_with_parent {
            return Ok(());
        }
        process::set_parent_process_death_signal(Some(Signal::KILL))?;
        // It may have died before that.
        let mut channel = [PollFd::new(self.channel, PollFlags::empty())];
        let has_gone = event::poll(&mut channel, Some(&Timespec::default()))? > 0;
        if has_gone { Err(Errno::PIPE) } else { Ok(()) }
    }

    fn come_under_limits(&self) -> io::Result<()> {
        if self.sandbox.awaits_supervisor() {
            let (_, lists) = self.channel.receive()?.ok_or(Errno::PIPE)?;
            lists.iter().flatten().try_for_each(|list| io::write(list, b"0").map(drop))?;
            unshare(self.sandbox.late_namespaces)?;
        }
        self.sandbox.disk.iter().try_for_each(|disk| enter::lower((Resource::Fsize, disk.limit)))
    }

    fn join_network(&self) -> io::Result<()> {
        let Some((_, [Some(network), ..])) = self.channel.receive()? else {
            return Err(Errno::PIPE);
        };
        move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network))
    }

    fn change_directory(&self) -> Result<&'a Program> {
        let mut failure = Failure { stage: Stage::Directory, index: 0, errno: Errno::NOENT };
        for (index, program) in self.sandbox.programs.iter().enumerate() {
            match process::chdir(&program.directory) {
                Ok(()) => return Ok(program),
                Err(errno) => failure = Failure { index, errno, ..failure },
            }
        }
        Err(failure)
    }

    fn become_command(&self, program: &Program) -> Result<Infallible> {
        let conduct = &self.sandbox.conduct;
        let prepare = || {
            match self.sandbox.has_init() {
                true if conduct.dies_with_parent => process::set_parent_process_death_signal(Some(Signal::KILL))?,
                true => {}
                false => conduct.sync.iter().try_for_each(|sync| io::fcntl_setfd(sync, io::FdFlags::empty()))?,
            }
            // The Rust runtime ignores it for itself.
            signal::reset(libc::SIGPIPE);
            signal::unblock_all()
        };
        prepare().during(Stage::Spawn)?;
        conduct.filters.iter().try_for_each(|filter| seccomp::install(filter)).during(Stage::Seccomp)?;
        Err(enter::execute(program))
    }

    /// Reports the command's end at once, and stays until every process has ended.
    fn be_init(&self, program: &Program, stack: &mut [MaybeUninit<u8>], kept: &mut Vec<RawFd>) -> Result<()> {
        let conduct = &self.sandbox.conduct;
        for (index, path) in conduct.locks.iter().enumerate() {
            kept.push(lock(path).map_err(failed(Extra::Lock as usize + index))?.into_raw_fd());
        }
        // This process has the caller's environment, no filter, and for a moment the cgroup's
        // descriptors. But a caller who asked for its pid means to open its namespaces.
        if !self.sandbox.is_announced() || !conduct.filters.is_empty() || limits::need_cgroup(&self.sandbox.limits) {
            process::set_dumpable_behavior(DumpableBehavior::NotDumpable).during(Stage::Privileges)?;
        }
        let mut failure = None;
        let command = spawn(self.copy, stack, || {
            failure = self.become_command(program).err();
            1
        });
        let command = failure.map_or(command.during(Stage::Spawn), Err)?;
        kept.sort_unstable();
        descriptors::close_all_but(self.copy, kept).during(Stage::Descriptors)?;
        enter::keep_capabilities(CapabilitySet::empty()).during(Stage::Privileges)?;
        while let Ok(Some((pid, status))) = retry_on_intr(|| process::wait(WaitOptions::empty())) {
            if pid == command {
                self.channel.send(Message::Ended(status.as_raw()), &[]).unwrap_or_default();
            }
        }
        Ok(())
    }
}

fn map_own_ids(processes: &OwnedFd, [uids, gids]: &[String; 2]) -> io::Result<()> {
    set(processes, c"self/uid_map", uids)?;
    set(processes, c"self/setgroups", "deny")?;
    set(processes, c"self/gid_map", gids)
}

fn set(processes: &OwnedFd, file: &CStr, value: &str) -> io::Result<()> {
    io::write(fs::openat(processes, file, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?, value.as_bytes()).map(drop)
}

fn lock(path: &CStr) -> io::Result<OwnedFd> {
    let file = fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
    fs::fcntl_lock(&file, FlockOperation::NonBlockingLockShared).map(|()| file)
}
