//! Joins the caller's terminal to the jail's own.
//!
//! With input and output both on it, the caller's goes raw and the jail's does all the work.
//! Otherwise the caller's is shared with a pipeline: it keeps editing lines and sending signals,
//! and only follows when the command turns off echo or line editing, as for a password.

use std::os::fd::OwnedFd;
use std::sync::{Arc, Weak};
use std::time::Duration;

use rustix::event::PollFlags;
use rustix::io::{Errno, Result};
use rustix::termios::{self, LocalModes, OptionalActions, OutputModes, SpecialCodeIndex, Termios};

use super::pty::TerminalSpec;
use super::relay::Relay;
use crate::sys::descriptors::becomes_readable;

/// How often to look for what raises no event: coming to the foreground, and a change of modes.
const TICK: Duration = Duration::from_millis(50);
const LINE_MODES: LocalModes = LocalModes::ECHO.union(LocalModes::ICANON);

/// The caller's terminal.
pub(super) struct OuterTerminal {
    keyboard: OwnedFd,
    screen: OwnedFd,
    is_stdin: bool,
    /// Standard input and output are both on it.
    is_whole: bool,
    /// What the jail's own starts with.
    modes: Termios,
    pub spec: TerminalSpec,
}

impl OuterTerminal {
    /// From those of the three streams that are on it.
    pub fn new([input, output, errors]: [Option<OwnedFd>; 3]) -> std::io::Result<Option<Self>> {
        let streams = [&input, &output, &errors].map(Option::is_some);
        let (is_stdin, is_whole) = (input.is_some(), input.is_some() && output.is_some());
        let Some(screen) =
            output.as_ref().or(errors.as_ref()).or(input.as_ref()).map(OwnedFd::try_clone).transpose()?
        else {
            return Ok(None);
        };
        let mut modes = termios::tcgetattr(&screen)?;
        if !is_in_front(&screen) {
            // These are the modes of the shell's line editor, not those that it gives a job.
            modes.local_modes |= LINE_MODES;
            modes.input_modes |= termios::InputModes::ICRNL;
        }
        if !is_whole {
            modes.local_modes |= LocalModes::EXTPROC;
            modes.output_modes -= OutputModes::OPOST;
        }
        let spec = TerminalSpec::new(streams, &modes, termios::tcgetwinsize(&screen)?);
        Ok(Some(Self {
            keyboard: input.map_or_else(|| screen.try_clone(), Ok)?,
            screen,
            is_stdin,
            is_whole,
            modes,
            spec,
        }))
    }
}

/// A terminal that is not our controlling one has no background.
fn is_in_front(terminal: &OwnedFd) -> bool {
    termios::tcgetpgrp(terminal).map_or(true, |group| group == rustix::process::getpgrp())
}

pub(super) struct Terminal {
    outer: OuterTerminal,
    master: Arc<OwnedFd>,
    slave: OwnedFd,
    /// The caller's own modes, while ours are in force, and the line modes that we asked for.
    saved: Option<(Termios, LocalModes)>,
    /// Whether keys are ours to read now.
    listening: bool,
    typed: Vec<u8>,
    hung_up: bool,
}

impl Terminal {
    /// Also returns the relay of what the jail prints.
    pub fn new(outer: OuterTerminal, master: OwnedFd, slave: OwnedFd) -> std::io::Result<(Self, Relay)> {
        let screen = Relay::screen(master.try_clone()?, outer.screen.try_clone()?);
        Ok((
            Self {
                outer,
                master: Arc::new(master),
                slave,
                saved: None,
                listening: false,
                typed: Vec::new(),
                hung_up: false,
            },
            screen,
        ))
    }

    pub fn master(&self) -> Weak<OwnedFd> {
        Arc::downgrade(&self.master)
    }

    /// Whether key presses bypass the caller's other processes.
    pub fn is_raw(&self) -> bool {
        self.outer.is_whole && self.saved.is_some()
    }

    /// Brings the caller's terminal into the state that the moment needs. Returns when to ask again.
    pub fn adjust(&mut self) -> Option<Duration> {
        if self.hung_up || self.is_raw() {
            return None;
        }
        self.listening = is_in_front(&self.outer.screen) && self.follow().unwrap_or(false);
        (!self.is_raw()).then_some(TICK)
    }

    /// Returns whether keys are ours to read.
    fn follow(&mut self) -> Result<bool> {
        let mut modes = termios::tcgetattr(&self.outer.screen)?;
        if self.outer.is_whole {
            self.saved = Some((modes.clone(), LocalModes::empty()));
            modes.make_raw();
            self.resize();
            return termios::tcsetattr(&self.outer.screen, OptionalActions::Now, &modes).map(|()| true);
        }
        let inner = termios::tcgetattr(&self.slave)?;
        let (usual, wanted) = (self.outer.modes.local_modes & LINE_MODES, inner.local_modes & LINE_MODES);
        if wanted == usual {
            self.restore();
            // A pager further down the pipeline may have taken the keyboard. And one line at a time,
            // since under EXTPROC an end of input counts only when it comes alone.
            return Ok(self.outer.is_stdin
                && modes.local_modes & LINE_MODES == usual
                && !becomes_readable(&self.slave, Duration::ZERO));
        }
        if self.saved.as_ref().is_none_or(|(_, asked)| *asked != wanted) {
            self.saved = Some((self.saved.take().map_or_else(|| modes.clone(), |(saved, _)| saved), wanted));
            (modes.local_modes, modes.input_modes) = ((modes.local_modes - LINE_MODES) | wanted, inner.input_modes);
            (modes.special_codes[SpecialCodeIndex::VMIN], modes.special_codes[SpecialCodeIndex::VTIME]) = (1, 0);
            termios::tcsetattr(&self.outer.screen, OptionalActions::Now, &modes)?;
        }
        Ok(true)
    }

    /// Gives the caller's terminal its own modes back.
    pub fn restore(&mut self) {
        self.listening = false;
        if let Some((modes, _)) = self.saved.take().filter(|_| is_in_front(&self.outer.screen)) {
            // It fails only if the terminal has gone.
            let _ = termios::tcsetattr(&self.outer.screen, OptionalActions::Now, &modes);
        }
    }

    /// The kernel then tells the jail's foreground job.
    pub fn resize(&self) {
        let _ = termios::tcgetwinsize(&self.outer.screen).and_then(|size| termios::tcsetwinsize(&*self.master, size));
    }

    pub fn interest(&self) -> Option<(&OwnedFd, PollFlags)> {
        match self.typed.is_empty() {
            true if self.listening => Some((&self.outer.keyboard, PollFlags::IN)),
            true => (!self.hung_up).then(|| (&self.outer.keyboard, PollFlags::empty())),
            false => Some((&*self.master, PollFlags::OUT)),
        }
    }

    /// Passes keys on, given what happened to its interest. Returns true when the terminal hangs up.
    pub fn advance(&mut self, happened: PollFlags) -> bool {
        if self.typed.is_empty() && happened.intersects(PollFlags::HUP | PollFlags::ERR) {
            (self.hung_up, self.listening) = (true, false);
            return true;
        }
        if self.typed.is_empty() && !happened.is_empty() {
            self.typed.reserve(4096);
            match rustix::io::read(&self.outer.keyboard, rustix::buffer::spare_capacity(&mut self.typed)) {
                Ok(0) => self.typed.push(self.outer.modes.special_codes[SpecialCodeIndex::VEOF]),
                Ok(_) | Err(Errno::AGAIN | Errno::INTR) => {}
                // We are in the background after all.
                Err(Errno::IO) => self.restore(),
                // It is open only for writing.
                Err(_) => (self.hung_up, self.listening) = (true, false),
            }
        }
        if !self.typed.is_empty() {
            match rustix::io::write(&*self.master, &self.typed) {
                Ok(written) => drop(self.typed.drain(..written)),
                Err(Errno::AGAIN | Errno::INTR) => {}
                Err(_) => self.typed.clear(),
            }
        }
        false
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.restore();
    }
}
