//! Finds entries in git's index, and sets their assume-unchanged and skip-worktree bits. See gitformat-index(5).

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::Path;

use gix_hash::{Kind, ObjectId};

const MAX_LEN: u64 = 1 << 30;
const MAX_PATH_LEN: usize = 4096;
const HEADER_LEN: usize = 12;
/// The stat data that an entry starts with. Its object id, its flags and its path follow.
const STAT_LEN: usize = 40;

/// In the first byte of the flags.
const ASSUME_UNCHANGED: u8 = 0x80;
const EXTENDED: u8 = 0x40;

/// In the extended flags.
const SKIP_WORKTREE: u16 = 0x4000;

/// The extension of an index whose entries lie in another file.
const SPLIT: &[u8] = b"link";

/// Offsets in the index, and the extended flags.
struct IndexEntry {
    start: usize,
    flags: usize,
    extended: u16,
    /// The path as it is stored, with its NUL.
    name: Range<usize>,
}

pub(super) struct GitIndex {
    bytes: Vec<u8>,
    hash: Kind,
}

impl GitIndex {
    pub fn read(file: &File, hash: Kind) -> Option<Self> {
        let mut bytes = Vec::new();
        file.take(MAX_LEN).read_to_end(&mut bytes).ok()?;
        bytes.starts_with(b"DIRC").then_some(Self { bytes, hash })
    }

    pub fn id_of(&self, path: &Path) -> Option<ObjectId> {
        let flags = self.flags_of(path)?;
        ObjectId::try_from(&self.bytes[flags - self.hash.len_in_bytes()..flags]).ok()
    }

    pub fn assume_unchanged(&mut self, path: &Path) {
        if let Some(flags) = self.flags_of(path) {
            self.bytes[flags] |= ASSUME_UNCHANGED;
        }
    }

    /// With the checksum at its end made anew.
    pub fn into_bytes(mut self) -> Option<Vec<u8>> {
        let end = self.bytes.len().checked_sub(self.hash.len_in_bytes())?;
        let mut hasher = gix_hash::hasher(self.hash);
        hasher.update(&self.bytes[..end]);
        self.bytes[end..].copy_from_slice(hasher.try_finalize().ok()?.as_slice());
        Some(self.bytes)
    }

    /// The paths that have the skip-worktree bit.
    pub fn skipped(&self) -> BTreeSet<Vec<u8>> {
        let mut paths = BTreeSet::new();
        self.for_each(|path, entry| {
            if entry.extended & SKIP_WORKTREE != 0 {
                paths.insert(path.to_owned());
            }
        });
        paths
    }

    /// The index with each entry's skip-worktree bit as `skips` says, given its path and that bit. None if nothing changes.
    pub fn with_skipped(&self, skips: impl Fn(&[u8], bool) -> bool) -> Option<Vec<u8>> {
        let is_padded = self.number(4)? != 4;
        let (mut bytes, mut has_changed, mut has_extended) = (self.bytes.get(..HEADER_LEN)?.to_vec(), false, false);
        let end = self.for_each(|path, entry| {
            // A sparse index has entries for directories, which must have the bit.
            let is_skipped = path.ends_with(b"/") || skips(path, entry.extended & SKIP_WORKTREE != 0);
            let bit = if is_skipped { SKIP_WORKTREE } else { 0 };
            let (extended, start) = (entry.extended & !SKIP_WORKTREE | bit, bytes.len());
            has_changed |= extended != entry.extended;
            bytes.extend_from_slice(&self.bytes[entry.start..entry.flags + 2]);
            bytes[start + entry.flags - entry.start] &= !EXTENDED;
            if extended != 0 {
                has_extended = true;
                bytes[start + entry.flags - entry.start] |= EXTENDED;
                bytes.extend(extended.to_be_bytes());
            }
            bytes.extend_from_slice(&self.bytes[entry.name]);
            if is_padded {
                bytes.resize(start + (bytes.len() - start).next_multiple_of(8), 0);
            }
        })?;
        if is_padded {
            bytes[7] = if has_extended { 3 } else { 2 };
        }
        for extension in self.extensions(end)? {
            match &extension[..4] {
                SPLIT => return None,
                // These two hold offsets, and are optional.
                b"EOIE" | b"IEOT" => {}
                _ => bytes.extend_from_slice(extension),
            }
        }
        bytes.resize(bytes.len() + self.hash.len_in_bytes(), 0);
        if has_changed { Self { bytes, hash: self.hash }.into_bytes() } else { None }
    }

    pub fn is_split(&self) -> bool {
        let extensions = self.for_each(|_, _| {}).and_then(|end| self.extensions(end));
        extensions.is_some_and(|all| all.iter().any(|extension| extension.starts_with(SPLIT)))
    }

    /// Those from `at` on, each with its signature and its length.
    fn extensions(&self, mut at: usize) -> Option<Vec<&[u8]>> {
        let mut all = Vec::new();
        while at < self.bytes.len().checked_sub(self.hash.len_in_bytes())? {
            let extension = self.bytes.get(at..at + 8 + self.number(at + 4)? as usize)?;
            at += extension.len();
            all.push(extension);
        }
        Some(all)
    }

    /// Where the flags of the first entry for `wanted` are.
    fn flags_of(&self, wanted: &Path) -> Option<usize> {
        let mut flags = None;
        self.for_each(|path, entry| {
            if path == wanted.as_os_str().as_encoded_bytes() {
                flags.get_or_insert(entry.flags);
            }
        });
        flags
    }

    /// Visits each entry with its path. Returns where they end, unless one is damaged.
    fn for_each(&self, mut visit: impl FnMut(&[u8], IndexEntry)) -> Option<usize> {
        let (version, count) = (self.number(4)?, self.number(8)?);
        let (mut start, mut path) = (HEADER_LEN, Vec::new());
        for _ in 0..count {
            let flags = start + STAT_LEN + self.hash.len_in_bytes();
            let (extended, name) = match self.bytes.get(flags)? & EXTENDED {
                0 => (0, flags + 2),
                _ => (self.number(flags)? as u16, flags + 4),
            };
            let mut at = name;
            // Version 4 gives only what differs from the path before.
            let dropped = if version == 4 { self.offset(&mut at)? } else { path.len() };
            path.truncate(path.len().checked_sub(dropped)?);
            let end = at + memchr::memchr(0, self.bytes.get(at..)?)?;
            path.extend_from_slice(&self.bytes[at..end]);
            if path.len() > MAX_PATH_LEN {
                return None;
            }
            visit(&path, IndexEntry { start, flags, extended, name: name..end + 1 });
            start += if version == 4 { end + 1 - start } else { (end + 1 - start).next_multiple_of(8) };
        }
        Some(start)
    }

    fn number(&self, at: usize) -> Option<u32> {
        Some(u32::from_be_bytes(*self.bytes.get(at..)?.first_chunk()?))
    }

    /// A number in the "offset encoding" of gitformat-pack(5).
    fn offset(&self, at: &mut usize) -> Option<usize> {
        let mut value = 0usize;
        loop {
            let byte = *self.bytes.get(*at)?;
            *at += 1;
            value = value.checked_add(usize::from(byte & 0x7f))?;
            if byte & 0x80 == 0 {
                return Some(value);
            }
            value = value.checked_add(1)?.checked_mul(0x80)?;
        }
    }
}
