//! The closed vocabulary of profiles and site files. The doc comments here are the JSON Schema's.

use std::borrow::Cow;
use std::collections::BTreeMap;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize};

use super::engines::Login;
use super::ports::PublishedPort;
use super::shapes::{Table, TableVisitor, table, unique};
use super::units::{Count, Percent, Size, Span};
use crate::rules::UnixSockets;

/// What a jail may do, on top of the profiles before it.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Profile {
    /// For editors; `jail` does not read it.
    #[serde(rename = "$schema")]
    _schema: Option<String>,
    /// Profiles to merge before this one: names, or files relative to this file.
    pub extends: Vec<String>,
    /// Lets a trusted program start jails of its own.
    pub nesting: Option<bool>,
    /// Opens these engines' logins. Only for the engine itself, or the service that starts it.
    pub logins: Vec<Login>,
    /// Opens the data directory and all workspaces. Only for the service.
    pub owns_data: Option<bool>,
    /// Keeps address randomisation on, which debuggers and sanitizers turn off.
    pub lock_personality: Option<bool>,
    #[serde(deserialize_with = "table")]
    pub files: Files,
    #[serde(deserialize_with = "table")]
    pub network: Network,
    /// Values that the jail can send to certain hosts, and cannot read. Each is named after its variable.
    #[serde(deserialize_with = "unique")]
    pub secrets: BTreeMap<String, Table<SecretTable>>,
    #[serde(deserialize_with = "table")]
    pub env: Env,
    #[serde(deserialize_with = "table")]
    pub limits: Limits,
    #[serde(deserialize_with = "table")]
    pub ask: Ask,
    #[serde(deserialize_with = "table")]
    pub engine: EngineTools,
}

/// What waits for a person's approval where no rule covers it.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Ask {
    /// Look-ups and connections.
    pub hosts: Option<bool>,
    /// Reading and writing the host's files.
    pub paths: Option<bool>,
    /// A request with no answer is refused after this long.
    pub timeout: Option<Span>,
}

/// What the jail sees of the host's files.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Files {
    pub mode: Option<FilesMode>,
    /// With `false`, the rules hold only for the files as they are at the start, at native speed.
    pub live: Option<bool>,
    /// Paths to read and run.
    pub read: Vec<PathEntry>,
    /// Paths to read and write.
    pub write: Vec<PathEntry>,
    /// Paths that are readable, and never created, changed, moved or removed.
    pub protect: Vec<PathEntry>,
    /// Paths and globs that are neither readable nor writable.
    pub deny: Vec<PathEntry>,
    /// Paths and globs that the profiles' deny globs leave alone.
    pub except: Vec<String>,
    /// Paths and globs that are denied, and read as empty files.
    pub empty: Vec<String>,
    /// Private directories whose content is kept for the workspace's next jail.
    pub cache: Vec<String>,
}

/// Where reading starts from.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum FilesMode {
    /// Only what is listed.
    #[default]
    Restricted,
    /// Everything but the homes and what is denied.
    Broad,
}

/// One item of a list of paths: a string, or its long form.
#[derive(Debug)]
pub(crate) struct PathEntry(pub PathTable);

/// Exactly one of `path` and `knowledgeRootId`.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[schemars(rename = "LongEntry")]
pub(crate) struct PathTable {
    /// A path, an alias, or under `deny` a glob.
    pub path: Option<String>,
    /// A name from a site file's `knowledgeRoots`.
    pub knowledge_root_id: Option<String>,
    /// The jail starts even if the path is missing.
    pub optional: bool,
    /// With `false`, a grant is left out while there is a link in its path.
    pub follow_links: Option<bool>,
}

impl<'de> Deserialize<'de> for PathEntry {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let expected = "a path, or a table with `path` or `knowledgeRootId`";
        let from_text = |path: &str| PathTable { path: Some(path.into()), ..PathTable::default() };
        deserializer.deserialize_any(TableVisitor { expected, from_text: Some(from_text) }).map(Self)
    }
}

impl JsonSchema for PathEntry {
    fn schema_name() -> Cow<'static, str> {
        "Entry".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({ "anyOf": [{ "type": "string" }, generator.subschema_for::<PathTable>()] })
    }
}

/// What the jail can connect to.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Network {
    pub mode: Option<NetworkMode>,
    /// Hosts to reach: `name`, `*.name` or `*`, with `:port` for other ports than 80 and 443.
    pub allow: Option<Vec<String>>,
    /// Hosts never to reach, whatever `allow` says.
    pub deny: Vec<String>,
    /// Ports of the jail to make reachable on the host's loopback: `PORT` or `"HOSTPORT:PORT"`.
    pub publish: Vec<PublishedPort>,
    pub unix_sockets: Option<UnixSockets>,
    /// A host that has rules is allowed, for only the requests that fit one of them.
    pub rules: Vec<Table<RuleTable>>,
}

/// Requests that may go to a host.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "RequestRule")]
pub(crate) struct RuleTable {
    /// As in `allow`. With no port, the rule holds on every port.
    pub host: String,
    /// By default any.
    pub methods: Option<Vec<String>>,
    /// Globs, in which `*` stays within a segment and `**` does not. By default any.
    pub paths: Option<Vec<String>>,
}

/// In the jail, the variable holds a placeholder.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Secret")]
pub(crate) struct SecretTable {
    /// The hosts that get the value, as in `network.allow`. They are allowed.
    pub hosts: Vec<String>,
    /// By default the caller's variable.
    pub from: Option<Table<SourceTable>>,
}

/// Exactly one of `file` and `command`.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "SecretSource")]
pub(crate) struct SourceTable {
    /// A file that holds the value. The jail cannot read it.
    pub file: Option<String>,
    /// A program that prints the value, with its arguments. It runs outside the jail.
    pub command: Option<Vec<String>>,
}

/// Whose network the jail is on.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum NetworkMode {
    /// A loopback of its own, and the hosts in `allow`.
    #[default]
    Private,
    /// The host's, unfiltered.
    Host,
}

/// The tools that an engine runs itself.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct EngineTools {
    pub unlisted: Option<Unlisted>,
    /// Allows search that runs at the vendor, whose queries can carry data out.
    pub web_search: Option<bool>,
}

/// What `jail hook` answers for a path that no rule covers.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Unlisted {
    /// Refuse it.
    #[default]
    Deny,
    /// Have the engine ask the user.
    Ask,
}

/// The command's environment.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Env {
    /// Names of the caller's variables to keep. `*` stands for any text.
    pub pass: Vec<String>,
    /// Variables to set.
    #[serde(deserialize_with = "unique")]
    pub set: BTreeMap<String, String>,
    /// Absolute directories for the end of `PATH`.
    pub path: Vec<String>,
}

/// Limits on the whole jail.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema, clap::Args)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// Memory, private files and swap included, such as 2GiB
    #[arg(long, value_name = "SIZE")]
    pub memory: Option<Size>,
    /// Processor time, where 100% is one processor
    #[arg(long, value_name = "PERCENT")]
    pub cpu: Option<Percent>,
    /// Processes and threads at once
    #[arg(long, value_name = "N")]
    pub tasks: Option<Count>,
    /// Bytes that the jail may add to its writable paths
    #[arg(long, value_name = "SIZE")]
    pub disk: Option<Size>,
    /// Time on the clock, such as 10m
    #[arg(long, value_name = "DURATION")]
    pub timeout: Option<Span>,
}

/// The operator's rules for every jail, which no profile or flag can loosen.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Site {
    /// For editors; `jail` does not read it.
    #[serde(rename = "$schema")]
    _schema: Option<String>,
    /// Paths and globs that no jail may touch.
    pub deny: Vec<String>,
    /// The service's data, which only a profile with `ownsData` sees.
    pub data_dir: Option<String>,
    /// The directory of all workspaces. A jail sees its own there and no other.
    pub workspaces_root: Option<String>,
    /// Paths that are readable in every jail.
    pub baseline: Vec<PathEntry>,
    /// Directories that profiles may name by `knowledgeRootId`.
    #[serde(deserialize_with = "unique")]
    pub knowledge_roots: BTreeMap<String, String>,
    /// What the aliases of package indexes stand for, in place of asking the tools.
    #[serde(deserialize_with = "table")]
    pub indexes: Indexes,
    /// Ceilings: they lower a default, and asking for more is an error.
    #[serde(deserialize_with = "table")]
    pub limits: Limits,
}

/// Entries as in `network.allow`, for each alias.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Indexes {
    pip: Option<Vec<String>>,
    npm: Option<Vec<String>>,
    cargo: Option<Vec<String>>,
    go: Option<Vec<String>>,
    maven: Option<Vec<String>>,
}

/// A package index that `network.allow` can name by an alias.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Index {
    Pip,
    Npm,
    Cargo,
    Go,
    Maven,
}

impl Index {
    pub const ALL: [Self; 5] = [Self::Pip, Self::Npm, Self::Cargo, Self::Go, Self::Maven];

    pub fn alias(self) -> &'static str {
        [":pip", ":npm", ":cargo", ":go", ":maven"][self as usize]
    }

    /// The built-in profile that allows it.
    pub fn add_on(self) -> &'static str {
        ["python", "node", "rust", "go", "java"][self as usize]
    }
}

impl Indexes {
    /// Those that are set, each with its key.
    pub fn each(&self) -> impl Iterator<Item = (Index, &'static str, &Vec<String>)> {
        let all = Index::ALL.into_iter().zip([
            ("indexes.pip", &self.pip),
            ("indexes.npm", &self.npm),
            ("indexes.cargo", &self.cargo),
            ("indexes.go", &self.go),
            ("indexes.maven", &self.maven),
        ]);
        all.filter_map(|(index, (key, entries))| Some((index, key, entries.as_ref()?)))
    }
}

/// The JSON Schema of a profile.
pub fn profile_schema() -> serde_json::Value {
    schemars::schema_for!(Profile).to_value()
}

/// The JSON Schema of a site file.
pub fn site_schema() -> serde_json::Value {
    schemars::schema_for!(Site).to_value()
}
