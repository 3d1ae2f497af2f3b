//! Reads what the converter sends back. A document may have taken it over, so none of it is trusted.

use std::collections::BTreeMap;

use crate::office::error::{Code, Result};

/// The most pages or sheets of one document.
const MAX_FILES: usize = 10_000;

/// The converter's output directory.
pub(crate) struct OutputFiles {
    pub by_name: BTreeMap<String, Vec<u8>>,
    /// What its programs printed.
    pub log: String,
    /// The name of a result that is one file.
    main: String,
}

impl OutputFiles {
    /// Each file is its name, a NUL, its size, a line feed and its bytes.
    pub(super) fn parse(mut stream: &[u8], main: String) -> Option<Self> {
        let mut by_name = BTreeMap::new();
        while !stream.is_empty() && by_name.len() <= MAX_FILES {
            let name = take_until(&mut stream, 0)?;
            let size = take_until(&mut stream, b'\n')?.trim().parse().ok()?;
            by_name.insert(name.to_owned(), stream.split_off(..size)?.to_vec());
        }
        let log = String::from_utf8_lossy(&by_name.remove("log")?).into_owned();
        stream.is_empty().then_some(Self { by_name, log, main })
    }

    /// Takes the main file out.
    pub fn main(&mut self) -> Result<Vec<u8>> {
        self.by_name.remove(&self.main).ok_or_else(|| Code::Failed.because("the converter wrote no output"))
    }
}

fn take_until<'a>(stream: &mut &'a [u8], end: u8) -> Option<&'a str> {
    let text = stream.split_off(..stream.iter().position(|byte| *byte == end)?)?;
    stream.split_off_first();
    str::from_utf8(text).ok()
}
