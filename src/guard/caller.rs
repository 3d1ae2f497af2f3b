//! The thread that made a call: its memory, its descriptors and its state.
//!
//! If it dies and its id is used again, we read from another process of the same jail. That
//! gains nothing, since every decision is made on what was read.

use std::ffi::OsString;
use std::io::Read;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags};

use super::Guard;
use crate::sys::seccomp::Call;

const LONGEST_PATH: usize = 4096;
/// Most paths fit in this, and no read of it crosses from one page into the next.
const STEP: usize = 256;

pub(super) struct Caller<'a> {
    pub guard: &'a Guard,
    pub call: Call,
}

impl Caller<'_> {
    /// The string at `address`, without its NUL.
    pub fn text(&self, address: u64) -> Result<Vec<u8>> {
        let mut text = Vec::new();
        while text.len() < LONGEST_PATH {
            let (at, mut part) = (address.wrapping_add(text.len() as u64), [0; STEP]);
            let part = &mut part[..STEP.min(LONGEST_PATH - at as usize % LONGEST_PATH)];
            self.call.read(at, part)?;
            let end = part.iter().position(|byte| *byte == 0);
            text.extend(&part[..end.unwrap_or(part.len())]);
            if end.is_some() && text.len() < LONGEST_PATH {
                return Ok(text);
            }
        }
        Err(Errno::NAMETOOLONG)
    }

    /// The socket address at `address`.
    pub fn address(&self, address: u64, length: u64) -> Result<Vec<u8>> {
        let mut bytes = vec![0; Some(length as u32 as usize).filter(|length| *length <= 128).ok_or(Errno::INVAL)?];
        if self.call.read(address, &mut bytes)? == bytes.len() { Ok(bytes) } else { Err(Errno::FAULT) }
    }

    /// What its descriptor `number` refers to, or its current directory, as a place.
    pub fn place(&self, number: i32) -> Result<OwnedFd> {
        let thread = self.call.thread;
        let link = if number == libc::AT_FDCWD { format!("{thread}/cwd") } else { format!("{thread}/fd/{number}") };
        match rustix::fs::openat(&self.guard.proc, link, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()) {
            Err(Errno::NOENT) => Err(Errno::BADF),
            // The `fd` of a process that is not dumpable is closed to its own user.
            Err(Errno::ACCESS) if number != libc::AT_FDCWD => self.file(number),
            place => place,
        }
    }

    /// The name of its current directory, if that leads there.
    pub fn directory_name(&self) -> Option<PathBuf> {
        let name = rustix::fs::readlinkat(&self.guard.proc, format!("{}/cwd", self.call.thread), Vec::new()).ok()?;
        // One that was moved out of the jail's view is called `/`.
        let is_true = matches!(name.as_bytes(), [b'/', _, ..]) && !name.as_bytes().ends_with(b" (deleted)");
        is_true.then(|| OsString::from_vec(name.into_bytes()).into())
    }

    /// A copy of its descriptor `number`.
    pub fn file(&self, number: i32) -> Result<OwnedFd> {
        let process = rustix::process::pidfd_open(self.process()?, PidfdFlags::empty())?;
        rustix::process::pidfd_getfd(process, number, PidfdGetfdFlags::empty())
    }

    pub fn process(&self) -> Result<Pid> {
        Pid::from_raw(field(&self.read("status")?, "Tgid", 10)? as i32).ok_or(Errno::SRCH)
    }

    /// Gives this thread of ours the caller's umask.
    pub fn adopt_umask(&self) -> Result<()> {
        rustix::process::umask(Mode::from_bits_retain(field(&self.read("status")?, "Umask", 8)? as u32));
        Ok(())
    }

    /// The number of its controlling terminal in `/dev/pts`.
    pub fn terminal(&self) -> Result<u64> {
        let stat = self.read("stat")?;
        let device = stat.rsplit_once(") ").and_then(|(_, fields)| fields.split(' ').nth(4)?.parse().ok());
        device.filter(|device| *device != 0).map(|device| rustix::fs::minor(device).into()).ok_or(Errno::NXIO)
    }

    /// Fails once it has gone or has a signal to take, as a call that blocks in the kernel would.
    pub fn go_on_waiting(&self) -> Result<()> {
        /// The kernel turns this into EINTR or a restart, but only for a thread with a signal pending.
        const RESTART: i32 = 512;
        let status = self
            .read("status")
            .ok()
            .filter(|_| self.guard.listener.wait().is_waiting(&self.call))
            .ok_or(Errno::SRCH)?;
        let pending = |name| Ok::<_, Errno>(field(&status, name, 16)? & !field(&status, "SigBlk", 16)? != 0);
        match (pending("SigPnd")?, pending("ShdPnd")?) {
            (false, false) => Ok(()),
            (false, true) if field(&status, "Threads", 10)? > 1 => Err(Errno::INTR),
            _ => Err(Errno::from_raw_os_error(RESTART)),
        }
    }

    fn read(&self, file: &str) -> Result<String> {
        let path = format!("{}/{file}", self.call.thread);
        let file = rustix::fs::openat(&self.guard.proc, path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
        let mut bytes = [0; 8192];
        let length = std::fs::File::from(file).read(&mut bytes).map_err(|_| Errno::SRCH)?;
        Ok(String::from_utf8_lossy(&bytes[..length]).into_owned())
    }
}

/// A number in `/proc/N/status`. The first line, which the process chooses, has its newlines escaped.
fn field(status: &str, name: &str, radix: u32) -> Result<u64> {
    let value = status.split('\n').find_map(|line| line.strip_prefix(name)?.strip_prefix(":\t"));
    value.and_then(|value| u64::from_str_radix(value, radix).ok()).ok_or(Errno::SRCH)
}
