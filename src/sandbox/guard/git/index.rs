//! Finds entries in git's index, and sets their assume-unchanged bit. See gitformat-index(5).

use std::fs::File;
use std::io::Read;
use std::path::Path;

use gix_hash::{Kind, ObjectId};

const MAX_LEN: u64 = 1 << 30;
const HEADER_LEN: usize = 12;
/// The stat data that an entry starts with. Its object id, its flags and its path follow.
const STAT_LEN: usize = 40;

/// In the first byte of the flags.
const ASSUME_UNCHANGED: u8 = 0x80;
const EXTENDED: u8 = 0x40;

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

    /// Where the flags of the first entry for `wanted` are.
    fn flags_of(&self, wanted: &Path) -> Option<usize> {
        let number = |at: usize| Some(u32::from_be_bytes(*self.bytes.get(at..)?.first_chunk()?));
        let (version, count) = (number(4)?, number(8)?);
        let (mut start, mut path) = (HEADER_LEN, Vec::new());
        for _ in 0..count {
            let flags = start + STAT_LEN + self.hash.len_in_bytes();
            let mut at = flags + if self.bytes.get(flags)? & EXTENDED == 0 { 2 } else { 4 };
            // Version 4 gives only what differs from the path before.
            let dropped = if version == 4 { self.offset(&mut at)? } else { path.len() };
            path.truncate(path.len().checked_sub(dropped)?);
            let end = at + memchr::memchr(0, self.bytes.get(at..)?)?;
            path.extend_from_slice(&self.bytes[at..end]);
            if path == wanted.as_os_str().as_encoded_bytes() {
                return Some(flags);
            }
            start += if version == 4 { end + 1 - start } else { (end + 1 - start).next_multiple_of(8) };
        }
        None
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
