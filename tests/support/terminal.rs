//! An interactive shell on a pseudoterminal, to type into and read from.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Child;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};

use super::Machine;

pub struct Terminal {
    master: File,
    shell: Child,
    unread: String,
}

impl Terminal {
    pub fn open(host: &Machine) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = File::from(openpt(flags).unwrap());
        unlockpt(&master).unwrap();
        let slave = || ioctl_tiocgptpeer(&master, flags).unwrap();
        let mut command = host.command("setsid");
        command.args(["--ctty", "bash", "--norc", "--noediting", "-i"]).env("PS1", "prompt$ ");
        let shell = command.stdin(slave()).stdout(slave()).stderr(slave()).spawn().unwrap();
        let mut terminal = Self { master, shell, unread: String::new() };
        terminal.resize(24, 80).see("prompt$ ");
        terminal
    }

    pub fn keys(&mut self, keys: &str) -> &mut Self {
        self.master.write_all(keys.as_bytes()).unwrap();
        self
    }

    pub fn resize(&mut self, rows: u16, columns: u16) -> &mut Self {
        tcsetwinsize(&self.master, Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
        self
    }

    /// Waits for `text`, and returns what came before it.
    #[track_caller]
    pub fn until(&mut self, text: &str) -> String {
        while !self.unread.contains(text) {
            let ready =
                poll(&mut [PollFd::new(&self.master, PollFlags::IN)], Some(&Timespec { tv_sec: 60, tv_nsec: 0 }));
            assert_eq!(ready, Ok(1), "no `{text}` in {:?}", self.unread);
            let mut bytes = [0; 4096];
            let count = self.master.read(&mut bytes).unwrap();
            self.unread += &String::from_utf8_lossy(&bytes[..count]);
        }
        let (before, after) =
            self.unread.split_once(text).map(|(before, after)| (before.to_owned(), after.to_owned())).unwrap();
        self.unread = after;
        before
    }

    #[track_caller]
    pub fn see(&mut self, text: &str) -> &mut Self {
        self.until(text);
        self
    }

    pub fn echoes(&self) -> bool {
        tcgetattr(&self.master).unwrap().local_modes.contains(LocalModes::ECHO)
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.shell.kill();
        let _ = self.shell.wait();
    }
}
