//! The look-ups that the relay keeps waiting while a person is asked.

use std::collections::{BTreeMap, VecDeque};

use rustix::net::SocketAddrAny;

const MAX_NAMES: usize = 32;
/// For each name. A resolver repeats its queries, so the oldest go.
const MAX_QUERIES: usize = 128;

pub(super) struct Query {
    pub bytes: Vec<u8>,
    pub client: SocketAddrAny,
}

#[derive(Default)]
pub(super) struct WaitingLookUps(BTreeMap<String, VecDeque<Query>>);

impl WaitingLookUps {
    pub fn has_room_for(&self, name: &str) -> bool {
        self.0.len() < MAX_NAMES || self.0.contains_key(name)
    }

    /// Returns whether it is the first for that name.
    pub fn add(&mut self, name: String, query: Query) -> bool {
        let queries = self.0.entry(name).or_default();
        if queries.len() == MAX_QUERIES {
            queries.pop_front();
        }
        queries.push_back(query);
        queries.len() == 1
    }

    pub fn take(&mut self, name: &str) -> VecDeque<Query> {
        self.0.remove(name).unwrap_or_default()
    }
}
