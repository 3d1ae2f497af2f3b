//! A published port, as it is written in flags and files.

use std::borrow::Cow;
use std::fmt::{self, Display};
use std::num::NonZeroU16;
use std::str::FromStr;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::shapes;

/// A port of the host's loopback that leads to one of the jail's: `8080:80`, or `3000` for `3000:3000`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct PublishedPort {
    pub host: u16,
    pub jail: u16,
}

impl FromStr for PublishedPort {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (host, jail) = text.split_once(':').unwrap_or((text, text));
        match (host.parse::<NonZeroU16>(), jail.parse::<NonZeroU16>()) {
            (Ok(host), Ok(jail)) => Ok(Self { host: host.get(), jail: jail.get() }),
            _ => Err(format!("`{text}` is not PORT or HOSTPORT:PORT, with numbers from 1 to 65535")),
        }
    }
}

impl Display for PublishedPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host == self.jail { write!(f, "{}", self.host) } else { write!(f, "{}:{}", self.host, self.jail) }
    }
}

impl Serialize for PublishedPort {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.host == self.jail { serializer.serialize_u16(self.host) } else { serializer.collect_str(self) }
    }
}

impl<'de> Deserialize<'de> for PublishedPort {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        shapes::text_or_number(deserializer, "a port such as 3000, or \"8080:80\"")
    }
}

impl JsonSchema for PublishedPort {
    fn schema_name() -> Cow<'static, str> {
        "PublishedPort".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": ["string", "integer"], "examples": [3000, "8080:80"] })
    }
}
