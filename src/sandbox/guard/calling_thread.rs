//! The thread that made a call: its memory, its descriptors and its state.
//!
//! If it dies and its id is used again, we read from another process of the same jail. That
//! gains nothing, since every decision is made on what was read.

use std::ffi::OsString;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::sync::Arc;

use rustix::fs::{self, AtFlags, Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags};

use super::state::GuardState;
use crate::sys::procfs::Process;
use crate::sys::seccomp::Call;
use crate::util::sync::lock;

const MAX_PATH: usize = 4096;
/// Most paths fit in this, and no read of it crosses from one page into the next.
const CHUNK_LEN: usize = 256;
const MAX_MAPPINGS: usize = 10_000;
const MAX_OPEN_STATUSES: usize = 32;

/// Not an error of the call's: it must start again under the exclusive lock.
pub(super) const NEEDS_EXCLUSIVE: Errno = Errno::DEADLK;

#[derive(Clone, Copy)]
pub(super) struct CallingThread {
    pub guard: &'static GuardState,
    pub call: Call,
    /// It holds the exclusive lock, so no other call is in progress.
    pub is_exclusive: bool,
}

impl CallingThread {
    pub fn require_exclusive(&self) -> Result<()> {
        if self.is_exclusive { Ok(()) } else { Err(NEEDS_EXCLUSIVE) }
    }

    /// What we read from a thread that has been interrupted may belong to whatever it did next.
    pub fn if_still_waiting<T>(&self, read: Result<T>) -> Result<T> {
        let listener = self.guard.listener();
        if listener.is_interruptible() && !listener.is_waiting(&self.call) { Err(Errno::INTR) } else { read }
    }

    /// The string at `address`, without its NUL.
    pub fn read_string(&self, address: u64) -> Result<Vec<u8>> {
        let mut text = Vec::new();
        while text.len() < MAX_PATH {
            let (at, mut part) = (address.wrapping_add(text.len() as u64), [0; CHUNK_LEN]);
            let part = &mut part[..CHUNK_LEN.min(MAX_PATH - at as usize % MAX_PATH)];
            self.call.read(at, part)?;
            let end = part.iter().position(|byte| *byte == 0);
            text.extend(&part[..end.unwrap_or(part.len())]);
            if end.is_some() && text.len() < MAX_PATH {
                return Ok(text);
            }
        }
        Err(Errno::NAMETOOLONG)
    }

    /// The `length` bytes at `address`.
    pub fn read_bytes(&self, address: u64, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        if self.call.read(address, &mut bytes)? == length { Ok(bytes) } else { Err(Errno::FAULT) }
    }

    /// Its link in `/proc` for the descriptor `number`, or for its current directory.
    fn link_to(&self, number: i32) -> String {
        let thread = self.call.thread;
        if number == libc::AT_FDCWD { format!("{thread}/cwd") } else { format!("{thread}/fd/{number}") }
    }

    /// What its descriptor `number` refers to, or its current directory, opened with `O_PATH`.
    pub fn open_path(&self, number: i32) -> Result<OwnedFd> {
        match fs::openat(&self.guard.proc, self.link_to(number), OFlags::PATH | OFlags::CLOEXEC, Mode::empty()) {
            Err(Errno::NOENT) => Err(Errno::BADF),
            // The `fd` of a process that is not dumpable is closed to its own user.
            Err(Errno::ACCESS) if number != libc::AT_FDCWD => self.get_fd(number),
            file => self.if_still_waiting(file),
        }
    }

    /// The path of that file, if it has one in the jail.
    pub fn path_of(&self, number: i32) -> Option<PathBuf> {
        let name = fs::readlinkat(&self.guard.proc, self.link_to(number), Vec::with_capacity(CHUNK_LEN));
        let name = self.if_still_waiting(name).ok()?;
        // One that was moved out of the jail's view is called `/`.
        let is_reachable = matches!(name.as_bytes(), [b'/', _, ..]) && !name.as_bytes().ends_with(b" (deleted)");
        if is_reachable { Some(OsString::from_vec(name.into_bytes()).into()) } else { None }
    }

    pub fn has_open(&self, number: i32) -> bool {
        fs::statat(&self.guard.proc, self.link_to(number), AtFlags::SYMLINK_NOFOLLOW).err() != Some(Errno::NOENT)
    }

    /// A copy of its descriptor `number`.
    pub fn get_fd(&self, number: i32) -> Result<OwnedFd> {
        /// From Linux 6.9. It also reaches a thread whose process has lost its first one.
        const THREAD: PidfdFlags = PidfdFlags::from_bits_retain(libc::O_EXCL as u32);
        let thread = Pid::from_raw(self.call.thread).ok_or(Errno::SRCH)?;
        let owner = match rustix::process::pidfd_open(thread, THREAD) {
            Err(Errno::INVAL) => rustix::process::pidfd_open(self.process()?, PidfdFlags::empty()),
            owner => owner,
        };
        self.if_still_waiting(rustix::process::pidfd_getfd(owner?, number, PidfdGetfdFlags::empty()))
    }

    pub fn process(&self) -> Result<Pid> {
        Pid::from_raw(field(&self.status(CHUNK_LEN)?, "Tgid", 10)? as i32).ok_or(Errno::SRCH)
    }

    /// Gives this thread of ours the caller's umask.
    pub fn adopt_umask(&self) -> Result<()> {
        rustix::process::umask(self.umask()?);
        Ok(())
    }

    pub fn umask(&self) -> Result<Mode> {
        let umask = self.if_still_waiting(field(&self.status(CHUNK_LEN)?, "Umask", 8))?;
        Ok(Mode::from_bits_retain(umask as u32))
    }

    /// What its process calls itself.
    pub fn program(&self) -> Option<String> {
        Process { proc: &self.guard.proc, pid: self.process().ok()?.as_raw_pid() as u32 }.name()
    }

    /// Any program can claim this, so it only chooses between refusing a change at once and checking it.
    pub fn is_git(&self) -> bool {
        self.status(CHUNK_LEN).is_ok_and(|status| status.starts_with(b"Name:\tgit\n"))
    }

    pub fn is_alive(&self) -> bool {
        self.status(8192).is_ok_and(|status| {
            field(&status, "SigPnd", 16).is_ok_and(|pending| pending >> (libc::SIGKILL - 1) & 1 == 0)
        })
    }

    pub fn stack_pointer(&self) -> Option<u64> {
        // It reads "running" until the caller has gone to sleep. Then it ends with the stack and instruction pointers.
        loop {
            let state = read_start(&self.open("syscall").ok()?, CHUNK_LEN).ok()?;
            let state = String::from_utf8_lossy(&state);
            if !self.guard.listener().is_waiting(&self.call) {
                return None;
            }
            match state.trim_end().rsplit(' ').nth(1) {
                Some(pointer) => return u64::from_str_radix(pointer.strip_prefix("0x")?, 16).ok(),
                None => std::thread::yield_now(),
            }
        }
    }

    /// Whether the C library has made this call for itself. The caller can fake that, so it only chooses what is reported.
    pub fn is_called_by_libc(&self) -> bool {
        // The return address of the wrapper, or where that stays in a register, that of its caller.
        let offset = if cfg!(target_arch = "x86_64") { 0 } else { 8 };
        let find = || {
            let bytes = self.read_bytes(self.stack_pointer()?.wrapping_add(offset), 8).ok()?;
            let return_address = u64::from_ne_bytes(*bytes.first_chunk()?);
            let maps = BufReader::new(File::from(self.open("maps").ok()?));
            maps.split(b'\n').map_while(|line| line.ok()).take(MAX_MAPPINGS).find_map(|line| {
                let line = String::from_utf8_lossy(&line);
                let (start, end) = line.split_once(' ')?.0.split_once('-')?;
                let range = u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?;
                range.contains(&return_address).then(|| line.contains("/libc.so") || line.contains("/libc-2."))
            })
        };
        find().unwrap_or(false)
    }

    /// The number of its controlling terminal in `/dev/pts`.
    pub fn terminal(&self) -> Result<u64> {
        let stat = read_start(&self.open("stat")?, 1024)?;
        let stat = String::from_utf8_lossy(&stat);
        let device = stat.rsplit_once(") ").and_then(|(_, fields)| fields.split(' ').nth(4)?.parse().ok());
        device.filter(|device| *device != 0).map(|device| fs::minor(device).into()).ok_or(Errno::NXIO)
    }

    /// Fails once it has gone or has a signal to take, as a call that blocks in the kernel would.
    pub fn check_signals(&self) -> Result<()> {
        /// The kernel turns this into EINTR or a restart, but only for a thread with a signal pending.
        const RESTART: i32 = 512;
        let status =
            self.status(8192).ok().filter(|_| self.guard.listener().is_waiting(&self.call)).ok_or(Errno::SRCH)?;
        let pending = |name| Ok::<_, Errno>(field(&status, name, 16)? & !field(&status, "SigBlk", 16)? != 0);
        match (pending("SigPnd")?, pending("ShdPnd")?) {
            (false, false) => Ok(()),
            (false, true) if field(&status, "Threads", 10)? > 1 => Err(Errno::INTR),
            _ => Err(Errno::from_raw_os_error(RESTART)),
        }
    }

    /// The first `length` bytes of its `/proc/N/status`.
    fn status(&self, length: usize) -> Result<Vec<u8>> {
        let known = lock(&self.guard.statuses).get(&self.call.thread).cloned();
        // It fails if it is that of an earlier thread with this id.
        if let Some(Ok(status)) = known.map(|file| read_start(&file, length)) {
            return Ok(status);
        }
        let file = self.open("status")?;
        let status = read_start(&file, length);
        let mut statuses = lock(&self.guard.statuses);
        if statuses.len() == MAX_OPEN_STATUSES {
            statuses.clear();
        }
        statuses.insert(self.call.thread, Arc::new(file));
        status
    }

    fn open(&self, file: &str) -> Result<OwnedFd> {
        let path = format!("{}/{file}", self.call.thread);
        fs::openat(&self.guard.proc, path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())
    }
}

fn read_start(file: &OwnedFd, length: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(length);
    rustix::io::pread(file, rustix::buffer::spare_capacity(&mut bytes), 0)?;
    Ok(bytes)
}

/// A number in `/proc/N/status`. The first line, which the process chooses, has its newlines escaped.
fn field(status: &[u8], name: &str, radix: u32) -> Result<u64> {
    let mut lines = status.split(|byte| *byte == b'\n');
    let value = lines.find_map(|line| str::from_utf8(line.strip_prefix(name.as_bytes())?.strip_prefix(b":\t")?).ok());
    value.and_then(|value| u64::from_str_radix(value, radix).ok()).ok_or(Errno::SRCH)
}
