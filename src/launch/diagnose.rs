//! Puts a failed step in words, with what the policy knows of a program that the jail lacks.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::error::{Error, ErrorKind, quoted};
use crate::policy::Policy;
use crate::rules::{Operation, Rules};
use crate::sandbox::protocol::StepError;
use crate::sandbox::spec::{CommandSpec, Spec, candidates};
use crate::sandbox::supervisor::diagnose;

pub(super) fn explain(failure: StepError, spec: &Spec, command: Option<&CommandSpec>, policy: &Policy) -> Error {
    let error = diagnose::step(failure, spec, command);
    match (error.kind(), command, policy.rules()) {
        (ErrorKind::NotFound, Some(command), Ok(rules)) => {
            why_not_found(command, spec, policy, &rules).unwrap_or(error)
        }
        _ => error,
    }
}

fn why_not_found(command: &CommandSpec, spec: &Spec, policy: &Policy, rules: &Rules) -> Option<Error> {
    let error =
        |why: &dyn std::fmt::Display| Error::new(format_args!("cannot run `{}`: {why}", command.program.display()));
    let (directory, variables) =
        (Path::new(command.directories.first()?), [&command.variables[..], &spec.environment].concat());
    let mut paths = candidates(&command.program, &variables).into_iter().map(|path| directory.join(path));
    let program: PathBuf = paths.find(|path| path.is_file())?.components().collect();
    // It is on the host, so either it or its interpreter is not in the jail.
    let needed = [program.clone()]
        .into_iter()
        .chain(interpreter(&program).filter(|_| rules.decide(Operation::Read, &program).allowed));
    let hidden = needed
        .map(|path| rules.decide(Operation::Read, &path))
        .find(|decision| !decision.allowed && decision.path.exists());
    let error = match hidden {
        None => error(&format_args!("{} needs an interpreter or a loader that is not in the jail", program.display())),
        Some(decision) => {
            let place = if decision.path.starts_with(&policy.account().home) {
                "is in the hidden home"
            } else {
                "is not in the jail"
            };
            error(&format_args!("{} {place}", decision.path.display())).with_fix(how_to_show(&decision.path, policy))
        }
    };
    Some(error.with_kind(ErrorKind::NotFound))
}

/// The program on a script's `#!` line.
fn interpreter(script: &Path) -> Option<PathBuf> {
    let mut head = [0; 256];
    let flags = rustix::fs::OFlags::NONBLOCK | rustix::fs::OFlags::CLOEXEC;
    let length = rustix::io::read(rustix::fs::open(script, flags, 0.into()).ok()?, &mut head).ok()?;
    let word = head.get(..length)?.strip_prefix(b"#!")?.trim_ascii_start().split(u8::is_ascii_whitespace).next()?;
    Some(PathBuf::from(OsStr::from_bytes(word))).filter(|path| path.is_absolute())
}

fn how_to_show(program: &Path, policy: &Policy) -> String {
    let add_ons = [(".cargo", "rust"), (".rustup", "rust"), (".nvm", "node"), (".pyenv", "python"), ("uv", "python")];
    let add_on = add_ons.iter().find(|(dir, _)| program.iter().any(|name| name == *dir));
    let profile = add_on.map(|(_, profile)| format!("`--profile {profile}`, or ")).unwrap_or_default();
    // Its directory, unless that is the whole home. A link needs its target as well.
    let grant = |path: &Path| {
        let dir = path.parent().filter(|dir| !policy.account().home.starts_with(dir)).unwrap_or(path);
        format!("--read {}", quoted(policy.abbreviate(dir).display()))
    };
    let mut grants: Vec<String> =
        [program.to_owned()].into_iter().chain(program.canonicalize()).map(|path| grant(&path)).collect();
    grants.dedup();
    format!("add {profile}`{}`", grants.join(" "))
}
