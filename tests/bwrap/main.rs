//! `jail bwrap`: the same as bubblewrap, but for what it refuses and what it adds.

#[path = "../support/mod.rs"]
mod support;

mod denies;
mod differential;
mod lifetime;
mod limits;
mod refusals;

use support::{Finished, Machine};

/// bubblewrap itself, and `jail` in its place.
const BOTH: [&str; 2] = ["bwrap", "jail bwrap"];

/// Sets `$SYSTEM` to the flags that give a sandbox the host's programs, and `$TOP` to the host's directory.
const PRELUDE: &str = r#"
TOP=${HOME%/home}
for dir in /usr /bin /sbin /lib /lib64; do SYSTEM="$SYSTEM --ro-bind-try $dir $dir"; done
"#;

/// A script for the host in which `$B` is `program`, and `$S` is that with the system's programs.
fn script(program: &str, text: &str) -> String {
    format!("{PRELUDE}B='{program}'; S=\"$B $SYSTEM\"\n{text}")
}

fn with(host: &Machine, program: &str, text: &str) -> Finished {
    host.command("bash").args(["-c", &script(program, text)]).output().unwrap().into()
}

fn ours(host: &Machine, text: &str) -> Finished {
    with(host, "jail bwrap", text)
}
