//! A TOML or JSON file, and errors that point into it.

use std::borrow::Cow;
use std::fmt::{self, Display};
use std::fs::File;
use std::io::Read;
use std::marker::PhantomData;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::de::{DeserializeOwned, DeserializeSeed, Deserializer};

use super::locate::FailAt;
use super::shapes;
use crate::error::{Context, Error, Result, unknown};
use crate::rules::{FilePosition, Layer, Origin, OriginKind};

/// The most that one file, and all the files of one policy together, may hold.
const MAX_BYTES: u64 = 4 << 20;

/// The text of a profile or a site file.
#[derive(Debug)]
pub(crate) struct Document {
    /// How messages name it.
    pub name: String,
    /// Where it lies, unless it is built in.
    pub path: Option<PathBuf>,
    /// The name of the built-in profile that it is.
    pub built_in: Option<&'static str>,
    text: Cow<'static, str>,
    json: bool,
}

/// A value's place in a document, such as `files.read[2]`.
#[derive(Debug, Clone)]
pub(crate) struct Key {
    pub document: Arc<Document>,
    pub path: &'static str,
    pub index: Option<usize>,
}

impl Document {
    pub fn built_in(name: &'static str, text: &'static str) -> Self {
        Self { name: format!("profile {name}"), path: None, built_in: Some(name), text: text.into(), json: false }
    }

    /// Reads `path`, and adds its size to the `total` of the policy.
    pub fn read(path: &Path, total: &mut u64) -> Result<Self> {
        let name = path.display().to_string();
        let json = match path.extension().map(|extension| extension.to_ascii_lowercase()) {
            Some(extension) if extension == "json" => true,
            Some(extension) if extension == "toml" => false,
            _ => return Err(Error::new(format_args!("{name}: unknown format")).with_fix("name it .toml or .json")),
        };
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
            .cannot(format_args!("read {name}"))?;
        *total += bytes.len() as u64;
        if *total > MAX_BYTES {
            return Err(Error::new(format_args!("{name}: the policy is larger than the limit of 4 MiB"))
                .with_fix("name directories or globs instead of single files"));
        }
        let text = String::from_utf8(bytes)
            .map_err(|_| Error::new(format_args!("{name} is not UTF-8 text")).with_fix("save it as UTF-8"))?;
        let text = text.trim_start_matches('\u{feff}').to_owned().into();
        Ok(Self { name, path: Some(path.to_owned()), built_in: None, text, json })
    }

    /// Reads the whole document as a `T`.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        let mut track = serde_path_to_error::Track::new();
        self.drive(Tracked(&mut track, PhantomData)).map_err(|(line, message)| {
            let key = track.path().to_string();
            explain(&key, &message).at(format_args!("{}:{line}", self.name))
        })
    }

    /// Runs `seed` over the text. An error is a line and a message.
    fn drive<'a, S: DeserializeSeed<'a>>(&'a self, seed: S) -> Result<S::Value, (usize, String)> {
        if self.json {
            let mut json = serde_json::Deserializer::from_str(&self.text);
            return seed.deserialize(&mut json).and_then(|value| json.end().map(|()| value)).map_err(|error| {
                let message = error.to_string();
                (error.line(), message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause).to_owned())
            });
        }
        toml::Deserializer::parse(&self.text).and_then(|toml| seed.deserialize(toml)).map_err(|error| {
            let span = error.span().unwrap_or_default();
            let line = 1 + self.text.bytes().take(span.start).filter(|byte| *byte == b'\n').count();
            match (error.message(), self.text.get(span)) {
                ("duplicate key", Some(key)) => (line, format!("duplicate key `{key}`")),
                (message, _) => (line, message.to_owned()),
            }
        })
    }
}

/// Deserializes a table, and notes the key at which that fails.
struct Tracked<'a, T>(&'a mut serde_path_to_error::Track, PhantomData<T>);

impl<'de, T: DeserializeOwned> DeserializeSeed<'de> for Tracked<'_, T> {
    type Value = T;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<T, D::Error> {
        shapes::table(serde_path_to_error::Deserializer::new(deserializer, self.0))
    }
}

/// Puts serde's `message` about the value at `key` in our words.
fn explain(key: &str, message: &str) -> Error {
    let mut words = message.split('`').skip(1).step_by(2);
    let word = words.next().unwrap_or_default();
    let words = words.filter(|word| *word != "$schema");
    let within = |error: Error| if key == "." || key == "?" { error } else { error.at(format_args!("`{key}`")) };
    if message.starts_with("unknown field") {
        let error = unknown("key", word, words);
        Error::new(format_args!("unknown key `{key}`")).with_fix(error.fix().unwrap_or_default())
    } else if message.starts_with("unknown variant") {
        within(unknown("value", word, words))
    } else if message.starts_with("duplicate field") {
        let table = if key == "." { String::new() } else { format!("{key}.") };
        Error::new(format_args!("duplicate key `{table}{word}`"))
    } else {
        within(Error::new(message.replace("a sequence", "a list")))
    }
}

impl Key {
    pub fn new(document: &Arc<Document>, path: &'static str) -> Self {
        Self { document: document.clone(), path, index: None }
    }

    pub fn item(document: &Arc<Document>, path: &'static str, index: usize) -> Self {
        Self { index: Some(index), ..Self::new(document, path) }
    }

    /// The origin of the rule that is written here.
    pub fn origin(self, layer: Layer) -> Origin {
        let kind = if self.document.built_in.is_some() { OriginKind::BuiltInProfile } else { OriginKind::UserFile };
        Origin::file(layer, kind, Arc::new(self))
    }
}

impl FilePosition for Key {
    fn file_name(&self) -> &str {
        &self.document.name
    }
}

/// File, line and key path. It parses the document again, so it is for errors only.
impl Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let keys: Vec<&str> = self.path.split('.').collect();
        f.write_str(&self.document.name)?;
        if let Err((line, _)) = self.document.drive(FailAt { keys: &keys, index: self.index }) {
            write!(f, ":{line}")?;
        }
        match self.index {
            Some(index) => write!(f, ": `{}[{index}]`", self.path),
            None => write!(f, ": `{}`", self.path),
        }
    }
}
