//! Closing descriptors wholesale, passing them between processes, and waiting for one.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::path::PathBuf;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::{Result, retry_on_intr};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
};

use super::process::ForkedChild;
use super::result::check;

/// The most descriptors in one message.
pub const MAX_PASSED: usize = 6;

/// The descriptors that came with a message.
pub type Passed = [Option<OwnedFd>; MAX_PASSED];

/// Closes every descriptor that is not a standard stream or in `keep`.
///
/// It takes a [`ForkedChild`] because only there are the owners of those descriptors never dropped.
pub fn close_all_but<'a>(_: &ForkedChild, keep: impl Iterator<Item = BorrowedFd<'a>>) -> Result<()> {
    let mut keep: Vec<u32> = keep.map(|fd| fd.as_raw_fd() as u32).filter(|fd| *fd > 2).chain([u32::MAX]).collect();
    keep.sort_unstable();
    let mut first = 3;
    for kept in keep {
        if first < kept {
            // SAFETY: no pointers. The values that own these descriptors belong to the original.
            check(unsafe { libc::syscall(libc::SYS_close_range, first, kept - 1, 0) })?;
        }
        first = kept.saturating_add(1);
    }
    Ok(())
}

/// Sends `bytes` and `fds` as one message.
pub fn send(socket: impl AsFd, bytes: &[u8], fds: &[BorrowedFd], flags: SendFlags) -> Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_PASSED))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !fds.is_empty() && !control.push(SendAncillaryMessage::ScmRights(fds)) {
        return Err(rustix::io::Errno::TOOMANYREFS);
    }
    retry_on_intr(|| rustix::net::sendmsg(&socket, &[IoSlice::new(bytes)], &mut control, flags | SendFlags::NOSIGNAL))
        .map(drop)
}

/// Receives one message: its length, which is 0 once the peer has gone, and its descriptors.
pub fn receive(socket: impl AsFd, bytes: &mut [u8]) -> Result<(usize, Passed)> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_PASSED))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let buffers = &mut [IoSliceMut::new(bytes)];
    let got = retry_on_intr(|| rustix::net::recvmsg(&socket, buffers, &mut control, RecvFlags::CMSG_CLOEXEC))?;
    if got.flags.contains(rustix::net::ReturnFlags::CTRUNC) {
        return Err(rustix::io::Errno::MFILE);
    }
    let mut passed = Passed::default();
    if let Some(RecvAncillaryMessage::ScmRights(fds)) = control.drain().next() {
        passed.iter_mut().zip(fds).for_each(|(slot, fd)| *slot = Some(fd));
    }
    Ok((got.bytes, passed))
}

pub fn becomes_readable(fd: impl AsFd, within: Duration) -> bool {
    is_ready(fd, PollFlags::IN, within)
}

/// An error or a hang-up counts too.
pub fn is_ready(fd: impl AsFd, interest: PollFlags, within: Duration) -> bool {
    let within = Timespec::try_from(within).ok();
    retry_on_intr(|| rustix::event::poll(&mut [PollFd::new(&fd, interest)], within.as_ref())) == Ok(1)
}

/// Closes descriptors that this copy has no more use for.
pub fn close(_: &ForkedChild, fds: impl IntoIterator<Item = RawFd>) {
    for fd in fds {
        // SAFETY: as in `close_all_but`.
        unsafe { libc::close(fd) };
    }
}

/// Makes `fds` the descriptors from 0 up, to stay open across an exec, and closes all above them.
/// It first gives this process a table of descriptors of its own. It allocates nothing.
pub fn keep_only(_: &ForkedChild, fds: &[BorrowedFd]) -> Result<()> {
    // SAFETY: no pointers, and no descriptor has that number.
    check(unsafe { libc::syscall(libc::SYS_close_range, u32::MAX, u32::MAX, libc::CLOSE_RANGE_UNSHARE) })?;
    for (fd, number) in fds.iter().zip(0..) {
        // SAFETY: as in `close_all_but`.
        check(unsafe { libc::dup2(fd.as_raw_fd(), number) })?;
    }
    // SAFETY: as in `close_all_but`.
    check(unsafe { libc::syscall(libc::SYS_close_range, fds.len(), u32::MAX, 0) }).map(drop)
}

/// Copies of the `count` descriptors from 3 up that this program was started with, at higher
/// numbers than those.
pub fn inherited(count: u32) -> Result<Vec<OwnedFd>> {
    let end = i32::try_from(count).unwrap_or(i32::MAX).saturating_add(3);
    // SAFETY: no pointers, and the copy is new. What we opened ourselves is close-on-exec, and so refused.
    let copy = |fd| unsafe {
        match check(libc::fcntl(fd, libc::F_GETFD))? {
            0 => super::result::check_fd(libc::fcntl(fd, libc::F_DUPFD_CLOEXEC, end)),
            _ => Err(rustix::io::Errno::BADF),
        }
    };
    (3..end).map(copy).collect()
}

/// A path to `fd`, for the calls that take no descriptor.
pub fn proc_path(fd: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", fd.as_fd().as_raw_fd()).into()
}

/// Two connected sockets that keep messages apart.
pub fn message_pair() -> Result<(OwnedFd, OwnedFd)> {
    use rustix::net::{AddressFamily, SocketFlags, SocketType};
    rustix::net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)
}

/// Has the current tokio runtime watch `fd` for something to read.
pub fn watch_in_runtime(fd: OwnedFd) -> std::io::Result<tokio::io::unix::AsyncFd<OwnedFd>> {
    // SAFETY: an `OwnedFd` stays open, with one number, for as long as the result owns it.
    Ok(unsafe { tokio::io::unix::AsyncFd::register_with_interest(fd, tokio::io::Interest::READABLE) }?)
}
