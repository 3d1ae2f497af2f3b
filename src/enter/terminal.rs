//! The jail's standard streams, and its own terminal.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::pty::OpenptFlags;
use rustix::termios::{self, OptionalActions, Termios, Winsize};
use rustix::{pty, stdio};

use super::channel::{Channel, Message};

/// What the jail's terminal starts with.
#[derive(Debug)]
pub(crate) struct TerminalSettings {
    pub modes: Termios,
    pub size: Winsize,
}

/// Makes a terminal in the jail's own `/dev/pts`, and hands its master side to the supervisor.
pub(super) fn open(settings: &TerminalSettings, channel: &Channel) -> Result<OwnedFd> {
    let master = rustix::fs::open(
        c"/dev/pts/ptmx",
        OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC | OFlags::NONBLOCK,
        Mode::empty(),
    )?;
    pty::unlockpt(&master)?;
    let terminal = pty::ioctl_tiocgptpeer(&master, OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
    termios::tcsetattr(&terminal, OptionalActions::Now, &settings.modes)?;
    termios::tcsetwinsize(&terminal, settings.size)?;
    rustix::process::ioctl_tiocsctty(&terminal)?;
    channel.send(Message::Terminal, &[master.as_fd(), terminal.as_fd()])?;
    Ok(terminal)
}

/// Makes `streams` descriptors 0, 1 and 2.
pub(super) fn connect(streams: [Option<BorrowedFd>; 3], terminal: Option<&OwnedFd>) -> Result<()> {
    let [input, output, errors] = streams.map(|stream| stream.or(terminal.map(AsFd::as_fd)).ok_or(Errno::BADF));
    stdio::dup2_stdin(input?)?;
    stdio::dup2_stdout(output?)?;
    stdio::dup2_stderr(errors?)
}
