//! Records which commits of a repository arrived during a jail.
//!
//! A protected file may be given content from the host's commits. Without this record, one jail could
//! commit any content, and the next would take that for the host's.
//!
//! A record is a text file in `jail`'s state directory that only grows, with one `RecordLine` a line. Each
//! jail that may change the repository holds a shared lock on it.

use std::collections::{BTreeSet, HashSet};
use std::fmt::{self, Display};
use std::fs::{DirBuilder, File};
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use gix_hash::ObjectId;
use rustix::fs::{FlockOperation, flock};

use crate::sys::descriptors::proc_path;
use crate::util::small_file;

/// The most repositories that one jail can change.
const MAX_RECORDS: usize = 400;
/// Of the files that hold a repository's refs.
const MAX_FILES: usize = 200_000;
const MAX_TOTAL_LEN: u64 = 256 << 20;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum RecordLine {
    /// A ref came to point here while no jail could change the repository.
    HostTip(ObjectId),
    JailTip(ObjectId),
    /// The digest of a protected file that was on the host's disk, with its path.
    File(String),
    /// From here on a jail can change the repository.
    Opened,
    /// None can any more, and all that they brought is listed.
    Closed,
}

impl Display for RecordLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::HostTip(id) => write!(f, "host {id}"),
            Self::JailTip(id) => write!(f, "jail {id}"),
            Self::File(digest) => write!(f, "file {digest}"),
            Self::Opened => f.write_str("opened"),
            Self::Closed => f.write_str("closed"),
        }
    }
}

impl RecordLine {
    /// A line that was cut short counts as a jail's doing.
    fn parse(line: &str) -> Self {
        let id = |text: &str| ObjectId::from_hex(text.as_bytes()).ok();
        let entry = match line.split_once(' ').unwrap_or((line, "")) {
            ("host", text) => id(text).map(Self::HostTip),
            ("jail", text) => id(text).map(Self::JailTip),
            ("file", digest) => Some(Self::File(digest.into())),
            ("closed", "") => Some(Self::Closed),
            _ => None,
        };
        entry.unwrap_or(Self::Opened)
    }
}

pub(crate) fn read(record: &File) -> io::Result<Vec<RecordLine>> {
    let mut bytes = vec![0; record.metadata()?.len() as usize];
    record.read_exact_at(&mut bytes, 0)?;
    Ok(String::from_utf8_lossy(&bytes).lines().map(RecordLine::parse).collect())
}

pub(crate) fn append(mut record: &File, entries: impl IntoIterator<Item = RecordLine>) -> io::Result<()> {
    record.write_all(entries.into_iter().map(|entry| format!("{entry}\n")).collect::<String>().as_bytes())
}

pub(crate) fn make_dir(dir: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir)
}

/// The records of the repositories that one jail has changed.
pub(crate) struct Provenance {
    dir: PathBuf,
    /// Each git directory, with its record if one can be kept.
    open: Vec<(OwnedFd, Option<File>)>,
}

impl Provenance {
    pub fn new(dir: PathBuf) -> Self {
        Self { dir, open: Vec::new() }
    }

    pub fn is_full(&self) -> bool {
        self.open.len() >= MAX_RECORDS
    }

    /// Comes before the jail's first change to `git_dir`. Returns its record.
    pub fn open(&mut self, git_dir: OwnedFd) -> Option<BorrowedFd<'_>> {
        let record = open_record(&self.dir, &proc_path(&git_dir)).ok();
        self.open.push((git_dir, record));
        self.open.last()?.1.as_ref().map(AsFd::as_fd)
    }

    /// With no process left in the jail. If a record is left open, the next jail attributes all new tips to a jail.
    pub fn close(&mut self) {
        for (git_dir, record) in self.open.drain(..) {
            if let Some(record) = record {
                let _ = close_record(&record, &proc_path(&git_dir));
            }
        }
    }
}

fn open_record(dir: &Path, git_dir: &Path) -> io::Result<File> {
    // The name stays the same when the repository is moved.
    let found = git_dir.metadata()?;
    let born = found.created().ok().and_then(|born| born.duration_since(SystemTime::UNIX_EPOCH).ok());
    let name = format!("{}-{}", found.ino(), born.map_or(found.dev().into(), |born| born.as_nanos()));
    make_dir(dir)?;
    let record = File::options().read(true).append(true).create(true).mode(0o600).open(dir.join(name))?;
    if flock(&record, FlockOperation::NonBlockingLockExclusive).is_ok() {
        let entries = read(&record)?;
        let is_open = entries.iter().rfind(|entry| matches!(entry, RecordLine::Opened | RecordLine::Closed))
            == Some(&RecordLine::Opened);
        // If the refs cannot be read, no tip becomes the host's.
        let new = new_tips(&entries, git_dir).unwrap_or_default();
        append(&record, new.into_iter().map(if is_open { RecordLine::JailTip } else { RecordLine::HostTip }))?;
    }
    flock(&record, FlockOperation::LockShared)?;
    append(&record, [RecordLine::Opened])?;
    Ok(record)
}

fn close_record(record: &File, git_dir: &Path) -> io::Result<()> {
    // First, so that no other jail changes a ref between our reading and our closing.
    let is_last = flock(record, FlockOperation::NonBlockingLockExclusive).is_ok();
    let new = new_tips(&read(record)?, git_dir)?;
    append(record, new.into_iter().map(RecordLine::JailTip).chain(is_last.then_some(RecordLine::Closed)))
}

fn new_tips(entries: &[RecordLine], git_dir: &Path) -> io::Result<BTreeSet<ObjectId>> {
    let known: HashSet<&ObjectId> = entries
        .iter()
        .filter_map(|entry| if let RecordLine::HostTip(id) | RecordLine::JailTip(id) = entry { Some(id) } else { None })
        .collect();
    let mut tips = tips(git_dir)?;
    tips.retain(|id| !known.contains(id));
    Ok(tips)
}

/// What the refs, each worktree's HEAD and the stashes point to.
fn tips(git_dir: &Path) -> io::Result<BTreeSet<ObjectId>> {
    let mut ahead: Vec<PathBuf> =
        ["HEAD", "MERGE_HEAD", "packed-refs", "refs", "logs/refs/stash"].map(|name| git_dir.join(name)).into();
    for worktree in git_dir.join("worktrees").read_dir().into_iter().flatten() {
        ahead.push(worktree?.path().join("HEAD"));
    }
    let (mut tips, mut files, mut left) = (BTreeSet::new(), 0, MAX_TOTAL_LEN);
    while let Some(path) = ahead.pop() {
        files += 1;
        if path.symlink_metadata().is_ok_and(|found| found.is_dir()) {
            for entry in path.read_dir()? {
                ahead.push(entry?.path());
            }
        } else if let Some(file) = small_file::open_if_present(&path)? {
            left = left.checked_sub(file.metadata()?.len()).ok_or(io::ErrorKind::FileTooLarge)?;
            for line in BufReader::new(io::Read::take(file, MAX_TOTAL_LEN)).split(b'\n') {
                // A line of a reflog has the old id, then the new one.
                let line = line?;
                let words = line.split(u8::is_ascii_whitespace).take(2);
                tips.extend(words.filter_map(|word| ObjectId::from_hex(word).ok()).filter(|id| !id.is_null()));
            }
        }
        if files > MAX_FILES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
    }
    Ok(tips)
}
