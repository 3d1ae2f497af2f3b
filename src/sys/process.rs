//! Making processes, and waiting for them.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::time::Duration;

use nix::sched::CloneFlags;
use rustix::io::{Errno, Result, retry_on_intr};
use rustix::process::{Pid, Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space};
use serde::{Deserialize, Serialize};

use super::processor::Held;
use super::result::{check, from_nix};
use super::signal::Blocked;

/// Proof that this process is a copy of another, and ends without returning into its code.
#[derive(Clone, Copy)]
pub struct ForkedChild(());

/// A child process. Dropping it kills it, and waits.
#[derive(Debug)]
pub struct Child {
    pub pid: Pid,
    pub pidfd: OwnedFd,
    exit: Option<ChildExit>,
}

/// What a child and the children that it waited for used.
#[derive(Debug, Default, Clone, Copy, Serialize, Deserialize)]
pub struct Usage {
    pub written_bytes: u64,
    pub cpu: Duration,
    pub peak_resident_bytes: u64,
}

/// Runs `body` in a copy of this thread, in new `namespaces`, and in `cgroup`. We must be the only thread.
fn clone_into(
    namespaces: UnshareFlags,
    cgroup: Option<BorrowedFd>,
    body: impl FnOnce(&ForkedChild) -> i32,
) -> Result<Child> {
    const CLEAR_SIGHAND: u64 = 1 << 32;
    const INTO_CGROUP: u64 = 1 << 33;
    let mut pidfd: c_int = -1;
    // The layout of `clone_args`: flags first, then where the pidfd goes, and the cgroup last.
    let mut arguments = [0u64; 11];
    arguments[0] = u64::from(namespaces.bits()) | libc::CLONE_PIDFD as u64 | CLEAR_SIGHAND;
    arguments[1] = &raw mut pidfd as u64;
    if let Some(cgroup) = cgroup {
        arguments[0] |= INTO_CGROUP;
        arguments[10] = cgroup.as_raw_fd() as u64;
    }
    let _blocked = Blocked::all()?;
    let held = Held::here();
    // SAFETY: without CLONE_VM this is `fork`, and the child never leaves this function.
    let pid = check(unsafe { libc::syscall(libc::SYS_clone3, &raw const arguments, size_of_val(&arguments)) })?;
    let Some(pid) = Pid::from_raw(pid as i32) else {
        let _on_panic = ExitOnDrop;
        held.release();
        exit(body(&ForkedChild(())))
    };
    // The child has the longer way to go.
    held.make_way();
    // SAFETY: the kernel has just made this descriptor for us.
    Ok(Child { pid, pidfd: unsafe { OwnedFd::from_raw_fd(pidfd) }, exit: None })
}

/// Runs `body` as [`fork`] does, in new `namespaces` and in `cgroup`. If we have other threads, that costs a
/// second fork. The child has no signal handler, and raises no SIGCHLD, so that only its owner ever waits for it.
pub fn fork_into(
    namespaces: UnshareFlags,
    cgroup: Option<BorrowedFd>,
    body: impl FnOnce(&ForkedChild) -> i32,
) -> Result<Child> {
    if is_single_threaded() {
        return clone_into(namespaces, cgroup, body);
    }
    let (reader, writer) = rustix::pipe::pipe_with(rustix::pipe::PipeFlags::CLOEXEC)?;
    let _between = fork(move |_| {
        let as_sibling = namespaces | UnshareFlags::from_bits_retain(libc::CLONE_PARENT as u32);
        let made = clone_into(as_sibling, cgroup, body).map(std::mem::ManuallyDrop::new);
        let word = made.map_or_else(|errno| -errno.raw_os_error(), |child| child.pid.as_raw_nonzero().get());
        rustix::io::write(writer, &word.to_ne_bytes()).is_err().into()
    })?;
    let mut word = [0; 4];
    retry_on_intr(|| rustix::io::read(&reader, &mut word))?;
    match i32::from_ne_bytes(word) {
        errno @ ..0 => Err(Errno::from_raw_os_error(-errno)),
        pid => Child::of(Pid::from_raw(pid).ok_or(Errno::CHILD)?),
    }
}

pub fn is_single_threaded() -> bool {
    // This does nothing, and fails unless we are the only thread.
    nix::sched::unshare(CloneFlags::CLONE_THREAD).is_ok()
}

/// Runs `body` in a copy of this thread that may allocate, which the C library's `fork` sees to.
/// It must take no other lock that existed before, and so neither log nor use `std::thread`. Its signals stay blocked.
pub fn fork(body: impl FnOnce(&ForkedChild) -> i32) -> Result<Child> {
    let _blocked = Blocked::all()?;
    // SAFETY: the child never leaves this function, and `body` keeps the promise above.
    let Some(pid) = Pid::from_raw(check(unsafe { libc::fork() })? as i32) else {
        let _on_panic = ExitOnDrop;
        exit(body(&ForkedChild(())))
    };
    Child::of(pid)
}

struct ExitOnDrop;

impl Drop for ExitOnDrop {
    fn drop(&mut self) {
        exit(125)
    }
}

pub fn exit(status: i32) -> ! {
    // SAFETY: it ends the process and runs nothing of it.
    unsafe { libc::_exit(status) }
}

/// Runs `body` in a new process that borrows our memory, and returns when that has exited or
/// executed a program. It saves copying the page tables. No signal handler may run meanwhile.
fn borrow_memory(flags: c_int, stack: &mut [MaybeUninit<u8>], body: &mut dyn FnMut() -> i32) -> Result<(Pid, c_int)> {
    extern "C" fn start(body: *mut c_void) -> c_int {
        // SAFETY: it is the `body` below, whose owner sleeps until we are done with it.
        unsafe { (*body.cast::<&mut dyn FnMut() -> i32>())() }
    }
    let held = Held::here();
    let mut body: &mut dyn FnMut() -> i32 = &mut || {
        held.release();
        body()
    };
    let top = stack.as_mut_ptr_range().end.map_addr(|address| address & !15);
    let (flags, mut pidfd) = (flags | libc::CLONE_VM | libc::CLONE_VFORK, -1);
    // SAFETY: with CLONE_VFORK only the child runs, on a stack of its own that outlives it.
    let pid = check(unsafe { libc::clone(start, top.cast(), flags, (&raw mut body).cast(), &raw mut pidfd) })?;
    Ok((Pid::from_raw(pid as i32).ok_or(Errno::SRCH)?, pidfd))
}

/// Runs `body` in a child that shares only our memory and descriptors, for what cannot be undone in a process.
pub fn in_helper(body: &mut dyn FnMut()) -> Result<()> {
    let _blocked = Blocked::all()?;
    let (pid, _) = borrow_memory(libc::CLONE_FILES, &mut Box::new_uninit_slice(64 << 10), &mut || {
        body();
        0
    })?;
    wait(Some(pid), 0).map(drop)
}

/// Starts a child that runs `body` on `stack`, up to an `execve`. It shares our descriptors until it
/// calls `descriptors::keep_only`. A `body` that spawns in turn can be killed meanwhile: its child must be
/// gone before anything that it borrows is.
pub fn spawn(_: &ForkedChild, stack: &mut [MaybeUninit<u8>], mut body: impl FnMut() -> i32) -> Result<Pid> {
    borrow_memory(libc::SIGCHLD | libc::CLONE_FILES, stack, &mut body).map(|(pid, _)| pid)
}

/// A child that made a user namespace and exited. The namespace lasts until the child is reaped.
pub fn bare_user_namespace() -> Result<Child> {
    let _blocked = Blocked::all()?;
    let flags = libc::CLONE_NEWUSER | libc::CLONE_PIDFD | libc::CLONE_FILES;
    let (pid, pidfd) = borrow_memory(flags, &mut [MaybeUninit::uninit(); 4096], &mut || 0)?;
    // SAFETY: the kernel has just made this descriptor for us.
    Ok(Child { pid, pidfd: unsafe { OwnedFd::from_raw_fd(pidfd) }, exit: None })
}

/// Gives this thread new namespaces, or a directory and umask of its own.
pub fn unshare(what: UnshareFlags) -> Result<()> {
    nix::sched::unshare(CloneFlags::from_bits_retain((what - UnshareFlags::FILES).bits() as i32)).map_err(from_nix)
}

/// Moves this process into the user namespace that owns `namespace`.
pub fn join_owner_of(namespace: &OwnedFd) -> Result<()> {
    // SAFETY: the request takes no argument, and returns a new descriptor.
    let owner = unsafe { super::result::check_fd(libc::ioctl(namespace.as_raw_fd(), libc::NS_GET_USERNS)) }?;
    move_into_link_name_space(owner.as_fd(), Some(LinkNameSpaceType::User))
}

/// Moves this process into `namespace`, and into the user namespace that owns it.
pub fn join(namespace: &OwnedFd, kind: LinkNameSpaceType) -> Result<()> {
    join_owner_of(namespace)?;
    move_into_link_name_space(namespace.as_fd(), Some(kind))
}

/// Moves this thread to the ordinary scheduler, if it has a real-time one.
pub fn leave_real_time() -> Result<()> {
    // SAFETY: the one pointer is to a priority of 0, which is all of a `sched_param`.
    unsafe {
        match check(libc::syscall(libc::SYS_sched_getscheduler, 0))? as i32 {
            libc::SCHED_FIFO | libc::SCHED_RR => {
                check(libc::syscall(libc::SYS_sched_setscheduler, 0, libc::SCHED_OTHER, &0)).map(drop)
            }
            _ => Ok(()),
        }
    }
}

pub fn lower_limit(resource: Resource, most: u64) -> Result<()> {
    let (old, lower) = (getrlimit(resource), |old: Option<u64>| Some(old.map_or(most, |old| old.min(most))));
    setrlimit(resource, Rlimit { current: lower(old.current), maximum: lower(old.maximum) })
}

/// Raises the soft limit on descriptors as far as it goes, and returns it.
pub fn raise_descriptor_limit() -> Result<u64> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).map(|()| maximum.unwrap_or(u64::MAX))
}

/// Starts a detached thread in a forked child. `std::thread` takes a global lock, which a thread of the
/// parent may have held at the fork.
pub fn spawn_thread<F: FnOnce() + Send + 'static>(stack: usize, body: F) -> Result<()> {
    extern "C" fn start<F: FnOnce()>(body: *mut c_void) -> *mut c_void {
        // SAFETY: it is the box below, which nothing else uses once we have started.
        unsafe { Box::from_raw(body.cast::<F>())() };
        std::ptr::null_mut()
    }
    let (body, mut attributes, mut thread) =
        (Box::into_raw(Box::new(body)), MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: the attributes are initialised first. The box goes to the thread, or back to us if there is none.
    unsafe {
        libc::pthread_attr_init(attributes.as_mut_ptr());
        libc::pthread_attr_setstacksize(attributes.as_mut_ptr(), stack);
        libc::pthread_attr_setdetachstate(attributes.as_mut_ptr(), libc::PTHREAD_CREATE_DETACHED);
        let error = libc::pthread_create(thread.as_mut_ptr(), attributes.as_ptr(), start::<F>, body.cast());
        libc::pthread_attr_destroy(attributes.as_mut_ptr());
        if error != 0 {
            drop(Box::from_raw(body));
            return Err(Errno::from_raw_os_error(error));
        }
    }
    Ok(())
}

impl ForkedChild {
    /// Starts a thread that the process does not outlive.
    pub fn spawn_vital(&self, stack: usize, body: impl FnOnce() + Send + 'static) -> Result<()> {
        spawn_thread(stack, || {
            let _at_its_end = ExitOnDrop;
            body();
        })
    }
}

/// A child that has ended or stopped.
#[derive(Debug, Clone, Copy)]
pub struct ChildExit {
    pub pid: Pid,
    pub status: i32,
    pub usage: Usage,
}

/// `wait4`, for one child or for any. It allocates nothing.
pub fn wait(pid: Option<Pid>, options: c_int) -> Result<Option<ChildExit>> {
    let (pid, mut status, mut usage) = (pid.map_or(-1, Pid::as_raw_pid), 0, MaybeUninit::<libc::rusage>::zeroed());
    let pid = retry_on_intr(|| {
        // SAFETY: both pointers are to locals of the right type.
        check(unsafe { libc::wait4(pid, &raw mut status, options | libc::__WALL, usage.as_mut_ptr()) })
    })?;
    // SAFETY: it is plain integers, and was zeroed.
    let usage = unsafe { usage.assume_init() };
    let time = |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
    let usage = Usage {
        written_bytes: usage.ru_oublock as u64 * 512,
        cpu: time(usage.ru_utime) + time(usage.ru_stime),
        peak_resident_bytes: usage.ru_maxrss as u64 * 1024,
    };
    Ok(Pid::from_raw(pid as i32).map(|pid| ChildExit { pid, status, usage }))
}

impl Child {
    pub fn of(pid: Pid) -> Result<Self> {
        Ok(Self { pid, pidfd: rustix::process::pidfd_open(pid, rustix::process::PidfdFlags::empty())?, exit: None })
    }

    pub fn kill(&self) {
        // It fails only if the child has ended already.
        let _ = rustix::process::pidfd_send_signal(&self.pidfd, rustix::process::Signal::KILL);
    }

    pub fn wait(&mut self) -> Result<ChildExit> {
        if self.exit.is_none() {
            self.exit = match wait(Some(self.pid), 0) {
                // A caller that ignores SIGCHLD has let the kernel reap it.
                Err(Errno::CHILD) => Some(ChildExit { pid: self.pid, status: libc::SIGKILL, usage: Usage::default() }),
                exit => exit?,
            };
        }
        self.exit.ok_or(Errno::CHILD)
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if self.exit.is_none() {
            self.kill();
            let _ = self.wait();
        }
    }
}

/// Overwrites the variables that this process was started with, which `/proc` shows.
pub fn erase_environment(_: &ForkedChild) {
    unsafe extern "C" {
        static mut environ: *mut *mut libc::c_char;
    }
    // SAFETY: it is null or a list that ends in null, of strings that the C library takes as writable. A forked child
    // has one thread, and has borrowed none of them.
    unsafe {
        let mut next = environ;
        while !next.is_null() && !(*next).is_null() {
            (*next).write_bytes(0, libc::strlen(*next));
            next = next.add(1);
        }
    }
}

/// Unmaps the pages of this program's code, which come back from the page cache as they are needed.
pub fn shed_code() {
    unsafe extern "C" {
        static __executable_start: u8;
        static etext: u8;
    }
    let (start, end) = (&raw const __executable_start, &raw const etext);
    let length = (end.addr() - start.addr()) / rustix::param::page_size() * rustix::param::page_size();
    // SAFETY: the linker puts only read-only parts of the file between these, so nothing is lost.
    unsafe { libc::madvise(start.cast_mut().cast(), length, libc::MADV_DONTNEED) };
}
