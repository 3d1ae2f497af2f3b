//! The closed vocabulary of the server's config.

use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;
use std::str::FromStr;
use std::time::Duration;

use serde::de::value::SeqAccessDeserializer;
use serde::de::{SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use crate::policy::format::shapes::{text_or_number, unique};
use crate::policy::{Size, Span};

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct ConfigFile {
    #[serde(deserialize_with = "address")]
    pub listen: Option<SocketAddr>,
    pub audit: Option<String>,
    pub sites: Vec<String>,
    pub preset: Option<Preset>,
    pub only: Option<Vec<String>>,
    #[serde(deserialize_with = "unique")]
    pub tokens: BTreeMap<String, Token>,
    #[serde(deserialize_with = "unique")]
    pub endpoints: BTreeMap<String, Section>,
}

fn address<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<SocketAddr>, D::Error> {
    let address = SocketAddr::deserialize(deserializer);
    address.map(Some).map_err(|_| serde::de::Error::custom("write an IP address and a port, like \"127.0.0.1:8700\""))
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Preset {
    Full,
    FilesOnly,
    ReadOnly,
    TransferOnly,
}

impl Preset {
    pub fn endpoints(self) -> &'static [&'static str] {
        match self {
            Self::Full => &["all"],
            Self::FilesOnly => &["files"],
            Self::ReadOnly => &["download", "list", "stat", "search", "archive", "watch"],
            Self::TransferOnly => &["upload", "download"],
        }
    }
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(in crate::serve) struct Token {
    pub file: Option<String>,
    pub env: Option<String>,
    pub workspace: String,
    #[serde(default)]
    pub profile: Names,
    pub scopes: Option<Vec<String>>,
    pub user: Option<String>,
}

/// What is said of one endpoint or group.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Section {
    pub enabled: Option<bool>,
    pub allow: Option<Vec<String>>,
    pub deny: Vec<String>,
    pub read_only: Option<bool>,
    pub follow_links: Option<bool>,
    pub commands: Option<Vec<String>>,
    pub max_request: Option<Size>,
    pub max_output: Option<Size>,
    pub max_duration: Option<Span>,
    pub max_concurrent: Option<std::num::NonZeroU32>,
    pub rate: Option<Rate>,
}

/// One name, or a list of them.
#[derive(Debug, Default)]
pub(in crate::serve) struct Names(pub Vec<String>);

impl<'de> Deserialize<'de> for Names {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct NamesVisitor;

        impl<'de> Visitor<'de> for NamesVisitor {
            type Value = Vec<String>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a name, or a list of names")
            }

            fn visit_str<E>(self, name: &str) -> Result<Self::Value, E> {
                Ok(vec![name.to_owned()])
            }

            fn visit_seq<A: SeqAccess<'de>>(self, names: A) -> Result<Self::Value, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(names))
            }
        }

        deserializer.deserialize_any(NamesVisitor).map(Self)
    }
}

/// So many calls in so much time: `10/s`, `600/m`, `5/10s`.
#[derive(Debug, Clone, Copy)]
pub(in crate::serve) struct Rate {
    pub calls: u32,
    pub period: Duration,
}

impl FromStr for Rate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let (calls, period) = text.split_once('/')?;
            let period = period.trim();
            let one = if period.starts_with(char::is_alphabetic) { "1" } else { "" };
            let Span(period) = format!("{one}{period}").parse().ok()?;
            Some(Self { calls: calls.trim().parse().ok().filter(|calls| *calls > 0)?, period })
        };
        parse().ok_or_else(|| format!("`{text}` is not a rate; write it like 10/s, 600/m or 5/10s"))
    }
}

impl<'de> Deserialize<'de> for Rate {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        text_or_number(deserializer, "a rate such as 10/s")
    }
}
