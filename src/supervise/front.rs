//! A supervisor that stands for its command: it passes signals on, and stops when that does.

use libc::{
    SIGALRM, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGSTOP, SIGTERM, SIGTSTP, SIGTTIN, SIGTTOU, SIGUSR1, SIGUSR2, SIGWINCH,
};

use super::jail::Jail;
use super::monitor::{self, Sampler};
use super::terminal::Terminal;
use crate::enter::SignalTarget;
use crate::sys::descriptors::becomes_readable;
use crate::sys::{process, signal};

/// The signals that a supervisor in front catches.
pub(super) const FORWARDED: [i32; 12] =
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH, SIGTSTP, SIGCONT, SIGTTIN, SIGTTOU];

impl Jail {
    pub(super) fn forward(&mut self, signal: i32) -> rustix::io::Result<()> {
        match (signal, &mut self.terminal) {
            (SIGTTIN | SIGTTOU, _) => {}
            (SIGWINCH, Some(terminal)) => terminal.resize(),
            (SIGTSTP, _) => {
                // The jail is a session of its own, where nothing could take SIGTSTP as a job does.
                self.send(SIGSTOP, SignalTarget::Everyone);
                self.suspend(rustix::process::getpid().as_raw_nonzero().get())?;
                self.send(SIGCONT, SignalTarget::Everyone);
            }
            (SIGCONT, terminal) => {
                // After SIGSTOP the shell has had the terminal, and left its own modes on it.
                terminal.iter_mut().for_each(Terminal::restore);
                self.send(signal, SignalTarget::Foreground);
            }
            // A key press reaches a whole job, and a shell script counts on that.
            (SIGINT | SIGQUIT | SIGWINCH, _) => self.send(signal, SignalTarget::Foreground),
            _ => self.send(signal, SignalTarget::Command),
        }
        Ok(())
    }

    /// Ctrl-Z stopped the command on its own terminal, so the caller's job stops with it.
    pub(super) fn follow_stop(&mut self) -> rustix::io::Result<()> {
        if self.signals.is_some() && self.terminal.as_ref().is_some_and(Terminal::is_raw) {
            self.drain(false)?;
            self.suspend(0)?;
            self.send(SIGCONT, SignalTarget::Foreground);
        }
        Ok(())
    }

    /// Stops `whom`, which includes this process, and returns when that goes on.
    fn suspend(&mut self, whom: i32) -> rustix::io::Result<()> {
        self.terminal.iter_mut().for_each(Terminal::restore);
        self.monitor.attach(&self.init, &self.channel)?;
        let shared = self.monitor.sampler();
        // The lock keeps the monitor's thread between two samples, so that the copy is whole.
        let mut sampler = monitor::lock(&shared);
        let _deputy = process::fork(|_| self.keep_limits(&mut sampler))?;
        drop(sampler);
        signal::send(whom, SIGTSTP)?;
        signal::let_through(SIGTSTP)
    }

    /// Does the monitor's work while we are stopped. A jail can stop us, and can wake itself.
    fn keep_limits(&self, sampler: &mut Sampler) -> i32 {
        while !becomes_readable(&self.init.pidfd, sampler.sample()) {}
        0
    }
}
