//! Asks the user's systemd to take this process into a scope. A login's own cgroup is root's, and
//! from there a process can enter no other by itself.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::own::Membership;

const TIMEOUT: Duration = Duration::from_secs(20);
/// Kinds of D-Bus message.
const CALL: u8 = 1;
const RETURN: u8 = 2;
const ERROR: u8 = 3;

/// Returns our cgroups once we are in the scope.
pub(super) fn join_scope(id: &str) -> io::Result<Membership> {
    let runtime = std::env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from).ok_or(io::ErrorKind::NotFound)?;
    // The manager's own socket speaks D-Bus, with no bus in between.
    let mut manager = UnixStream::connect(runtime.join("systemd/private"))?;
    manager.set_read_timeout(Some(TIMEOUT))?;
    let uid: String =
        rustix::process::geteuid().as_raw().to_string().bytes().map(|digit| format!("{digit:02x}")).collect();
    manager.write_all(format!("\0AUTH EXTERNAL {uid}\r\nBEGIN\r\n").as_bytes())?;
    let mut answers = BufReader::new(manager.try_clone()?);
    answers.skip_until(b'\n')?;
    let scope = format!("jail-{id}.scope");
    manager.write_all(&start_scope(&scope, std::process::id()))?;
    await_return(&mut answers)?;
    // The answer means only that the job is queued.
    let start = Instant::now();
    while start.elapsed() < TIMEOUT {
        match Membership::read() {
            Ok(own) if own.is_in(&scope) => return Ok(own),
            _ => std::thread::sleep(Duration::from_micros(200).max(start.elapsed() / 20)),
        }
    }
    Err(io::ErrorKind::TimedOut.into())
}

/// Skips the signals that come before the answer.
fn await_return(answers: &mut impl Read) -> io::Result<()> {
    loop {
        let mut words = [[0; 4]; 4];
        answers.read_exact(words.as_flattened_mut())?;
        let [[_, kind, ..], body, _, fields] = words;
        let length = u64::from(u32::from_le_bytes(fields)).next_multiple_of(8) + u64::from(u32::from_le_bytes(body));
        io::copy(&mut answers.take(length), &mut io::sink())?;
        match kind {
            RETURN => return Ok(()),
            ERROR => return Err(io::ErrorKind::PermissionDenied.into()),
            _ => {}
        }
    }
}

/// `StartTransientUnit(scope, "fail", [("PIDs", [pid]), ("CollectMode", "inactive-or-failed")], [])`
fn start_scope(scope: &str, pid: u32) -> Vec<u8> {
    let mut body = DbusMessage::default();
    body.text(scope).text("fail").array(8, |properties| {
        properties.align(8).text("PIDs").signature("au").array(4, |pids| pids.word(pid));
        properties.align(8).text("CollectMode").signature("s").text("inactive-or-failed")
    });
    body.array(8, |others| others);
    let mut message = DbusMessage(vec![b'l', CALL, 0, 1]);
    message.word(body.0.len() as u32).word(1).array(8, |fields| {
        for (code, kind, value) in [
            (1, "o", "/org/freedesktop/systemd1"),
            (2, "s", "org.freedesktop.systemd1.Manager"),
            (3, "s", "StartTransientUnit"),
        ] {
            fields.align(8).bytes(&[code]).signature(kind).text(value);
        }
        fields.align(8).bytes(&[8]).signature("g").signature("ssa(sv)a(sa(sv))")
    });
    message.align(8).bytes(&body.0);
    message.0
}

/// D-Bus's wire format, little-endian.
#[derive(Default)]
struct DbusMessage(Vec<u8>);

impl DbusMessage {
    fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.extend(bytes);
        self
    }

    fn align(&mut self, to: usize) -> &mut Self {
        self.0.resize(self.0.len().next_multiple_of(to), 0);
        self
    }

    fn word(&mut self, word: u32) -> &mut Self {
        self.align(4).bytes(&word.to_le_bytes())
    }

    fn text(&mut self, text: &str) -> &mut Self {
        self.word(text.len() as u32).bytes(text.as_bytes()).bytes(&[0])
    }

    fn signature(&mut self, types: &str) -> &mut Self {
        self.bytes(&[types.len() as u8]).bytes(types.as_bytes()).bytes(&[0])
    }

    /// Its length does not count the padding before its first item.
    fn array(&mut self, alignment: usize, items: impl FnOnce(&mut Self) -> &mut Self) -> &mut Self {
        let length_end = self.word(0).0.len();
        let start = self.align(alignment).0.len();
        let length = (items(self).0.len() - start) as u32;
        self.0[length_end - 4..length_end].copy_from_slice(&length.to_le_bytes());
        self
    }
}
