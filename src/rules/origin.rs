//! Where a rule came from.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::policy::format::Key;

/// The three layers, weakest first. A weaker one never loosens a stronger one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Layer {
    Baseline,
    Profile,
    Mandatory,
}

impl Display for Layer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Baseline => "baseline",
            Self::Profile => "profile",
            Self::Mandatory => "mandatory",
        })
    }
}

/// The layer of a rule, and the file or flag that holds it.
#[derive(Debug, Clone)]
pub struct Origin {
    pub layer: Layer,
    source: Source,
}

#[derive(Debug, Clone)]
enum Source {
    /// A flag, or a part of what is built in.
    Named(&'static str),
    File(Key),
}

impl Origin {
    pub(crate) const fn named(layer: Layer, name: &'static str) -> Self {
        Self { layer, source: Source::Named(name) }
    }

    pub(crate) const fn flag(name: &'static str) -> Self {
        Self::named(Layer::Profile, name)
    }

    pub(crate) fn file(layer: Layer, key: Key) -> Self {
        Self { layer, source: Source::File(key) }
    }

    /// The same source, in another layer.
    pub(crate) fn within(&self, layer: Layer) -> Self {
        Self { layer, source: self.source.clone() }
    }

    /// The file, the flag, or the built-in part.
    pub fn source(&self) -> &str {
        match &self.source {
            Source::Named(name) => name,
            Source::File(key) => &key.document.name,
        }
    }

    pub fn is_file(&self) -> bool {
        matches!(self.source, Source::File(_))
    }

    /// Whether someone wrote this, as opposed to a built-in profile.
    pub fn is_user_supplied(&self) -> bool {
        match &self.source {
            Source::Named(name) => name.starts_with("--"),
            Source::File(key) => key.document.path.is_some(),
        }
    }

    /// Puts the flag, or the file with line and key, on an error.
    pub(crate) fn blame(&self, error: Error) -> Error {
        match &self.source {
            Source::Named(name) => error.at(name),
            Source::File(key) => error.at(key),
        }
    }
}

impl Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {}", self.layer, self.source())
    }
}
