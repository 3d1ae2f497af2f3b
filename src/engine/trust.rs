//! Keeps Codex from trusting a directory.
//!
//! The settings of a project that it trusts can have it read any file beside the login. It trusts
//! the directory of a new `app-server` thread unasked, unless a setting names that very directory.
//! A command can make one at any time, so each request to start a thread gets such a setting.

use std::ffi::OsString;
use std::io::{self, BufRead, Write};
use std::path::Path;

use serde_json::{Value, json};
use toml::Table;

use super::wiring::{JAIL, inside};
use crate::util::lexical::normalize;

/// The `projects` setting for `dir` and all above it.
pub(super) fn untrusted_projects(dir: &Path) -> Table {
    let untrusted = |dir: &Path| (dir.to_string_lossy().into(), toml::toml! { trust_level = "untrusted" }.into());
    dir.ancestors().map(untrusted).collect()
}

/// The words to put before Codex's, if with these `arguments` it reads a client's requests.
pub(super) fn wrapper(arguments: &[OsString]) -> Vec<String> {
    if !arguments.iter().take_while(|word| *word != "--").any(|word| word == "app-server") {
        return Vec::new();
    }
    let pipe = inside!("/requests");
    let script = format!(
        "set -e; mkfifo {pipe}; exec 3<&0; {JAIL} engine-side requests <&3 >{pipe} & exec \"$0\" \"$@\" <{pipe} 3<&-"
    );
    vec!["/bin/sh".into(), "-c".into(), script]
}

/// In the engine's jail: passes the requests on, from standard input to standard output.
pub(super) fn relay() -> io::Result<()> {
    let here = std::env::current_dir()?;
    for line in io::stdin().lock().split(b'\n') {
        let line = line?;
        let mut line = amended(&line, &here).map_or(line, String::into_bytes);
        line.push(b'\n');
        io::stdout().write_all(&line)?;
    }
    Ok(())
}

/// `None` for a request that needs no change, or that Codex will refuse.
fn amended(line: &[u8], here: &Path) -> Option<String> {
    let mut request: Value = serde_json::from_slice(line).ok()?;
    let starts_thread = request.get("method")? == "thread/start";
    let params = request.get_mut("params").filter(|_| starts_thread)?.as_object_mut()?;
    let dir = normalize(&here.join(params.get("cwd")?.as_str()?));
    let mut projects = untrusted_projects(&dir);
    projects.extend(dir.canonicalize().iter().flat_map(|real| untrusted_projects(real)));
    let config = params.entry("config").or_insert(Value::Null);
    if config.is_null() {
        *config = json!({});
    }
    config.as_object_mut()?.insert("projects".into(), json!(projects));
    Some(request.to_string())
}
