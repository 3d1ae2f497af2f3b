//! The data of profiles/engines.toml: which logins, keys and settings every policy protects.

use std::borrow::Cow;
use std::str::FromStr;
use std::sync::LazyLock;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize};

use super::shapes;

#[derive(Deserialize)]
pub(crate) struct Engines {
    /// The variables that only their exact name passes.
    pub api_keys: Vec<String>,
    /// What an engine obeys at the top of a project, when the user starts it on the host.
    pub project_settings: Vec<String>,
    /// The directories in those that hold whole checkouts, and no settings.
    pub checkout_dirs: Vec<String>,
    #[serde(rename = "engine")]
    pub all: Vec<EngineFiles>,
}

/// Where an engine keeps its login, and what else lies there.
#[derive(Deserialize)]
pub(crate) struct EngineFiles {
    /// Of its program, its login and its alias.
    pub name: String,
    /// It moves `dir` out of the home.
    pub variable: String,
    pub dir: String,
    pub secret: String,
    /// In the home, or in the directory that `variable` names.
    pub second_secret: Option<String>,
    /// What the engine obeys when the user runs it outside a jail.
    pub settings: Vec<String>,
}

pub(crate) static ENGINES: LazyLock<Engines> =
    LazyLock::new(|| toml::from_str(include_str!("../../../profiles/engines.toml")).expect("it is built in"));

impl Engines {
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.all.iter().map(|engine| &*engine.name)
    }
}

/// The name of an engine whose login a jail may be given.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Login(pub(crate) &'static str);

impl FromStr for Login {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // In serde's words, to which a document adds the closest name.
        let unknown =
            || format!("unknown variant `{text}`, expected `{}`", Vec::from_iter(ENGINES.names()).join("`, `"));
        ENGINES.names().find(|name| *name == text).map(Self).ok_or_else(unknown)
    }
}

impl<'de> Deserialize<'de> for Login {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        shapes::text_or_number(deserializer, "the name of an engine")
    }
}

impl JsonSchema for Login {
    fn schema_name() -> Cow<'static, str> {
        "Login".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let names = Vec::from_iter(ENGINES.names());
        json_schema!({ "description": "An engine whose login a jail may be given.", "type": "string", "enum": names })
    }
}
