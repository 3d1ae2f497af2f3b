//! A jail that other commands find by its name.

use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::Value;

use super::{Background, Finished, JailCommand, Machine, Run, eventually};

/// A jail's name that no other test has. Dropping it kills the jail of that name.
pub struct NamedJail<'a> {
    pub host: &'a Machine,
    pub name: String,
}

impl<'a> NamedJail<'a> {
    /// Starts nothing yet.
    pub fn new(host: &'a Machine) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let scratch = host.path("");
        let name = format!("{}-{:04}", scratch.file_name().unwrap().display(), COUNT.fetch_add(1, Ordering::Relaxed));
        Self { host, name }
    }

    pub fn try_start(&self, flags: &[&str]) -> Finished {
        self.host.cli(&["start", "--name", &self.name]).args(flags).ran()
    }

    /// `jail exec` with these flags.
    pub fn exec(&self, flags: &[&str]) -> JailCommand {
        let mut command = self.host.cli(&["exec", &self.name]);
        command.args(flags).arg("--");
        JailCommand(command)
    }

    pub fn sh(&self, script: &str) -> Finished {
        self.exec(&[]).sh(script)
    }

    /// A `cat` that is running, and ends with its input.
    #[track_caller]
    pub fn cat(&self) -> Background {
        let mut cat = Background::start(&mut self.exec(&[]).command(&["cat"]));
        assert_echoes(&mut cat);
        cat
    }

    /// `jail stop` or `jail kill`.
    pub fn end(&self, subcommand: &str) -> Finished {
        self.host.cli(&[subcommand, &self.name]).ran()
    }

    /// Its entry in `jail ps --json`.
    pub fn listing(&self) -> Option<Value> {
        let all = self.host.cli(&["ps", "--json"]).ran().json();
        all.as_array().unwrap().iter().find(|jail| jail["name"] == self.name).cloned()
    }

    /// Its entry, from a supervisor that answered in time.
    pub fn full_listing(&self) -> Value {
        let mut listing = Value::Null;
        eventually("the supervisor answers", || {
            listing = self.listing().expect("the jail is not listed");
            listing["responding"] == true
        });
        listing
    }

    pub fn supervisor(&self) -> u32 {
        self.full_listing()["pid"].as_u64().unwrap() as u32
    }

    /// `jail run` under this name.
    pub fn run(&self, flags: &[&str]) -> JailCommand {
        self.host.jail(&[&["--name", &self.name], flags].concat())
    }

    /// Its entries in `jail requests --json`.
    pub fn requests(&self) -> Vec<Value> {
        let all = self.host.cli(&["requests", "--json"]).ran().json();
        all.as_array().unwrap().iter().filter(|request| request["jail"] == self.name).cloned().collect()
    }

    /// Waits for a request, which must be the only one and for this.
    #[track_caller]
    pub fn request(&self, access: &str, subject: &str) -> Value {
        let mut requests = Vec::new();
        eventually(&format!("a request to {access} {subject}"), || {
            requests = self.requests();
            !requests.is_empty()
        });
        let asked = Vec::from_iter(requests.iter().map(|request| (&request["access"], &request["subject"])));
        assert_eq!(asked, [(&access.into(), &subject.into())]);
        requests.remove(0)
    }

    /// `jail approve` or `jail reject`, with any flags, for such a request.
    #[track_caller]
    pub fn answer(&self, words: &[&str], access: &str, subject: &str) -> Finished {
        self.host.cli(words).arg(self.request(access, subject)["id"].as_str().unwrap()).ran()
    }

    #[track_caller]
    pub fn approve(&self, access: &str, subject: &str) {
        self.answer(&["approve"], access, subject).stdout();
    }

    #[track_caller]
    pub fn reject(&self, access: &str, subject: &str) {
        self.answer(&["reject"], access, subject).stdout();
    }

    /// `jail grant` with these flags.
    pub fn grant(&self, flags: &[&str]) -> Finished {
        self.host.cli(&["grant", &self.name]).args(flags).ran()
    }

    /// Takes a pid of the jail's own namespace.
    pub fn has_process(&self, pid: &str) -> bool {
        self.sh(&format!("test -e /proc/{pid} && echo yes || echo no")).stdout() == "yes"
    }

    #[track_caller]
    pub fn assert_alive(&self) {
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
pub fn start<'a>(host: &'a Machine, flags: &[&str]) -> NamedJail<'a> {
    let jail = NamedJail::new(host);
    let ran = jail.try_start(flags);
    assert_eq!((ran.status, ran.out.as_str(), ran.err.as_str()), (0, "", ""));
    jail
}

#[track_caller]
pub fn assert_echoes(cat: &mut Background) {
    cat.say("ping");
    assert_eq!(cat.line(), "ping");
}
