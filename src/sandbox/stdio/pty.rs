//! A command's own terminal, in the jail's `/dev/pts`.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{
    self, ControlModes, InputModes, LocalModes, OptionalActions, OutputModes, SpecialCodeIndex as Code, Termios,
    Winsize,
};
use serde::{Deserialize, Serialize};

#[rustfmt::skip]
const CODES: [Code; 16] = [
    Code::VINTR, Code::VQUIT, Code::VERASE, Code::VKILL, Code::VEOF, Code::VTIME, Code::VMIN, Code::VSTART,
    Code::VSTOP, Code::VSUSP, Code::VEOL, Code::VREPRINT, Code::VDISCARD, Code::VWERASE, Code::VLNEXT, Code::VEOL2,
];

/// What it starts with.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct TerminalSpec {
    /// Which of the standard streams are on it.
    streams: [bool; 3],
    /// Input, output, control and local.
    modes: [u32; 4],
    codes: [u8; 16],
    /// Rows, columns, and the same in pixels.
    size: [u16; 4],
}

impl TerminalSpec {
    pub fn new(streams: [bool; 3], modes: &Termios, size: Winsize) -> Self {
        Self {
            streams,
            modes: [
                modes.input_modes.bits(),
                modes.output_modes.bits(),
                modes.control_modes.bits(),
                modes.local_modes.bits(),
            ],
            codes: CODES.map(|code| modes.special_codes[code]),
            size: [size.ws_row, size.ws_col, size.ws_xpixel, size.ws_ypixel],
        }
    }

    /// In the jail: returns the master and the slave side.
    pub fn open(&self) -> Result<(OwnedFd, OwnedFd)> {
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC | OFlags::NONBLOCK;
        let master = rustix::fs::open(c"/dev/pts/ptmx", flags, Mode::empty())?;
        pty::unlockpt(&master)?;
        let slave = pty::ioctl_tiocgptpeer(&master, OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
        let mut modes = termios::tcgetattr(&slave)?;
        modes.input_modes = InputModes::from_bits_retain(self.modes[0]);
        modes.output_modes = OutputModes::from_bits_retain(self.modes[1]);
        modes.control_modes = ControlModes::from_bits_retain(self.modes[2]);
        modes.local_modes = LocalModes::from_bits_retain(self.modes[3]);
        for (code, value) in CODES.into_iter().zip(self.codes) {
            modes.special_codes[code] = value;
        }
        termios::tcsetattr(&slave, OptionalActions::Now, &modes)?;
        let [ws_row, ws_col, ws_xpixel, ws_ypixel] = self.size;
        termios::tcsetwinsize(&slave, Winsize { ws_row, ws_col, ws_xpixel, ws_ypixel })?;
        Ok((master, slave))
    }
}

/// Descriptors 0, 1 and 2: the slave side where the spec says so, and else the next of `others`.
pub(crate) fn standard_streams<'a>(
    others: &'a [OwnedFd],
    terminal: Option<(&TerminalSpec, &'a OwnedFd)>,
) -> Result<[BorrowedFd<'a>; 3]> {
    let mut others = others.iter();
    let mut stream = |number: usize| match terminal {
        Some((spec, slave)) if spec.streams[number] => Ok(slave.as_fd()),
        _ => others.next().map(AsFd::as_fd).ok_or(Errno::BADF),
    };
    Ok([stream(0)?, stream(1)?, stream(2)?])
}
