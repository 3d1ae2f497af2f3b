//! Whether the host has had some content at a path, on its disk or in a commit that no jail brought.
//!
//! A jail can write any object file, so each object is checked against its id.

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::path::Path;

use gix_hash::{Kind, ObjectId};
use gix_object::tree::EntryKind;
use gix_object::{Find, ObjectRef};

use crate::rules::git::Repository;
use crate::sandbox::provenance::{self, RecordLine};

/// How many commits are searched.
const MAX_COMMITS: usize = 50_000;
const MAX_OBJECT_LEN: usize = 64 << 20;

/// A file as git stores it.
pub(crate) struct FileVersion {
    pub kind: EntryKind,
    pub content: Vec<u8>,
}

impl FileVersion {
    pub fn id(&self, hash: Kind) -> Option<ObjectId> {
        gix_object::compute_hash(hash, gix_object::Kind::Blob, &self.content).ok()
    }

    /// What it was before git gave all its lines CR LF, if git may have.
    fn with_plain_line_ends(&self) -> Option<Self> {
        let lines = self.content.split_inclusive(|byte| *byte == b'\n');
        let mut content = Vec::with_capacity(self.content.len());
        for line in lines {
            match line.strip_suffix(b"\r\n") {
                Some(text) => content.extend(text.iter().chain(b"\n")),
                None if line.ends_with(b"\n") => return None,
                None => content.extend(line),
            }
        }
        Some(Self { kind: self.kind, content }).filter(|_| self.kind != EntryKind::Link)
    }

    fn entry(&self, path: &Path) -> RecordLine {
        let named =
            [path.as_os_str().as_encoded_bytes(), b"\0", self.kind.as_octal_str(), b"\0", &self.content].concat();
        RecordLine::File(crate::util::digest::digest(named, 32))
    }
}

pub(super) fn hash_kind(repository: &Repository) -> Kind {
    if repository.uses_sha256() { Kind::Sha256 } else { Kind::Sha1 }
}

/// Notes that the host's disk has had `version` at `path`.
pub(super) fn remember(record: &File, path: &Path, version: &FileVersion) -> std::io::Result<()> {
    let entry = version.entry(path);
    if provenance::read(record)?.contains(&entry) { Ok(()) } else { provenance::append(record, [entry]) }
}

pub(super) fn holds(repository: &Repository, record: &File, path: &Path, version: &FileVersion) -> bool {
    let Ok(entries) = provenance::read(record) else { return false };
    if entries.contains(&version.entry(path)) {
        return true;
    }
    let hash = hash_kind(repository);
    // This thread may stand in a `/proc` that is mounted nowhere, and so has no name.
    let current_dir = Some("/".into());
    let options =
        gix_odb::store::init::Options { alloc_limit_bytes: Some(MAX_OBJECT_LEN), current_dir, ..Default::default() };
    let Ok(objects) = gix_odb::at_opts(repository.common_dir.join("objects"), hash, None, options) else {
        return false;
    };
    let plain = version.with_plain_line_ends();
    let ids: Vec<ObjectId> =
        [Some(version), plain.as_ref()].into_iter().flatten().filter_map(|version| version.id(hash)).collect();
    let wanted = |found: Option<(EntryKind, ObjectId)>| {
        found.is_some_and(|(kind, id)| kind == version.kind && ids.contains(&id))
    };
    CommitSearch { objects, hash, path, buffer: Vec::new(), trees: HashMap::new() }.finds(&entries, wanted)
}

struct CommitSearch<'a> {
    objects: gix_odb::Handle,
    hash: Kind,
    path: &'a Path,
    buffer: Vec<u8>,
    /// What each tree at each depth of `path` leads to.
    trees: HashMap<(ObjectId, usize), Option<(EntryKind, ObjectId)>>,
}

impl CommitSearch<'_> {
    /// Walks back from the host's tips, the newest first. A walk stops at what a jail had brought by then.
    fn finds(&mut self, entries: &[RecordLine], wanted: impl Fn(Option<(EntryKind, ObjectId)>) -> bool) -> bool {
        let (mut jails, mut ahead) = (HashMap::new(), VecDeque::new());
        for (time, entry) in entries.iter().enumerate() {
            match entry {
                RecordLine::HostTip(id) => ahead.push_front((*id, time)),
                RecordLine::JailTip(id) => drop(jails.entry(*id).or_insert(time)),
                _ => {}
            }
        }
        let first_jail = jails.values().copied().min().unwrap_or(usize::MAX);
        let mut visited: HashMap<ObjectId, usize> = HashMap::new();
        let mut budget = MAX_COMMITS;
        while let Some((id, time)) = ahead.pop_front().filter(|_| budget > 0) {
            let time = if time < first_jail { 0 } else { time };
            if jails.get(&id).is_some_and(|since| *since < time)
                || visited.get(&id).is_some_and(|earlier| *earlier <= time)
            {
                continue;
            }
            visited.insert(id, time);
            budget -= 1;
            let Some((tree, parents)) = self.commit(id) else { continue };
            let found = tree.and_then(|tree| self.at_path(tree, 0));
            // A host's commit on top of a jail's has the jail's files too, so it must have made the change itself.
            if wanted(found) && (time == 0 || parents.iter().all(|parent| self.differs(*parent, found))) {
                return true;
            }
            ahead.extend(parents.into_iter().map(|parent| (parent, time)));
        }
        false
    }

    /// Whether `commit` is known to have something other than `found` at the path.
    fn differs(&mut self, commit: ObjectId, found: Option<(EntryKind, ObjectId)>) -> bool {
        let Some((Some(tree), _)) = self.commit(commit) else { return false };
        self.at_path(tree, 0) != found && self.trees.contains_key(&(tree, 0))
    }

    /// Its tree and its parents. A tag has no tree, and its target for a parent.
    fn commit(&mut self, id: ObjectId) -> Option<(Option<ObjectId>, Vec<ObjectId>)> {
        match self.object(id)? {
            ObjectRef::Commit(commit) => Some((Some(commit.tree()), commit.parents().collect())),
            ObjectRef::Tag(tag) => Some((None, vec![tag.target()])),
            _ => None,
        }
    }

    /// What cannot be read is left out of `trees`.
    fn at_path(&mut self, tree: ObjectId, depth: usize) -> Option<(EntryKind, ObjectId)> {
        if let Some(known) = self.trees.get(&(tree, depth)) {
            return *known;
        }
        let mut names = self.path.iter().skip(depth);
        let (name, is_last) = (names.next()?, names.next().is_none());
        let ObjectRef::Tree(read) = self.object(tree)? else { return None };
        let entry = read.entries.iter().find(|entry| entry.filename == name.as_encoded_bytes());
        let found = match entry.map(|entry| (entry.mode.kind(), entry.oid.to_owned())) {
            found if is_last => found,
            Some((EntryKind::Tree, inner)) => {
                self.at_path(inner, depth + 1);
                *self.trees.get(&(inner, depth + 1))?
            }
            _ => None,
        };
        self.trees.insert((tree, depth), found);
        found
    }

    fn object(&mut self, id: ObjectId) -> Option<ObjectRef<'_>> {
        if id.kind() != self.hash {
            return None;
        }
        let data = self.objects.try_find(&id, &mut self.buffer).ok()??;
        data.verify_checksum(&id).ok()?;
        data.decode().ok()
    }
}
