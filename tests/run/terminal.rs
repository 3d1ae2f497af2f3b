//! On a terminal, driven through a real interactive shell.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Child;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};

use crate::support::*;

struct Session {
    master: File,
    shell: Child,
    unread: String,
}

impl Session {
    fn open(host: &Host) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = File::from(openpt(flags).unwrap());
        unlockpt(&master).unwrap();
        let slave = || ioctl_tiocgptpeer(&master, flags).unwrap();
        let mut command = host.command("setsid");
        command.args(["--ctty", "bash", "--norc", "--noediting", "-i"]).env("PS1", "prompt$ ");
        let shell = command.stdin(slave()).stdout(slave()).stderr(slave()).spawn().unwrap();
        let mut session = Self { master, shell, unread: String::new() };
        session.resize(24, 80).see("prompt$ ");
        session
    }

    fn keys(&mut self, keys: &str) -> &mut Self {
        self.master.write_all(keys.as_bytes()).unwrap();
        self
    }

    fn resize(&mut self, rows: u16, columns: u16) -> &mut Self {
        tcsetwinsize(&self.master, Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
        self
    }

    /// Waits for `text`, and returns what came before it.
    #[track_caller]
    fn until(&mut self, text: &str) -> String {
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
    fn see(&mut self, text: &str) -> &mut Self {
        self.until(text);
        self
    }

    fn echoes(&self) -> bool {
        tcgetattr(&self.master).unwrap().local_modes.contains(LocalModes::ECHO)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let _ = self.shell.kill();
        let _ = self.shell.wait();
    }
}

#[test]
fn the_jail_has_a_terminal_of_its_own() {
    as_each_user(|host| {
        let mut session = Session::open(host);
        let script = "tty; ls /dev/pts | wc -l; echo $((1+1))a > /dev/stdout; echo $((1+2))b > /dev/tty; stty size; read x; echo got-$x";
        session.keys(&format!("jail run -- sh -c '{script}'\n")).see("/dev/pts/0\r\n2\r\n2a\r\n3b\r\n24 80\r\n");
        session.keys("typed\r").see("typed\r\ngot-typed\r\nprompt$ ");
        assert!(session.echoes());
    });
}

#[test]
fn ctrl_c_interrupts_the_command() {
    as_each_user(|host| {
        for pipeline in ["", "| cat"] {
            let mut session = Session::open(host);
            session
                .keys(&format!(
                    "jail run -- sh -c 'sh -c \"echo $((1+1))up; exec sleep 99\"; echo survived' {pipeline}\n"
                ))
                .see("2up");
            assert!(!session.keys("\x03").until("prompt$ ").contains("survived"));
            session.keys("echo status-$?\n").see("status-130");
        }
    });
}

#[test]
fn ctrl_z_stops_the_job_and_fg_resumes_it() {
    as_each_user(|host| {
        for pipeline in ["", "| cat"] {
            let mut session = Session::open(host);
            session.keys(&format!("jail run -- sh -c 'echo $((1+1))up; read x; echo got-$x' {pipeline}\n")).see("2up");
            session.keys("\x1a").see("Stopped").see("prompt$ ");
            assert!(session.echoes());
            session.keys("fg\n").see("jail run").keys("late\n").see("got-late").see("prompt$ ");
            session.keys("echo status-$?\n").see("status-0");
        }
    });
}

#[test]
fn a_jail_that_stops_its_supervisor_is_still_watched() {
    as_each_user(|host| {
        let mut session = Session::open(host);
        let child = "for i in $(seq 600); do test -e go && break; sleep 0.1; done; mkdir .claude; touch made";
        session.keys(&format!("jail run -- sh -c '({child}) & kill -STOP $$'\n")).see("Stopped").see("prompt$ ");
        host.file("work/go", "");
        eventually("it is set aside", || host.has("work/made") && !host.has("work/.claude"));
        session.keys("fg; echo status-$?\n").see("status-0");
    });
}

#[test]
fn a_job_in_the_background_leaves_the_keyboard_to_the_shell() {
    let host = Host::new();
    let mut session = Session::open(&host);
    session.keys("jail run -- sh -c 'echo $((1+1))up; read x; echo got-$x' &\n").see("2up");
    session.keys("echo $((2+2))shell\n").see("4shell");
    session.keys("fg\n").see("jail run").keys("late\n").see("got-late");
}

#[test]
fn a_shell_inside_has_job_control() {
    let host = Host::new();
    let mut session = Session::open(&host);
    session.keys("jail run --env 'PS1=in\\side$ ' -- bash --norc --noediting\n").see("inbashide$ ");
    session.keys("sh -c 'echo $((1+1))up; exec sleep 99'\r").see("2up").keys("\x1a").see("Stopped").see("inbashide$ ");
    session.keys("disown; exit 7\r").see("prompt$ ").keys("echo status-$?\n").see("status-7");
}

#[test]
fn a_resize_reaches_the_command() {
    let host = Host::new();
    let mut session = Session::open(&host);
    session.keys("jail run -- sh -c 'trap \"stty size; exit\" WINCH; sleep 99 & echo $((1+1))up; wait'\n").see("2up");
    session.resize(50, 132).see("50 132");
}

#[test]
fn in_a_pipeline_lines_echo_once_and_passwords_never() {
    let host = Host::new();
    let mut session = Session::open(&host);
    session.keys("jail run -- sh -c 'echo $((1+1))up; tr a-z A-Z' | cat\n").see("2up\r\n");
    assert_eq!(session.keys("one\ntwo\n\x04").until("prompt$ "), "one\r\ntwo\r\nONE\r\nTWO\r\n");

    session.keys("jail run -- python3 -c 'import getpass; print(getpass.getpass().upper())' | cat\n").see("Password: ");
    assert!(!session.echoes());
    assert!(!session.keys("secret\n").until("SECRET").contains("secret"));
    assert!(session.see("prompt$ ").echoes());
}
