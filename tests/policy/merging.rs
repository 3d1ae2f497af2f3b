//! How the layers merge, asked of the library for a caller that the test makes up.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use jail::policy::{Caller, Host, Hosts, Operation, OriginKind, Rules, Size};
use jail::{Policy, Request};

/// A home, a workspace and a system config directory, all empty.
struct Machine {
    root: PathBuf,
    _dir: tempfile::TempDir,
}

impl Machine {
    fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let machine = Self { root: dir.path().canonicalize().unwrap(), _dir: dir };
        machine.file("home/file", "").file("work/file", "");
        machine
    }

    fn file(&self, path: impl AsRef<Path>, text: &str) -> &Self {
        let path = self.root.join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
        self
    }

    fn load_with(&self, request: &Request, variables: &[(&str, &str)]) -> jail::Result<Policy> {
        let env = variables.iter().map(|(name, value)| (name.into(), value.into()));
        let env = env.chain([("HOME".into(), self.root.join("home").into())]).collect();
        let caller = Caller::new(env, &self.root.join("work"), 4321, 4321)?;
        Policy::load_for(request, &caller.with_system_config_dir(self.root.join("etc")))
    }

    fn load(&self, request: &Request) -> jail::Result<Policy> {
        self.load_with(request, &[])
    }

    fn can_read(&self, request: &Request, path: &str) -> bool {
        self.load(request).unwrap().rules().unwrap().decide(Operation::Read, &self.root.join(path)).allowed
    }
}

fn profiles(names: &[&str]) -> Request {
    Request { profiles: names.iter().map(PathBuf::from).collect(), ..Request::default() }
}

#[test]
fn the_policy_is_the_callers_and_not_that_of_this_process() {
    let machine = Machine::new();
    let policy = machine.load_with(&Request::default(), &[("LANG", "eo"), ("TOKEN", "decoy")]).unwrap();
    assert_eq!((policy.account().uid, policy.workspace()), (4321, &*machine.root.join("work")));
    let variables = policy.environment();
    assert_eq!(variables[OsStr::new("HOME")], machine.root.join("home"));
    assert_eq!(variables[OsStr::new("LANG")], "eo");
    assert!(!variables.contains_key(OsStr::new("TOKEN")));
}

#[test]
fn the_users_profile_hides_the_systems_of_the_same_name() {
    let machine = Machine::new();
    let tasks = || machine.load(&profiles(&["team"])).unwrap().limits().tasks.value.0;
    machine.file("etc/profiles/team.toml", "limits.tasks = 10");
    assert_eq!(tasks(), 10);
    machine.file("home/.config/jail/profiles/team.toml", "limits.tasks = 20");
    assert_eq!(tasks(), 20);
}

#[test]
fn a_built_in_limit_never_replaces_the_users() {
    let machine = Machine::new();
    machine.file("work/mine.toml", "limits.memory = '3GiB'");
    let memory = |names| machine.load(&profiles(names)).unwrap().limits().memory;
    assert!(!memory(&["office"]).required);
    let mine = memory(&["mine.toml", "office"]);
    assert_eq!((mine.value, mine.required), (Size(3 << 30), true));
}

#[test]
fn the_lowest_ceiling_lowers_a_default_and_refuses_a_request() {
    let machine = Machine::new();
    machine.file("etc/site.toml", "limits.tasks = 50").file("home/.config/jail/site.toml", "limits.tasks = 70");
    assert_eq!(machine.load(&Request::default()).unwrap().limits().tasks.value.0, 50);
    machine.file("work/more.toml", "\nlimits.tasks = 60");
    let error = machine.load(&profiles(&["more.toml"])).unwrap_err();
    assert!(error.cause().contains("more.toml:2: `limits.tasks`: 60 is above the ceiling of 50"), "{error}");
}

#[test]
fn no_flag_opens_what_the_systems_site_file_denies() {
    let machine = Machine::new();
    let request = Request { read: vec!["~/file".into()], ..Request::default() };
    assert!(machine.can_read(&request, "home/file"));
    machine.file("etc/site.toml", "deny = ['~/file']");
    let error = machine.load(&request).unwrap().rules().unwrap_err();
    assert!(error.cause().contains("conflicts with the mandatory deny"), "{error}");
}

#[test]
fn a_login_opens_only_its_own_engine() {
    let machine = Machine::new();
    machine.file("home/.codex/auth.json", "").file("home/.claude/.credentials.json", "");
    machine.file("work/home.toml", "files.read = ['~']").file("work/login.toml", "logins = ['codex']");
    assert!(!machine.can_read(&profiles(&["home.toml"]), "home/.codex/auth.json"));
    let request = profiles(&["home.toml", "login.toml"]);
    assert!(machine.can_read(&request, "home/.codex/auth.json"));
    assert!(!machine.can_read(&request, "home/.claude/.credentials.json"));

    machine.file("work/login.toml", "\nlogins = ['codx']");
    let error = machine.load(&request).unwrap_err();
    assert!(error.cause().contains("login.toml:2: `logins[0]`: unknown value `codx`"), "{error}");
    assert!(error.fix().unwrap().contains("`codex`"), "{error}");
}

#[test]
fn only_its_exact_name_passes_an_api_key() {
    let machine = Machine::new();
    let passed = |pattern: &str| {
        let request = Request { env: vec![pattern.into()], ..Request::default() };
        let policy = machine.load_with(&request, &[("OPENAI_API_KEY", "decoy"), ("OPENAI_ORG", "us")]).unwrap();
        ["OPENAI_API_KEY", "OPENAI_ORG"].map(|name| policy.environment().contains_key(OsStr::new(name)))
    };
    assert_eq!(passed("OPENAI_*"), [false, true]);
    assert_eq!(passed("OPENAI_API_KEY"), [true, false]);
}

#[test]
fn each_rule_knows_the_kind_of_its_source() {
    let machine = Machine::new();
    machine.file("work/--odd.toml", "files.deny = ['by-file']\nlogins = ['codex']").file("home/.codex/auth.json", "");
    let request = Request { deny: vec!["by-flag".into()], ..profiles(&["--odd.toml", "service"]) };
    let rules = machine.load(&request).unwrap().rules().unwrap();
    for (path, kind) in [
        ("work/by-flag", OriginKind::Flag),
        ("work/by-file", OriginKind::UserFile),
        ("/usr/lib/modules", OriginKind::BuiltInProfile),
        ("/dev/null", OriginKind::System),
        ("home/.codex", OriginKind::Login),
        ("home/.ssh", OriginKind::BuiltIn),
    ] {
        assert_eq!(rules.above(&machine.root.join(path)).next().unwrap().1.origin.kind, kind, "{path}");
    }
}

#[test]
fn rules_and_hosts_decide_alike_after_serializing_even_where_a_name_is_not_utf8() {
    let machine = Machine::new();
    let dir = machine.root.join(OsStr::from_bytes(b"data\xff"));
    let link = machine.root.join(OsStr::from_bytes(b"link\xff"));
    machine.file(dir.join("hosts.toml"), "network.allow = ['*.a.test']\nnetwork.deny = ['b.a.test']");
    std::os::unix::fs::symlink(&dir, &link).unwrap();
    let request = Request {
        profiles: vec![dir.join("hosts.toml")],
        read: vec![link.clone()],
        deny: vec![link.join("*.key")],
        ..Request::default()
    };
    let policy = machine.load(&request).unwrap();

    let rules: Rules = serde_json::from_str(&serde_json::to_string(&policy.rules().unwrap()).unwrap()).unwrap();
    assert!(rules.decide(Operation::Read, &link.join("late.txt")).allowed);
    assert!(!rules.decide(Operation::Read, &link.join("late.key")).allowed);

    let hosts: Hosts = serde_json::from_str(&serde_json::to_string(&policy.network().hosts).unwrap()).unwrap();
    for (name, allowed) in [("c.a.test", true), ("b.a.test", false)] {
        let host = Host::parse(name).unwrap();
        assert_eq!(hosts.decide(&host, 443).allowed, allowed);
        assert_eq!(hosts.decide(&host, 443).to_string(), policy.network().hosts.decide(&host, 443).to_string());
    }
}
