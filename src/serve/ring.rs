//! The last bytes that a process wrote, on both streams and in order.

use std::collections::VecDeque;

use schemars::JsonSchema;
use serde::Serialize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum Stream {
    Stdout,
    Stderr,
}

/// A cursor counts every byte ever written, so it stays valid when old ones go.
pub(super) struct Ring {
    max: usize,
    bytes: VecDeque<u8>,
    /// The cursor at which each run of one stream ends.
    runs: VecDeque<(Stream, u64)>,
    start: u64,
}

impl Ring {
    pub fn new(max: usize) -> Self {
        Self { max, bytes: VecDeque::new(), runs: VecDeque::new(), start: 0 }
    }

    /// The cursor of the oldest byte that is still here.
    pub fn start(&self) -> u64 {
        self.start
    }

    pub fn end(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }

    pub fn push(&mut self, stream: Stream, bytes: &[u8]) {
        let excess = (self.bytes.len() + bytes.len()).saturating_sub(self.max);
        let old = excess.min(self.bytes.len());
        self.bytes.drain(..old);
        self.bytes.extend(&bytes[excess - old..]);
        self.start += excess as u64;
        self.runs.pop_back_if(|(last, _)| *last == stream);
        self.runs.push_back((stream, self.end()));
        while self.runs.pop_front_if(|(_, end)| *end <= self.start).is_some() {}
    }

    /// What it has between two cursors.
    pub fn read(&self, from: u64, to: u64) -> impl Iterator<Item = (Stream, Vec<u8>)> {
        let mut at = from.max(self.start);
        self.runs.iter().filter_map(move |&(stream, end)| {
            let end = Some(end.min(to)).filter(|end| *end > at)?;
            let range = (std::mem::replace(&mut at, end) - self.start) as usize..(end - self.start) as usize;
            Some((stream, self.bytes.range(range).copied().collect()))
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn it_holds_the_tail_of_what_was_written(
            writes in vec((any::<bool>(), vec(any::<u8>(), 0..20)), 0..12),
            max in 1..40usize,
            from in 0..100usize,
            to in 0..200usize,
        ) {
            let (mut ring, mut all) = (Ring::new(max), Vec::new());
            for (first, bytes) in writes {
                let stream = if first { Stream::Stdout } else { Stream::Stderr };
                ring.push(stream, &bytes);
                all.extend(bytes.into_iter().map(|byte| (stream, byte)));
            }
            let start = all.len().saturating_sub(max);
            let read = ring.read(from as u64, to as u64);
            let read: Vec<_> = read.flat_map(|(stream, bytes)| bytes.into_iter().map(move |b| (stream, b))).collect();
            prop_assert_eq!((ring.start(), ring.end()), (start as u64, all.len() as u64));
            prop_assert_eq!(read, all.into_iter().take(to).skip(from.max(start)).collect::<Vec<_>>());
        }
    }
}
