//! Decides, for each standard stream, what the jail gets.
//!
//! A process can open its own descriptors again through `/proc/self/fd`, as `/dev/stdout` does. A
//! stream is handed over only if that works, and gives no right that the descriptor lacks.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{FileType, OFlags, Stat};
use rustix::net::{AddressFamily, SocketType, sockopt};

use super::relay::Relay;
use super::terminal::{Outer, Terminal};
use crate::enter::TerminalSettings;
use crate::error::{Context, Error, Result};
use crate::plan::{Identity, Plan};
use crate::policy::{Access, Rules};
use crate::sys::descriptors::proc_path;
use crate::sys::landlock::{READ_FILE, TRUNCATE, WRITE_FILE};

const NAMES: [&str; 3] = ["standard input", "standard output", "standard error"];

/// The streams of a jail that is about to start.
pub(super) struct Streams {
    /// `None` is the jail's terminal.
    inside: [Option<OwnedFd>; 3],
    relays: Vec<Relay>,
    outer: Option<Outer>,
}

impl Streams {
    pub fn arrange(given: [Option<OwnedFd>; 3], plan: &Plan, rules: &Rules) -> Result<Self> {
        let own = [rustix::stdio::stdin(), rustix::stdio::stdout(), rustix::stdio::stderr()];
        let mut streams = Self { inside: [None, None, None], relays: Vec::new(), outer: None };
        let mut on_terminal = [None, None, None];
        let mut terminal = None;
        let mut relayed_output = None;
        for (number, given) in given.iter().enumerate() {
            let doing = || format!("pass on {}", NAMES[number]);
            let stream = given.as_ref().map_or(own[number], AsFd::as_fd).try_clone_to_owned().cannot(doing())?;
            let stat = rustix::fs::fstat(&stream).cannot(doing())?;
            let (kind, identity) = (FileType::from_raw_mode(stat.st_mode), (stat.st_dev, stat.st_ino));
            if kind == FileType::Directory {
                let error =
                    Error::new(format_args!("{} is a directory, which would lead out of the jail", NAMES[number]));
                return Err(error.with_fix("redirect it from a file, or from /dev/null"));
            } else if kind == FileType::CharacterDevice
                && rustix::termios::isatty(&stream)
                && *terminal.get_or_insert(device(&stream, &stat)) == device(&stream, &stat)
            {
                on_terminal[number] = Some(stream);
            } else if can_hand_over(&stream, &stat, plan, rules) {
                streams.inside[number] = Some(stream);
            } else if relayed_output == Some(identity) {
                // One pipe for both keeps their order.
                streams.inside[number] =
                    streams.inside[1].as_ref().map(OwnedFd::try_clone).transpose().cannot(doing())?;
            } else {
                let relay = if number == 0 { Relay::input } else { Relay::output };
                let (relay, inside) = relay(stream, kind, NAMES[number], plan).cannot(doing())?;
                streams.relays.push(relay);
                streams.inside[number] = Some(inside);
                relayed_output = (number == 1).then_some(identity);
            }
        }
        streams.outer = Outer::new(on_terminal).cannot("read the terminal's settings")?;
        Ok(streams)
    }

    pub fn inside(&self) -> [Option<BorrowedFd<'_>>; 3] {
        self.inside.each_ref().map(|stream| stream.as_ref().map(AsFd::as_fd))
    }

    /// The files that the jail writes to by itself.
    pub fn writable_files(&self) -> rustix::io::Result<Vec<OwnedFd>> {
        let mut files = Vec::new();
        for stream in self.inside.iter().flatten() {
            if FileType::from_raw_mode(rustix::fs::fstat(stream)?.st_mode) == FileType::RegularFile
                && rustix::fs::fcntl_getfl(stream)? & OFlags::ACCMODE != OFlags::RDONLY
            {
                files.push(rustix::io::fcntl_dupfd_cloexec(stream, 3)?);
            }
        }
        Ok(files)
    }

    pub fn terminal_settings(&self) -> Option<&TerminalSettings> {
        self.outer.as_ref().map(|outer| &outer.settings)
    }

    /// Once the jail has its ends: what the supervisor must keep flowing.
    pub fn connect(mut self, sides: Option<(OwnedFd, OwnedFd)>) -> Result<(Vec<Relay>, Option<Terminal>)> {
        let Some((outer, (master, slave))) = self.outer.zip(sides) else {
            return Ok((self.relays, None));
        };
        let (terminal, screen) = Terminal::new(outer, master, slave).cannot("connect the jail's terminal")?;
        self.relays.push(screen);
        Ok((self.relays, Some(terminal)))
    }
}

/// Which terminal a stream is on. `/dev/tty` is another name for the controlling one.
fn device(stream: &OwnedFd, stat: &Stat) -> Option<u64> {
    rustix::termios::tcgetsid(stream).is_err().then_some(stat.st_rdev)
}

fn can_hand_over(stream: &OwnedFd, stat: &Stat, plan: &Plan, rules: &Rules) -> bool {
    match FileType::from_raw_mode(stat.st_mode) {
        FileType::RegularFile => limit_reopening(stream, stat, plan, rules).is_some(),
        // null, zero, full, random and urandom, which the jail has anyway.
        FileType::CharacterDevice => {
            rustix::fs::major(stat.st_rdev) == 1 && [3, 5, 7, 8, 9].contains(&rustix::fs::minor(stat.st_rdev))
        }
        // No socket can be reopened. Any other kind could be pointed at a new peer on the host.
        FileType::Socket => {
            sockopt::socket_domain(stream) == Ok(AddressFamily::UNIX)
                && matches!(sockopt::socket_type(stream), Ok(SocketType::STREAM | SocketType::SEQPACKET))
                && rustix::net::getpeername(stream).is_ok()
        }
        // Either end of a pipe reopens as the other, and Landlock has no say in that. A jail could
        // write into the script that `curl … | sh` is reading.
        _ => false,
    }
}

/// Lets the jail reopen a file with its descriptor's rights and no others, if that can be done.
fn limit_reopening(file: &OwnedFd, stat: &Stat, plan: &Plan, rules: &Rules) -> Option<()> {
    let ruleset = &plan.landlock.as_ref().filter(|landlock| landlock.ruleset.handles(TRUNCATE))?.ruleset;
    let flags = rustix::fs::fcntl_getfl(file).ok().filter(|flags| !flags.contains(OFlags::PATH))?;
    let (bits, rights) = match flags & OFlags::ACCMODE {
        OFlags::RDONLY => (0o4, READ_FILE),
        OFlags::WRONLY => (0o2, WRITE_FILE | TRUNCATE),
        _ => (0o6, READ_FILE | WRITE_FILE | TRUNCATE),
    };
    // Landlock's rules add up, so inside a writable tree it cannot keep a file protected or denied.
    let path = std::fs::read_link(proc_path(file)).ok()?;
    let narrowed =
        rules.access(&path) != Some(Access::Write) && rules.above(&path).any(|(_, rule)| rule.access == Access::Write);
    (!narrowed && permitted(stat, &plan.identity) & bits == bits).then(|| ruleset.allow(file, rights).ok())?
}

/// The permission bits that apply to the jail's user.
fn permitted(stat: &Stat, identity: &Identity) -> u32 {
    match (stat.st_uid == identity.uid, stat.st_gid == identity.gid) {
        (true, _) => stat.st_mode >> 6,
        (false, true) => stat.st_mode >> 3,
        (false, false) => stat.st_mode,
    }
}
