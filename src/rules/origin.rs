//! Where a rule came from.

use std::borrow::Cow;
use std::fmt::{self, Display};
use std::panic::RefUnwindSafe;
use std::sync::Arc;

use serde::{Deserialize, Serialize, Serializer};

use crate::error::Error;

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
        self.serialize(f)
    }
}

/// What kind of source a rule has. Decisions rest on this, and never on the source's name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum OriginKind {
    Flag,
    /// A profile or a site file that the user wrote.
    UserFile,
    /// A program that applies the user's settings, as a server does with its config.
    Application,
    BuiltInProfile,
    /// The system's programs, devices and scratch directories, which every jail has.
    System,
    /// A profile's `logins`.
    Login,
    /// Any other rule that `jail` adds by itself.
    BuiltIn,
}

/// The layer of a rule, and the file or flag that holds it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Origin {
    pub layer: Layer,
    pub kind: OriginKind,
    source: Source,
}

/// A place in a file. It displays as file, line and key.
pub(crate) trait FilePosition: Display + fmt::Debug + Send + Sync + RefUnwindSafe {
    fn file_name(&self) -> &str;
}

/// Only its name is serialized.
#[derive(Debug, Clone, Deserialize)]
#[serde(untagged)]
enum Source {
    Named(Cow<'static, str>),
    #[serde(skip)]
    File(Arc<dyn FilePosition>),
}

impl Source {
    fn name(&self) -> &str {
        match self {
            Self::Named(name) => name,
            Self::File(location) => location.file_name(),
        }
    }
}

impl Serialize for Source {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

impl Origin {
    pub(crate) const fn new(layer: Layer, kind: OriginKind, name: &'static str) -> Self {
        Self { layer, kind, source: Source::Named(Cow::Borrowed(name)) }
    }

    /// For a rule that is built in. `name` says what it is for.
    pub(crate) const fn named(layer: Layer, name: &'static str) -> Self {
        Self::new(layer, OriginKind::BuiltIn, name)
    }

    pub(crate) const fn flag(name: &'static str) -> Self {
        Self::new(Layer::Profile, OriginKind::Flag, name)
    }

    pub(crate) fn file(layer: Layer, kind: OriginKind, location: Arc<dyn FilePosition>) -> Self {
        Self { layer, kind, source: Source::File(location) }
    }

    /// The same source, in another layer.
    pub(crate) fn in_layer(&self, layer: Layer) -> Self {
        Self { layer, ..self.clone() }
    }

    /// The name of the file, the flag, or the built-in part. It is for display only.
    pub fn source(&self) -> &str {
        self.source.name()
    }

    pub fn is_file(&self) -> bool {
        matches!(self.kind, OriginKind::UserFile | OriginKind::BuiltInProfile)
    }

    pub fn is_user_supplied(&self) -> bool {
        matches!(self.kind, OriginKind::Flag | OriginKind::UserFile | OriginKind::Application)
    }

    /// Puts the flag, or the file with line and key, on an error.
    pub(crate) fn annotate(&self, error: Error) -> Error {
        match &self.source {
            Source::Named(name) => error.at(name),
            Source::File(location) => error.at(location),
        }
    }
}

impl Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {}", self.layer, self.source())
    }
}
