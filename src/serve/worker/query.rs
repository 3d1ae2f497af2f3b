//! Listings, status and searches.

use std::io::{self, BufRead, BufReader, Read};

use globset::GlobBuilder;
use memchr::memmem::Finder;
use rustix::fs::FileType;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::node::{FileNode, OrFailure, unless_gone};
use super::task::{FileTask, LastLink};
use super::wire::{CHUNK, MAX_FRAME_LEN};
use crate::rules::Operation;
use crate::serve::failure::{ApiResult, Code};

/// How many bytes of a long line are shown on each side of a match.
const CONTEXT: usize = 200;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum EntryKind {
    File,
    Directory,
    Link,
    Other,
}

/// A file, a directory or a link.
#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Entry")]
pub(in crate::serve) struct FileInfo {
    /// From the workspace, if it lies there.
    path: String,
    kind: EntryKind,
    size: u64,
    /// The permission bits.
    mode: u32,
    /// Seconds since 1970.
    modified: f64,
    /// What a link says.
    target: Option<String>,
}

impl FileInfo {
    pub(super) fn new(task: &FileTask, node: &FileNode) -> Self {
        let kind = match node.kind() {
            FileType::RegularFile => EntryKind::File,
            FileType::Directory => EntryKind::Directory,
            FileType::Symlink => EntryKind::Link,
            _ => EntryKind::Other,
        };
        let target = if matches!(kind, EntryKind::Link) { node.target().ok() } else { None };
        Self {
            path: task.display_path(&node.path),
            kind,
            size: node.stat.st_size as u64,
            mode: node.stat.st_mode & 0o7777,
            modified: node.stat.st_mtime as f64 + node.stat.st_mtime_nsec as f64 / 1e9,
            target: target.map(|target| target.to_string_lossy().into_owned()),
        }
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Listing")]
pub(in crate::serve) struct DirectoryPage {
    entries: Vec<FileInfo>,
    /// If there is more: the `after` for the next page.
    next: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Match {
    path: String,
    /// Counted from 1. Only in a search for text.
    line: Option<u64>,
    /// The line, or the part of a long one around the match.
    text: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(in crate::serve) struct Matches {
    matches: Vec<Match>,
    /// There are more than `limit` or `maxOutput` allows.
    truncated: bool,
}

/// Collects results up to a number and a size.
struct Page<T> {
    items: Vec<T>,
    limit: usize,
    room: usize,
}

impl<T: Serialize> Page<T> {
    fn new(task: &FileTask, limit: usize) -> Self {
        let room = task.max_output.unwrap_or(u64::MAX).min(MAX_FRAME_LEN as u64 / 2) as usize;
        Self { items: Vec::new(), limit, room }
    }

    /// Returns whether it fitted.
    fn add(&mut self, item: T) -> ApiResult<bool> {
        let size = serde_json::to_vec(&item).map_err(io::Error::from)?.len() + 1;
        if size > self.room && self.items.is_empty() {
            return Err(Code::OutputTooLarge.because("not even one result fits in `maxOutput`"));
        }
        let fits = size <= self.room && self.items.len() < self.limit;
        if fits {
            self.room -= size;
            self.items.push(item);
        }
        Ok(fits)
    }
}

pub(super) fn stat(task: &FileTask) -> ApiResult<FileInfo> {
    Ok(FileInfo::new(task, &task.locate(Operation::Read, LastLink::Follow)?.node()?))
}

pub(super) fn list(task: &FileTask, after: Option<&str>, limit: usize) -> ApiResult<DirectoryPage> {
    let (root, mut page, mut last) = (task.root()?, Page::new(task, limit), None);
    for child in root.children()? {
        let Some(child) = unless_gone(child)?.filter(|child| task.is_visible(child)) else { continue };
        let name = child.name().to_string_lossy().into_owned();
        if after.is_none_or(|after| *name > *after) {
            if !page.add(FileInfo::new(task, &child))? {
                return Ok(DirectoryPage { entries: page.items, next: last });
            }
            last = Some(name);
        }
    }
    Ok(DirectoryPage { entries: page.items, next: None })
}

pub(super) fn search(task: &FileTask, glob: Option<&str>, text: Option<&str>, limit: usize) -> ApiResult<Matches> {
    let compile = |glob: &str| {
        let glob = if glob.contains('/') { glob.to_owned() } else { format!("**/{glob}") };
        globset::GlobSet::new([GlobBuilder::new(&glob).literal_separator(true).build()?])
    };
    let invalid = |error: globset::Error| Code::BadRequest.because(format_args!("`glob`: {}", error.kind()));
    let (glob, finder) = (glob.map(compile).transpose().map_err(invalid)?, text.map(Finder::new));
    let (root, mut page) = (task.root()?, Page::new(task, limit));
    let base = root.base();
    let complete = task.walk(&root, &mut |node| {
        let name = node.path.strip_prefix(base).unwrap_or(&node.path);
        if node.path == base || glob.as_ref().is_some_and(|glob| !glob.is_match(name)) {
            return Ok(true);
        }
        let mut found = |line, text| page.add(Match { path: task.display_path(&node.path), line, text });
        let Some(finder) = &finder else { return found(None, None) };
        let Some((file, _)) = unless_gone(node.open_file())? else { return Ok(true) };
        scan(file, finder, |line, text| found(Some(line), Some(text)))
    })?;
    Ok(Matches { matches: page.items, truncated: !complete })
}

/// Reports each line that has a match, until `found` returns false. A long line is read in pieces.
fn scan(file: impl Read, finder: &Finder, mut found: impl FnMut(u64, String) -> ApiResult<bool>) -> ApiResult<bool> {
    let (mut reader, mut piece) = (BufReader::with_capacity(CHUNK, file), Vec::new());
    let (mut number, mut reported, length) = (1, 0, finder.needle().len());
    while reader.by_ref().take(CHUNK as u64).read_until(b'\n', &mut piece).or_failure()? > 0 {
        if let Some(at) = finder.find(&piece).filter(|_| reported < number) {
            let around = &piece[at.saturating_sub(CONTEXT)..piece.len().min(at + length + CONTEXT)];
            if !found(number, String::from_utf8_lossy(around).trim_end_matches(['\r', '\n']).to_owned())? {
                return Ok(false);
            }
            reported = number;
        }
        let ended = piece.ends_with(b"\n");
        number += u64::from(ended);
        piece.drain(..if ended { piece.len() } else { piece.len().saturating_sub(length + CONTEXT) });
    }
    Ok(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_match_is_found_once_wherever_a_long_line_is_cut() {
        for before in CHUNK - 7..CHUNK + 2 {
            let text = format!("first\n{}needle{}\nneedle\r\n", "x".repeat(before), "y".repeat(2 * CHUNK));
            let mut lines = Vec::new();
            let note = |number, text: String| {
                lines.push((number, text.trim_matches(['x', 'y']).to_owned()));
                Ok(true)
            };
            assert!(scan(text.as_bytes(), &Finder::new("needle"), note).unwrap());
            assert_eq!(lines, [(2, "needle".to_owned()), (3, "needle".to_owned())]);
        }
    }
}
