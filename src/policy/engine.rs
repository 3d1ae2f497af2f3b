//! What a profile says about the tools that run inside an engine, where no jail sees them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The tools that an engine runs itself.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Engine {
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

/// The merged `[engine]` tables.
#[derive(Debug, Clone, Copy, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct EngineSwitches {
    pub unlisted: Unlisted,
    pub web_search: bool,
}
