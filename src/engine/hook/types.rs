//! What the hook knows, what it is asked, and what it answers.

use std::path::PathBuf;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::policy::Hosts;
use crate::{Error, Policy, Result};

/// Answers tool calls by one policy.
pub struct Hook {
    pub(in crate::engine) policy: Arc<Policy>,
    /// What the engine's commands reach, if the engine runs in a jail of ours.
    pub(super) jailed: Option<Hosts>,
    /// Where that engine keeps its notes on the project.
    pub(super) notes: Option<PathBuf>,
}

#[derive(Deserialize)]
pub(super) struct ToolCall {
    pub tool_name: String,
    pub tool_input: Map<String, Value>,
    pub cwd: Option<PathBuf>,
    pub permission_mode: Option<String>,
}

pub(super) enum Permission {
    /// With the arguments to replace.
    Allow(String, Vec<(&'static str, String)>),
    Ask(String),
    Deny(String),
    /// The engine's own permissions decide.
    Abstain,
}

impl ToolCall {
    pub fn optional(&self, key: &str) -> Result<Option<&str>> {
        match self.tool_input.get(key) {
            None | Some(Value::Null) => Ok(None),
            Some(Value::String(text)) if !text.contains('\0') => {
                Ok(Some(text.as_str()).filter(|text| !text.is_empty()))
            }
            Some(_) => Err(Error::new(format_args!("`{key}` of {} is not text", self.tool_name))),
        }
    }

    pub fn required(&self, key: &str) -> Result<&str> {
        self.optional(key)?.ok_or_else(|| Error::new(format_args!("the call of {} has no `{key}`", self.tool_name)))
    }
}

impl Permission {
    pub fn into_json(self, mut input: Map<String, Value>) -> Value {
        let (decision, reason, replaced) = match self {
            Self::Allow(reason, replaced) => ("allow", format!("jail allows this: {reason}"), replaced),
            Self::Ask(reason) => ("ask", format!("jail asks: {reason}"), Vec::new()),
            Self::Deny(reason) => ("deny", format!("jail refuses this: {reason}"), Vec::new()),
            Self::Abstain => return json!({}),
        };
        let mut output = json!({ "hookEventName": "PreToolUse", "permissionDecision": decision, "permissionDecisionReason": reason });
        if !replaced.is_empty() {
            input.extend(replaced.into_iter().map(|(key, value)| (key.to_owned(), value.into())));
            output["updatedInput"] = input.into();
        }
        json!({ "hookSpecificOutput": output })
    }
}
