//! Uploads, downloads and archives.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::PathBuf;

use rustix::fs::{self, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;
use tar::{EntryType, Header};

use super::job::{Job, Last};
use super::node::{Blame, Node, Place, link_refused, unless_gone};
use super::query::Entry;
use super::wire::{CHUNK, Input, Kind, Output};
use crate::serve::failure::{Answer, Code};
use crate::serve::gate::Right;
use crate::util::atomic_file;

/// Takes one stream for each path. The bytes go into files with no name, which vanish with us
/// unless all are complete.
pub(super) fn upload(job: &Job, paths: &[PathBuf], overwrite: bool, input: &mut Input, output: &Output) -> Answer<()> {
    let places = || {
        let find = |path: &PathBuf| {
            let place = job.place_of(path, &job.gates, Right::Write, Last::Target)?;
            Ok((replaceable(&place, overwrite)?, place))
        };
        paths.iter().map(find).collect::<Answer<Vec<_>>>()
    };
    let mut files = places()?.into_iter().map(|(_, place)| create(&place)).collect::<Answer<Vec<_>>>()?;
    output.reply(&())?;
    for file in &mut files {
        while let Some(bytes) = input.next()? {
            file.write_all(bytes).blame()?;
        }
    }
    // It may have taken long, and a directory may have moved meanwhile.
    let mut entries = Vec::new();
    for (file, (old, mut place)) in files.iter().zip(places()?) {
        if let Some(old) = old {
            fs::fchmod(file, Mode::from_raw_mode(old.stat.st_mode & 0o777)).blame()?;
            // Or a crash of the host could take both the old content and the new.
            file.sync_data().blame()?;
        }
        place.make_parents()?;
        name(file, &place, overwrite)?;
        entries.push(Entry::new(job, &Node { stat: fs::fstat(file).blame()?, dir: place.dir, path: place.path }));
    }
    output.reply(&entries)
}

fn create(place: &Place) -> Answer<File> {
    match atomic_file::create(&place.dir, Mode::from_raw_mode(0o666)) {
        Err(Errno::OPNOTSUPP) => Err(Code::Internal.because("uploads need a filesystem with O_TMPFILE")),
        created => created.blame(),
    }
}

fn name(file: &File, place: &Place, overwrite: bool) -> Answer<()> {
    match atomic_file::add(file, &place.dir, place.name()) {
        Err(Errno::EXIST) if overwrite => atomic_file::replace(file, &place.dir, place.name()).blame(),
        added => added.blame(),
    }
}

/// The file that an upload would replace.
fn replaceable(place: &Place, overwrite: bool) -> Answer<Option<Node>> {
    match place.node() {
        Err(failure) if failure.code == Code::NotFound => Ok(None),
        Err(failure) => Err(failure),
        Ok(old) => match old.kind() {
            FileType::Symlink => Err(link_refused()),
            FileType::RegularFile if overwrite => Ok(Some(old)),
            FileType::RegularFile => Err(Code::AlreadyExists.because("the file exists, and `overwrite` is off")),
            _ => Err(Code::WrongKind.because("something that is not a regular file lies there")),
        },
    }
}

pub(super) fn download(job: &Job, output: &Output) -> Answer<()> {
    let (file, stat) = job.place(Right::Read, Last::Target)?.node()?.open_file()?;
    output.reply(&stat.st_size)?;
    let (mut content, mut buffer) = (Exactly::new(file, &stat), vec![0; CHUNK]);
    loop {
        match content.read(&mut buffer).blame()? {
            0 => return Ok(()),
            count => output.send(Kind::Data, &buffer[..count])?,
        }
    }
}

/// A tar of files, directories and links, named from the root down.
pub(super) fn archive(job: &Job, output: &mut Output) -> Answer<()> {
    let root = job.root()?;
    let base = if root.is_dir() { &root.path } else { root.path.parent().unwrap_or(&root.path) };
    // The root must fail the call if it is closed to us, where anything beneath it is left out.
    if root.is_dir() { root.open(OFlags::DIRECTORY).map(drop) } else { root.open_file().map(drop) }?;
    output.reply(&())?;
    // Dropped after an error, a builder would end the archive as if it were whole.
    let mut tar = std::mem::ManuallyDrop::new(tar::Builder::new(output));
    job.walk(&root, &mut |node| {
        let name = node.path.strip_prefix(base).unwrap_or(&node.path);
        let added = match node.kind() {
            FileType::Directory if node.path != base => {
                Some(tar.append_data(&mut header(EntryType::Directory, &node.stat), name, io::empty()))
            }
            FileType::Symlink => unless_gone(node.target())?
                .map(|target| tar.append_link(&mut header(EntryType::Symlink, &node.stat), name, target)),
            FileType::RegularFile => unless_gone(node.open_file())?.map(|(file, stat)| {
                tar.append_data(&mut header(EntryType::Regular, &stat), name, Exactly::new(file, &stat))
            }),
            _ => None,
        };
        added.transpose().blame().map(|_| true)
    })?;
    tar.finish().blame()
}

fn header(kind: EntryType, stat: &Stat) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_size(if kind == EntryType::Regular { stat.st_size as u64 } else { 0 });
    header.set_mode(stat.st_mode & 0o777);
    header.set_mtime(stat.st_mtime.max(0) as u64);
    header.set_uid(0);
    header.set_gid(0);
    header
}

/// As many bytes as the file had when it was opened. It is an error if it has shrunk since.
struct Exactly(io::Take<File>);

impl Exactly {
    fn new(file: File, stat: &Stat) -> Self {
        Self(file.take(stat.st_size as u64))
    }
}

impl Read for Exactly {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer)? {
            0 if self.0.limit() > 0 && !buffer.is_empty() => Err(io::Error::other("a file shrank while it was read")),
            count => Ok(count),
        }
    }
}
