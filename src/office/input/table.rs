//! Splits a CSV file into its rows and fields.

use std::collections::BTreeMap;
use std::io::Read;

use csv::StringRecord;

use crate::office::error::{Result, corrupt};

/// From the least likely to be a part of a field to the most. A tie goes to the earlier.
const SEPARATORS: [u8; 4] = [b'\t', b';', b',', b'|'];
/// How many rows the separator is told from.
const SAMPLE: usize = 200;
/// A last row of our own. If it comes back inside a field, a quote was never closed.
const END: &str = "\n\0";

pub(super) struct CsvTable<'a> {
    text: &'a str,
    pub separator: u8,
}

impl<'a> CsvTable<'a> {
    pub fn new(text: &'a str, tabbed: bool) -> Self {
        // DOS ended its text files with Ctrl-Z.
        let text = text.strip_suffix('\u{1a}').unwrap_or(text);
        if let Some((separator, text)) = declared(text) {
            return Self { text, separator };
        }
        let likeliest = SEPARATORS.into_iter().rev().max_by_key(|separator| evenness(text, *separator));
        let found = likeliest.filter(|separator| evenness(text, *separator) > 0);
        Self { text, separator: if tabbed { b'\t' } else { found.unwrap_or(b',') } }
    }

    /// Calls `row` with each row that is not blank, and its number from 1.
    pub fn each_row(&self, mut row: impl FnMut(usize, &StringRecord) -> Result<()>) -> Result<()> {
        let mut reader = reader(self.text.as_bytes().chain(END.as_bytes()), self.separator);
        let (mut record, mut number) = (StringRecord::new(), 0);
        while reader.read_record(&mut record).map_err(corrupt)? {
            number += 1 + self.blank_lines(record.position().map_or(0, |position| position.byte() as usize));
            match record.iter().next_back() {
                Some("\0") => break,
                Some(last) if last.ends_with(END) => {
                    return Err(corrupt(format_args!("a quote opens in row {number} and is never closed"))
                        .with_fix("close it; a quote inside a quoted field is written twice"));
                }
                _ => row(number, &record)?,
            }
        }
        Ok(())
    }

    /// How many the reader skipped, when it went on from `at`.
    fn blank_lines(&self, at: usize) -> usize {
        let bytes = self.text.as_bytes();
        let ends = (at..bytes.len()).take_while(|at| matches!(bytes[*at], b'\r' | b'\n'));
        ends.filter(|at| !bytes[..=*at].ends_with(b"\r\n")).count()
    }
}

/// Excel's first line `sep=;`, and what follows it.
fn declared(text: &str) -> Option<(u8, &str)> {
    let (first, rest) = text.split_once('\n')?;
    match first.trim_end_matches('\r').trim_matches('"').strip_prefix("sep=")?.as_bytes() {
        [separator] => Some((*separator, rest)),
        _ => None,
    }
}

/// How many rows `separator` splits into one and the same number of fields.
/// None do if it leaves most rows whole, since it is then a part of the text.
fn evenness(text: &str, separator: u8) -> usize {
    let mut rows_by_width = BTreeMap::<usize, usize>::new();
    for record in reader(text.as_bytes(), separator).byte_records().take(SAMPLE).flatten() {
        *rows_by_width.entry(record.len()).or_default() += 1;
    }
    let whole = rows_by_width.remove(&1).unwrap_or(0);
    let split: usize = rows_by_width.values().sum();
    rows_by_width.into_values().max().filter(|_| split * 2 > whole).unwrap_or(0)
}

fn reader<R: Read>(text: R, separator: u8) -> csv::Reader<R> {
    csv::ReaderBuilder::new().has_headers(false).flexible(true).delimiter(separator).from_reader(text)
}
