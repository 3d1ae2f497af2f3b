//! The rule on Unix sockets.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What the jail can do with Unix sockets.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum UnixSockets {
    /// Make none, but for connected pairs.
    #[default]
    None,
    /// Make and bind stream sockets, and connect to nothing.
    Listen,
    /// Use the sockets that it made itself.
    Private,
    /// Also connect to the host's sockets under granted paths.
    Visible,
}
