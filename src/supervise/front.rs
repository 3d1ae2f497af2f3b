//! A supervisor that stands for its command: it passes signals on, and stops when that does.

use libc::{
    SIGALRM, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGSTOP, SIGTERM, SIGTSTP, SIGTTIN, SIGTTOU, SIGUSR1, SIGUSR2, SIGWINCH,
};

use super::jail::Jail;
use super::keeper::{Order, ROUND};
use super::terminal::Terminal;
use crate::enter::Whom;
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
                self.send(SIGSTOP, Whom::Everyone);
                self.suspend(rustix::process::getpid().as_raw_nonzero().get())?;
                self.send(SIGCONT, Whom::Everyone);
            }
            (SIGCONT, terminal) => {
                // After SIGSTOP the shell has had the terminal, and left its own modes on it.
                terminal.iter_mut().for_each(Terminal::restore);
                self.send(signal, Whom::Foreground);
            }
            // A key press reaches a whole job, and a shell script counts on that.
            (SIGINT | SIGQUIT | SIGWINCH, _) => self.send(signal, Whom::Foreground),
            _ => self.send(signal, Whom::Command),
        }
        Ok(())
    }

    /// Ctrl-Z stopped the command on its own terminal, so the caller's job stops with it.
    pub(super) fn follow_stop(&mut self) -> rustix::io::Result<()> {
        if self.signals.is_some() && self.terminal.as_ref().is_some_and(Terminal::is_raw) {
            self.drain(false)?;
            self.suspend(0)?;
            self.send(SIGCONT, Whom::Foreground);
        }
        Ok(())
    }

    /// Stops `whom`, which includes this process, and returns when that goes on.
    fn suspend(&mut self, whom: i32) -> rustix::io::Result<()> {
        self.terminal.iter_mut().for_each(Terminal::restore);
        let _deputy = process::fork(|_| self.keep_watch())?;
        signal::send(whom, SIGTSTP)?;
        signal::let_through(SIGTSTP)
    }

    /// Does the keeper's rounds while we are stopped. A jail can stop us, and can wake itself.
    fn keep_watch(&mut self) -> i32 {
        loop {
            let has_ended = becomes_readable(&self.init.pidfd, ROUND);
            // The init's answers are not ours to read, so only what shows on the disk counts.
            let order = match self.keeper.round(&self.audit) {
                Some(Order::Measure) => self.keeper.written(0),
                order => order,
            };
            order.iter().for_each(|order| self.obey(order));
            if has_ended {
                return 0;
            }
        }
    }
}
