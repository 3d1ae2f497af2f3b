//! Carries calls from the engine's jail to the supervisor, over pipes.
//!
//! An engine closes the descriptors that it inherits, and may make no Unix socket. So a caller makes
//! two named pipes and rings the bell, a third. The clerk, which holds the one inherited descriptor,
//! opens the two and hands them to the supervisor. No command sees any of this.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;
use std::thread::Builder;

use rustix::fs::{CWD, Mode};
use rustix::net::SendFlags;

use super::hook::Hook;
use super::wiring::inside;
use crate::sys::descriptors;
use crate::sys::signal::Blocked;
use crate::{Context, Result, office};

pub(super) const BELL: &str = inside!("/bell");
pub(super) const CALLS: &str = inside!("/calls");

/// What a caller wants. It is the first letter of its directory's name.
#[derive(Clone, Copy)]
pub(super) enum Service {
    Hook = b'h' as isize,
    Mcp = b'm' as isize,
}

/// In the supervisor: serves calls until every copy of the returned descriptor is closed.
pub(super) fn open(hook: Arc<Hook>) -> Result<OwnedFd> {
    let doing = "open the line to the engine";
    let (ours, theirs) = descriptors::message_pair().cannot(doing)?;
    let serve = move || {
        let mut service = [0];
        while let Ok((1, [Some(input), Some(output), ..])) = descriptors::receive(&ours, &mut service) {
            let hook = hook.clone();
            // A caller that gets no answer fails by itself.
            let _ = Builder::new().spawn(move || match service[0] == Service::Mcp as u8 {
                true => drop(office::serve_mcp(hook.policy(), input, output)),
                false => drop(File::from(output).write_all(hook.answer_or_deny(File::from(input)).as_bytes())),
            });
        }
    };
    // Threads inherit this, and so leave the signals to the one that supervises.
    let _blocked = Blocked::all().cannot(doing)?;
    Builder::new().spawn(serve).cannot(doing)?;
    rustix::io::fcntl_dupfd_cloexec(theirs, 4).cannot(doing)
}

/// In the engine's jail: the clerk, with the line to the supervisor as its standard input.
pub(super) fn attend() -> io::Result<()> {
    // Open for writing too, so that the bell has no end between callers.
    for name in BufReader::new(File::options().read(true).write(true).open(BELL)?).lines() {
        let name = name?;
        Builder::new().spawn(move || -> io::Result<()> {
            let dir = Path::new(CALLS).join(&name);
            let (input, output) = (File::open(dir.join("in"))?, File::options().write(true).open(dir.join("out"))?);
            let service = name.as_bytes().get(..1).unwrap_or_default();
            Ok(descriptors::send(io::stdin(), service, &[input.as_fd(), output.as_fd()], SendFlags::empty())?)
        })?;
    }
    Ok(())
}

/// In the engine's jail: connects the standard streams to `service`. Returns whether that said anything.
pub(super) fn call(service: Service) -> io::Result<bool> {
    let (input, output) = connect(service)?;
    Builder::new().spawn(move || pour(io::stdin(), input))?;
    pour(output, io::stdout())
}

/// The pipes to `service` and from it.
pub(super) fn connect(service: Service) -> io::Result<(File, File)> {
    let dir = tempfile::Builder::new().prefix(&char::from(service as u8).to_string()).tempdir_in(CALLS)?;
    let [input, output] = ["in", "out"].map(|name| dir.path().join(name));
    [&input, &output].into_iter().try_for_each(|pipe| rustix::fs::mkfifoat(CWD, pipe, Mode::RUSR | Mode::WUSR))?;
    let name = dir.path().file_name().unwrap_or_default().to_string_lossy();
    File::options().write(true).open(BELL)?.write_all(format!("{name}\n").as_bytes())?;
    Ok((File::options().write(true).open(input)?, File::open(output)?))
}

/// Copies each piece as it comes. Returns whether there was any.
fn pour(mut from: impl Read, mut to: impl Write) -> io::Result<bool> {
    let (mut piece, mut any) = (vec![0; 64 << 10], false);
    while let length @ 1.. = from.read(&mut piece)? {
        to.write_all(&piece[..length]).and_then(|()| to.flush())?;
        any = true;
    }
    Ok(any)
}
