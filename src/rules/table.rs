//! A map from resolved paths, with each directory just before what is in it.
//!
//! `Path` compares name by name, which was half of all the work before a clone. These paths hold no
//! `.`, `..` or doubled slash, so their bytes are enough.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::raw_path::RawPath;

/// Whether the resolved `path` is `dir` or lies beneath it.
pub(crate) fn is_within(path: &Path, dir: &Path) -> bool {
    let dir = dir.as_os_str().as_encoded_bytes();
    let rest = path.as_os_str().as_encoded_bytes().strip_prefix(dir.strip_suffix(b"/").unwrap_or(dir));
    rest.is_some_and(|rest| rest.first().is_none_or(|next| *next == b'/'))
}

/// Each name with a NUL before it, which sorts below any byte of a name.
fn key(path: &Path) -> Vec<u8> {
    let bytes = path.as_os_str().as_encoded_bytes();
    let mut key = Vec::with_capacity(bytes.len());
    for name in bytes.split(|byte| *byte == b'/').filter(|name| !name.is_empty()) {
        key.push(0);
        key.extend_from_slice(name);
    }
    key
}

#[derive(Debug, Clone)]
pub(crate) struct PathMap<T>(BTreeMap<Vec<u8>, (PathBuf, T)>);

impl<T> Default for PathMap<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

fn entry<T>((path, value): &(PathBuf, T)) -> (&Path, &T) {
    (path, value)
}

impl<T> PathMap<T> {
    pub fn get(&self, path: &Path) -> Option<&T> {
        self.0.get(&key(path)).map(|(_, value)| value)
    }

    pub fn insert(&mut self, path: PathBuf, value: T) {
        self.0.insert(key(&path), (path, value));
    }

    pub fn remove(&mut self, path: &Path) {
        self.0.remove(&key(path));
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&Path, &mut T) -> bool) {
        self.0.retain(|_, (path, value)| keep(path, value));
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Path, &T)> {
        self.0.values().map(entry)
    }

    /// The entries at `path` and above it, narrowest first. A name such as `pipe:[7]` has none.
    pub fn above<'a>(&'a self, path: &Path) -> impl Iterator<Item = (&'a Path, &'a T)> + use<'a, T> {
        let key = key(path);
        let mut end = path.as_os_str().as_encoded_bytes().starts_with(b"/").then_some(key.len());
        std::iter::from_fn(move || {
            let dir = &key[..end?];
            end = dir.iter().rposition(|byte| *byte == 0);
            Some(self.0.get(dir))
        })
        .flatten()
        .map(entry)
    }

    /// The entries at `path` and beneath it.
    pub fn beneath<'a>(&'a self, path: &Path) -> impl Iterator<Item = (&'a Path, &'a T)> + use<'a, T> {
        let first = key(path);
        let end = [&first[..], &[1]].concat();
        self.0.range((Bound::Included(first), Bound::Excluded(end))).map(|(_, found)| entry(found))
    }
}

impl<T: Serialize> Serialize for PathMap<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter().map(|(path, value)| (RawPath(path.to_owned()), value)))
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for PathMap<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let entries = Vec::deserialize(deserializer)?.into_iter();
        Ok(Self(entries.map(|(RawPath(path), value)| (key(&path), (path, value))).collect()))
    }
}
