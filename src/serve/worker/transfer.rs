//! Uploads, downloads and archives.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::PathBuf;

use rustix::fs::{self, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;
use tar::{EntryType, Header};

use super::node::{FileLocation, FileNode, OrFailure, link_refused, unless_gone};
use super::query::FileInfo;
use super::task::{FileTask, LastLink};
use super::wire::{CHUNK, FrameKind, FrameStream};
use crate::rules::Operation;
use crate::serve::failure::{ApiResult, Code};
use crate::util::atomic_file;

/// Takes one stream for each path. The bytes go into files with no name, which vanish with us
/// unless all are complete.
pub(super) fn upload(task: &FileTask, paths: &[PathBuf], overwrite: bool, server: &mut FrameStream) -> ApiResult<()> {
    let locations = || {
        let find = |path: &PathBuf| {
            let location = task.locate_path(path, &task.filters, Operation::Write, LastLink::Follow)?;
            Ok((replaceable(&location, overwrite)?, location))
        };
        paths.iter().map(find).collect::<ApiResult<Vec<_>>>()
    };
    let mut files = locations()?.into_iter().map(|(_, location)| create(&location)).collect::<ApiResult<Vec<_>>>()?;
    server.reply(&())?;
    for file in &mut files {
        while let Some(bytes) = server.next()? {
            file.write_all(bytes).or_failure()?;
        }
    }
    // It may have taken long, and a directory may have moved meanwhile.
    let mut entries = Vec::new();
    for (file, (old, mut location)) in files.iter().zip(locations()?) {
        if let Some(old) = old {
            fs::fchmod(file, Mode::from_raw_mode(old.stat.st_mode & 0o777)).or_failure()?;
            // Or a crash of the host could take both the old content and the new.
            file.sync_data().or_failure()?;
        }
        location.make_parents()?;
        name(file, &location, overwrite)?;
        let node = FileNode { stat: fs::fstat(file).or_failure()?, dir: location.dir, path: location.path };
        entries.push(FileInfo::new(task, &node));
    }
    server.reply(&entries)
}

fn create(location: &FileLocation) -> ApiResult<File> {
    match atomic_file::create(&location.dir, Mode::from_raw_mode(0o666)) {
        Err(Errno::OPNOTSUPP) => Err(Code::Internal.because("uploads need a filesystem with O_TMPFILE")),
        created => created.or_failure(),
    }
}

fn name(file: &File, location: &FileLocation, overwrite: bool) -> ApiResult<()> {
    match atomic_file::add(file, &location.dir, location.name()) {
        Err(Errno::EXIST) if overwrite => atomic_file::replace(file, &location.dir, location.name()).or_failure(),
        added => added.or_failure(),
    }
}

/// The file that an upload would replace.
fn replaceable(location: &FileLocation, overwrite: bool) -> ApiResult<Option<FileNode>> {
    match location.node() {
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

pub(super) fn download(task: &FileTask, server: &FrameStream) -> ApiResult<()> {
    let (file, stat) = task.locate(Operation::Read, LastLink::Follow)?.node()?.open_file()?;
    server.reply(&stat.st_size)?;
    let (mut content, mut buffer) = (ExactReader::new(file, &stat), vec![0; CHUNK]);
    loop {
        match content.read(&mut buffer).or_failure()? {
            0 => return Ok(()),
            count => server.send(FrameKind::Data, &buffer[..count])?,
        }
    }
}

/// A tar of files, directories and links, named from the root down.
pub(super) fn archive(task: &FileTask, server: &mut FrameStream) -> ApiResult<()> {
    let root = task.root()?;
    let base = root.base();
    // The root must fail the call if it is closed to us, where anything beneath it is left out.
    if root.is_dir() { root.open(OFlags::DIRECTORY).map(drop) } else { root.open_file().map(drop) }?;
    server.reply(&())?;
    // Dropped after an error, a builder would end the archive as if it were whole.
    let mut tar = std::mem::ManuallyDrop::new(tar::Builder::new(server));
    task.walk(&root, &mut |node| {
        let name = node.path.strip_prefix(base).unwrap_or(&node.path);
        let added = match node.kind() {
            FileType::Directory if node.path != base => {
                Some(tar.append_data(&mut header(EntryType::Directory, &node.stat), name, io::empty()))
            }
            FileType::Symlink => unless_gone(node.target())?
                .map(|target| tar.append_link(&mut header(EntryType::Symlink, &node.stat), name, target)),
            FileType::RegularFile => unless_gone(node.open_file())?.map(|(file, stat)| {
                tar.append_data(&mut header(EntryType::Regular, &stat), name, ExactReader::new(file, &stat))
            }),
            _ => None,
        };
        added.transpose().or_failure().map(|_| true)
    })?;
    tar.finish().or_failure()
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
struct ExactReader(io::Take<File>);

impl ExactReader {
    fn new(file: File, stat: &Stat) -> Self {
        Self(file.take(stat.st_size as u64))
    }
}

impl Read for ExactReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer)? {
            0 if self.0.limit() > 0 && !buffer.is_empty() => Err(io::Error::other("a file shrank while it was read")),
            count => Ok(count),
        }
    }
}
