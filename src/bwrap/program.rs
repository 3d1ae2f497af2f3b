//! The command, for each directory that it may start in. Only the sandbox knows which it has.

use std::ffi::{OsStr, OsString};

use super::options::Launch;
use crate::error::Result;
use crate::plan::Program;

/// Where the C library looks when there is no `PATH`.
const USUAL_PATH: &str = "/bin:/usr/bin";

/// In the order in which to try their directories. They differ in `PWD`.
pub(super) fn alternatives(mut launch: Launch) -> Result<Vec<Program>> {
    let current = std::env::current_dir().ok().map(OsString::from);
    let directories: Vec<OsString> = match launch.directory.take() {
        Some(named) => vec![named],
        None => current.into_iter().chain(launch.variable("HOME").map(OsStr::to_owned)).chain(["/".into()]).collect(),
    };
    let name = launch.words.first().cloned().unwrap_or_default();
    launch.words.iter_mut().zip(launch.name.take()).for_each(|(first, called)| *first = called);
    let program = |directory: OsString| {
        launch.set("PWD".into(), directory.clone());
        let search = launch.variable("PATH").unwrap_or(USUAL_PATH.as_ref());
        let variables = launch.variables.iter().map(|(name, value)| (&**name, &**value));
        Program::of(&name, search, &launch.words, variables, directory.as_ref())
    };
    directories.into_iter().map(program).collect()
}
