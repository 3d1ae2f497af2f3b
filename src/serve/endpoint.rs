//! The endpoints' stable ids, and their groups.

use std::collections::BTreeSet;
use std::fmt::{self, Display};
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result, unknown};

macro_rules! endpoints {
    ($($variant:ident $id:literal $group:literal,)*) => {
        /// One thing that the server can be asked to do.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
        #[serde(rename_all = "lowercase")]
        pub enum Endpoint { $($variant,)* }

        impl Endpoint {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn id(self) -> &'static str {
                match self { $(Self::$variant => $id,)* }
            }

            pub(super) fn group(self) -> &'static str {
                match self { $(Self::$variant => $group,)* }
            }
        }
    };
}

endpoints! {
    Upload "upload" "files",
    Download "download" "files",
    List "list" "files",
    Stat "stat" "files",
    Search "search" "files",
    Move "move" "files",
    Delete "delete" "files",
    Archive "archive" "files",
    Watch "watch" "files",
    Run "run" "processes",
    Start "start" "processes",
    Output "output" "processes",
    Stdin "stdin" "processes",
    Kill "kill" "processes",
    Terminal "terminal" "processes",
    Convert "convert" "documents",
    Capabilities "capabilities" "discovery",
    Check "check" "discovery",
    Openapi "openapi" "discovery",
    Health "health" "discovery",
}

const GROUPS: [&str; 5] = ["all", "files", "processes", "documents", "discovery"];

impl Endpoint {
    /// The endpoints that an id or a group stands for.
    pub(super) fn select(name: &str) -> Result<Vec<Self>> {
        let named = |endpoint: &Self| endpoint.names().contains(&name);
        let found: Vec<Self> = Self::ALL.iter().copied().filter(named).collect();
        if found.is_empty() { Err(unknown("endpoint", name, Self::ids().chain(GROUPS))) } else { Ok(found) }
    }

    /// The endpoints in a list of ids and groups, and those for discovery.
    pub(super) fn select_all(names: &[impl AsRef<str>]) -> Result<BTreeSet<Self>> {
        let mut selected = BTreeSet::from_iter(Self::select("discovery")?);
        for name in names {
            selected.extend(Self::select(name.as_ref())?);
        }
        Ok(selected)
    }

    fn ids() -> impl Iterator<Item = &'static str> {
        Self::ALL.iter().map(|endpoint| endpoint.id())
    }

    /// What it answers to in a config, widest first.
    pub(super) fn names(self) -> [&'static str; 3] {
        ["all", self.group(), self.id()]
    }

    pub(super) fn takes_paths(self) -> bool {
        matches!(self.group(), "files" | "documents")
    }

    pub(super) fn takes_command(self) -> bool {
        matches!(self, Self::Run | Self::Start | Self::Terminal)
    }

    pub(super) fn starts_jail(self) -> bool {
        self.takes_paths() || self.takes_command()
    }

    pub(super) fn changes_files(self) -> bool {
        matches!(self, Self::Upload | Self::Move | Self::Delete | Self::Convert)
    }
}

impl FromStr for Endpoint {
    type Err = Error;

    fn from_str(id: &str) -> Result<Self> {
        let found = Self::ALL.iter().copied().find(|endpoint| endpoint.id() == id);
        found.ok_or_else(|| unknown("endpoint", id, Self::ids()))
    }
}

impl Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.id())
    }
}
