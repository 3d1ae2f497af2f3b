//! Checks a compound file (MS-CFB): Microsoft's old formats, and its new ones once encrypted.

use std::collections::{HashMap, HashSet};

use super::properties::Properties;
use crate::office::error::{Result, corrupt, password_protected};
use crate::office::format::{Format, unsupported};

pub(super) const SIGNATURE: &[u8] = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1";

/// From here on, a sector's number marks an end or a free place.
const NO_SECTOR: u32 = 0xffff_fffa;
const ENTRY: usize = 128;
/// Smaller streams lie in the mini stream, in sectors of their own size.
const MINI_STREAM_CUTOFF: usize = 4096;
const MINI_SECTOR: usize = 64;

pub(super) fn identify(bytes: &[u8]) -> Result<(Format, Properties)> {
    let streams = top_streams(bytes).ok_or_else(|| corrupt("it is cut short, or its sectors are damaged"))?;
    let stream = |name: &str| streams.get(name).map(Vec::as_slice);
    if stream("encryptedpackage").is_some() {
        Err(password_protected())
    } else if let Some(word) = stream("worddocument") {
        let encrypted = half(word, 0x0a).is_some_and(|flags| flags & 0x100 != 0);
        if encrypted { Err(password_protected()) } else { Ok((Format::Doc, Properties::default())) }
    } else if let Some(book) = stream("workbook").or(stream("book")) {
        Ok((Format::Xls, Properties { maybe_encrypted: has_password_record(book), ..Properties::default() }))
    } else if stream("powerpoint document").is_some() {
        let encrypted = stream("current user").and_then(|user| word(user, 12)) == Some(0xf3d1_c4df);
        if encrypted { Err(password_protected()) } else { Ok((Format::Ppt, Properties::default())) }
    } else {
        Err(unsupported("a compound file that is not Word's, Excel's or PowerPoint's"))
    }
}

/// FILEPASS is among a workbook's first records.
fn has_password_record(book: &[u8]) -> bool {
    let starts = std::iter::successors(Some(0), |at| Some(at + 4 + usize::from(half(book, at + 2)?)));
    starts.take(4).any(|at| half(book, at) == Some(0x2f))
}

/// The first sector of each stream in the root, by its name in lower case.
/// `None` unless every stream of the file is there in full.
fn top_streams(bytes: &[u8]) -> Option<HashMap<String, Vec<u8>>> {
    let size = 1 << half(bytes, 0x1e).filter(|shift| matches!(shift, 9 | 12))?;
    let mut full = Sectors { bytes: bytes.get(size..)?, size, next: Vec::new() };
    full.next = allocation_table(bytes, &full)?;
    let directory = full.read(word(bytes, 0x30)?)?;
    let entries: Vec<&[u8]> = directory.chunks_exact(ENTRY).collect();
    let root = entries.first()?;
    let mini_stream = full.read(word(root, 0x74)?)?;
    let mini = Sectors { bytes: &mini_stream, size: MINI_SECTOR, next: words(&full.read(word(bytes, 0x3c)?)?) };

    let (mut streams, mut seen, mut total) = (HashMap::new(), HashSet::new(), 0);
    let mut ahead = vec![(word(root, 0x4c)?, true)];
    while let Some((id, in_root)) = ahead.pop() {
        if id >= NO_SECTOR || !seen.insert(id) {
            continue;
        }
        let entry = entries.get(id as usize)?;
        ahead.extend([(word(entry, 0x44)?, in_root), (word(entry, 0x48)?, in_root), (word(entry, 0x4c)?, false)]);
        let (is_stream, first, length) = (entry[0x42] == 2, word(entry, 0x74)?, word(entry, 0x78)? as usize);
        if !is_stream || length == 0 {
            continue;
        }
        // Streams that share their sectors could keep us busy for hours.
        total = Some(total + length).filter(|total| *total <= bytes.len())?;
        let sectors = if length < MINI_STREAM_CUTOFF { &mini } else { &full };
        let chain = sectors.chain(first).take(length.div_ceil(sectors.size));
        if chain.map(|sector| sector.map(<[u8]>::len)).sum::<Option<usize>>()? < length {
            return None;
        }
        if in_root {
            let name: Vec<u16> = (0..32).map_while(|at| half(entry, at * 2).filter(|unit| *unit != 0)).collect();
            streams.insert(String::from_utf16_lossy(&name).to_lowercase(), sectors.get(first)?.to_vec());
        }
    }
    Some(streams)
}

/// The header lists the table's first sectors, and a chain of lists the rest.
fn allocation_table(bytes: &[u8], sectors: &Sectors) -> Option<Vec<u32>> {
    let count = Some(word(bytes, 0x2c)? as usize).filter(|count| *count <= bytes.len() / sectors.size)?;
    let (mut places, mut more) = (words(bytes.get(0x4c..0x200)?), word(bytes, 0x44)?);
    while places.len() < count {
        places.extend(words(sectors.get(more).filter(|list| list.len() == sectors.size)?));
        more = places.pop()?;
    }
    let parts = places.iter().take(count).map(|place| sectors.get(*place).map(words));
    Some(parts.collect::<Option<Vec<_>>>()?.concat())
}

struct Sectors<'a> {
    bytes: &'a [u8],
    size: usize,
    /// For each sector, the one after it.
    next: Vec<u32>,
}

impl Sectors<'_> {
    /// Some programs do not fill the last one.
    fn get(&self, number: u32) -> Option<&[u8]> {
        self.bytes.chunks(self.size).nth(number as usize)
    }

    /// `None` stands for a sector beyond the end. A chain that loops is cut off.
    fn chain(&self, first: u32) -> impl Iterator<Item = Option<&[u8]>> {
        let numbers = std::iter::successors(Some(first), |number| self.next.get(*number as usize).copied());
        let max = self.bytes.len().div_ceil(self.size) + 1;
        numbers.take_while(|number| *number < NO_SECTOR).take(max).map(|number| self.get(number))
    }

    fn read(&self, first: u32) -> Option<Vec<u8>> {
        Some(self.chain(first).collect::<Option<Vec<_>>>()?.concat())
    }
}

fn half(bytes: &[u8], at: usize) -> Option<u16> {
    bytes.get(at..)?.first_chunk().copied().map(u16::from_le_bytes)
}

fn word(bytes: &[u8], at: usize) -> Option<u32> {
    bytes.get(at..)?.first_chunk().copied().map(u32::from_le_bytes)
}

fn words(bytes: &[u8]) -> Vec<u32> {
    bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect()
}
