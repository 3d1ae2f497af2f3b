//! Decides, for each standard stream, what the jail gets.
//!
//! A process can open its own descriptors again through `/proc/self/fd`, as `/dev/stdout` does. A
//! stream is handed over only if that works, and gives no right that the descriptor lacks.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use landlock::AccessFs;
use rustix::fs::{FileType, OFlags, Stat};
use rustix::net::{AddressFamily, SocketType, sockopt};

use super::attachment::Attachment;
use super::pty::TerminalSpec;
use super::relay::Relay;
use super::terminal::{OuterTerminal, Terminal};
use crate::error::{Context, Error, Result};
use crate::rules::{Access, Rules};
use crate::sandbox::landlock::{LandlockSpec, Rights};
use crate::sandbox::spec::Ids;
use crate::sys::descriptors::proc_path;
use crate::sys::signal::Signals;

const NAMES: [&str; 3] = ["standard input", "standard output", "standard error"];

/// What must be known of the jail.
pub(crate) struct StreamRules<'a> {
    pub user: Ids,
    pub disk_limit: u64,
    /// While its Landlock rules can still be added to. Without that, no file is handed over.
    pub files: Option<(&'a LandlockSpec, &'a Rules)>,
}

/// The streams of a command that is about to start.
#[derive(Default)]
pub(crate) struct Streams {
    /// Those that are not on its terminal, in their order.
    inside: Vec<OwnedFd>,
    /// Which of those are files, and the rights with which it may reopen each.
    files: Vec<(usize, Rights)>,
    relays: Vec<Relay>,
    outer: Option<OuterTerminal>,
}

impl Streams {
    /// Where none is `given`, it is the caller's own.
    pub fn arrange(given: [Option<OwnedFd>; 3], jail: &StreamRules) -> Result<Self> {
        let own = [rustix::stdio::stdin(), rustix::stdio::stdout(), rustix::stdio::stderr()];
        let mut streams = Self::default();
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
            } else if is_harmless(&stream, &stat) {
                streams.inside.push(stream);
            } else if kind == FileType::CharacterDevice
                && rustix::termios::isatty(&stream)
                && *terminal.get_or_insert(device(&stream, &stat)) == device(&stream, &stat)
            {
                on_terminal[number] = Some(stream);
            } else if let Some(rights) = rights_for_reopening(&stream, &stat, jail) {
                streams.files.push((streams.inside.len(), rights));
                streams.inside.push(stream);
            } else if let Some(output) = streams.inside.last().filter(|_| relayed_output == Some(identity)) {
                // One pipe for both keeps their order.
                streams.inside.push(output.try_clone().cannot(doing())?);
            } else {
                let relay = match number {
                    0 => Relay::input(stream, kind, NAMES[number], jail.user),
                    _ => Relay::output(stream, kind, NAMES[number], jail.user, jail.disk_limit),
                };
                let (relay, inside) = relay.cannot(doing())?;
                streams.relays.push(relay);
                streams.inside.push(inside);
                relayed_output = (number == 1).then_some(identity);
            }
        }
        streams.outer = OuterTerminal::new(on_terminal).cannot("read the terminal's settings")?;
        Ok(streams)
    }

    pub fn inside(&self) -> &[OwnedFd] {
        &self.inside
    }

    pub fn reopenable(&self) -> Vec<(BorrowedFd<'_>, Rights)> {
        self.files.iter().map(|(index, rights)| (self.inside[*index].as_fd(), *rights)).collect()
    }

    /// The files that the jail writes to by itself.
    pub fn writable_files(&self) -> std::io::Result<Vec<OwnedFd>> {
        let writable = self.reopenable().into_iter().filter(|(_, rights)| rights.contains(AccessFs::WriteFile));
        writable.map(|(file, _)| file.try_clone_to_owned()).collect()
    }

    pub fn terminal(&self) -> Option<TerminalSpec> {
        self.outer.as_ref().map(|outer| outer.spec.clone())
    }

    /// Once the command has started. `sides` are those of its terminal, if it has one.
    pub fn connect(self, sides: Vec<OwnedFd>, signals: Option<Signals>) -> Result<Attachment> {
        let mut attachment = Attachment { relays: self.relays, terminal: None, signals };
        if let (Some(outer), Ok([master, slave])) = (self.outer, <[OwnedFd; 2]>::try_from(sides)) {
            let (terminal, screen) = Terminal::new(outer, master, slave).cannot("connect the jail's terminal")?;
            attachment.relays.push(screen);
            attachment.terminal = Some(terminal);
        }
        Ok(attachment)
    }
}

/// Which terminal a stream is on. `/dev/tty` is another name for the controlling one.
fn device(stream: &OwnedFd, stat: &Stat) -> Option<u64> {
    rustix::termios::tcgetsid(stream).is_err().then_some(stat.st_rdev)
}

fn is_harmless(stream: &OwnedFd, stat: &Stat) -> bool {
    match FileType::from_raw_mode(stat.st_mode) {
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

/// Those of a file's descriptor, if the jail can be given them and no others.
fn rights_for_reopening(file: &OwnedFd, stat: &Stat, jail: &StreamRules) -> Option<Rights> {
    let (landlock, rules) = jail.files.filter(|_| FileType::from_raw_mode(stat.st_mode) == FileType::RegularFile)?;
    let flags = rustix::fs::fcntl_getfl(file).ok().filter(|flags| !flags.contains(OFlags::PATH))?;
    let (bits, rights) = match flags & OFlags::ACCMODE {
        OFlags::RDONLY => (0o4, AccessFs::ReadFile.into()),
        OFlags::WRONLY => (0o2, AccessFs::WriteFile | AccessFs::Truncate),
        _ => (0o6, AccessFs::ReadFile | AccessFs::WriteFile | AccessFs::Truncate),
    };
    // Landlock's rules add up, so inside a writable tree it cannot keep a file protected or denied.
    let path = std::fs::read_link(proc_path(file)).ok()?;
    let narrowed =
        rules.access(&path) != Some(Access::Write) && rules.above(&path).any(|(_, rule)| rule.access == Access::Write);
    (!narrowed && permitted(stat, jail.user) & bits == bits && landlock.can_grant(file.as_fd(), rights))
        .then_some(rights)
}

/// The permission bits that apply to the jail's user.
fn permitted(stat: &Stat, (uid, gid): Ids) -> u32 {
    match (stat.st_uid == uid, stat.st_gid == gid) {
        (true, _) => stat.st_mode >> 6,
        (false, true) => stat.st_mode >> 3,
        (false, false) => stat.st_mode,
    }
}
