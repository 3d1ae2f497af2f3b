//! Jails that stay: `jail start`, `exec` and `stop`.

#[path = "../support/mod.rs"]
mod support;

mod access;
mod commands;
mod guard;
mod library;
mod lifetime;
mod sharing;
mod spec;
mod streams;
mod terminal;

use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::Value;
use support::*;

/// Time limits to try in turn. A test moves on to the next if a busy machine spent one before the test was ready.
const TIME_LIMITS: [&str; 3] = ["1s", "5s", "25s"];

/// A jail's name that no other test has. Dropping it kills the jail of that name.
struct NamedJail<'a> {
    host: &'a Machine,
    name: String,
}

impl<'a> NamedJail<'a> {
    /// Starts nothing yet.
    fn new(host: &'a Machine) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let scratch = host.path("");
        let name = format!("{}-{:04}", scratch.file_name().unwrap().display(), COUNT.fetch_add(1, Ordering::Relaxed));
        Self { host, name }
    }

    fn try_start(&self, flags: &[&str]) -> Finished {
        self.host.cli(&["start", "--name", &self.name]).args(flags).ran()
    }

    /// `jail exec` with these flags.
    fn exec(&self, flags: &[&str]) -> JailCommand {
        let mut command = self.host.cli(&["exec", &self.name]);
        command.args(flags).arg("--");
        JailCommand(command)
    }

    fn sh(&self, script: &str) -> Finished {
        self.exec(&[]).sh(script)
    }

    /// A `cat` that is running, and ends with its input.
    #[track_caller]
    fn cat(&self) -> Background {
        let mut cat = Background::start(&mut self.exec(&[]).command(&["cat"]));
        assert_echoes(&mut cat);
        cat
    }

    /// `jail stop` or `jail kill`.
    fn end(&self, subcommand: &str) -> Finished {
        self.host.cli(&[subcommand, &self.name]).ran()
    }

    /// Its entry in `jail ps --json`.
    fn listing(&self) -> Option<Value> {
        let all = self.host.cli(&["ps", "--json"]).ran().json();
        all.as_array().unwrap().iter().find(|jail| jail["name"] == self.name).cloned()
    }

    /// Its entry, from a supervisor that answered in time.
    fn full_listing(&self) -> Value {
        let mut listing = Value::Null;
        eventually("the supervisor answers", || {
            listing = self.listing().expect("the jail is not listed");
            listing["responding"] == true
        });
        listing
    }

    fn supervisor(&self) -> u32 {
        self.full_listing()["pid"].as_u64().unwrap() as u32
    }

    /// Takes a pid of the jail's own namespace.
    fn has_process(&self, pid: &str) -> bool {
        self.sh(&format!("test -e /proc/{pid} && echo yes || echo no")).stdout() == "yes"
    }

    #[track_caller]
    fn assert_alive(&self) {
        assert_eq!(self.sh("echo alive").stdout(), "alive");
    }
}

impl Drop for NamedJail<'_> {
    fn drop(&mut self) {
        let _ = self.host.cli(&["kill", &self.name]).output();
    }
}

/// `jail start`, which must succeed in silence.
#[track_caller]
fn start<'a>(host: &'a Machine, flags: &[&str]) -> NamedJail<'a> {
    let jail = NamedJail::new(host);
    let ran = jail.try_start(flags);
    assert_eq!((ran.status, ran.out.as_str(), ran.err.as_str()), (0, "", ""));
    jail
}

#[track_caller]
fn assert_echoes(cat: &mut Background) {
    cat.say("ping");
    assert_eq!(cat.line(), "ping");
}
