//! The closed vocabulary, and files as people save them.

use crate::support::*;

fn check(host: &Machine, name: &str, text: impl AsRef<[u8]>) -> Finished {
    host.file(name, text).cli(&["check", "--json", "--profile", &host.at(name)]).ran()
}

#[test]
fn a_mistake_is_named_with_file_line_key_and_the_nearest_word() {
    let host = Machine::new();
    for (name, text, words) in [
        ("p.toml", "[files]\nread = []\ndenny = []", &["p.toml:3", "`files.denny`", "did you mean `deny`"][..]),
        ("p.json", "{\"files\": {\n\"denny\": []}}", &["p.json:2", "`files.denny`", "did you mean `deny`"]),
        ("p.toml", "\n[limit]", &["p.toml:2", "`limit`", "did you mean `limits`"]),
        ("p.toml", "[files]\nmode = 'brood'", &["p.toml:2", "`files.mode`", "did you mean `broad`"]),
        ("p.toml", "[files]\nread = [\n{ pth = 'x' }]", &["p.toml:3", "`files.read[0].pth`", "did you mean `path`"]),
        ("p.toml", "[files]\nread = '/opt'", &["p.toml:2", "`files.read`", "expected a list"]),
        ("p.json", "{\n\"files\": []}", &["p.json:2", "`files`", "expected a table"]),
        ("p.json", "[]", &["p.json:1", "expected a table"]),
        ("p.toml", "[files]\ndeny = []\ndeny = []", &["p.toml:3", "duplicate key", "deny"]),
        ("p.json", "{\"files\": {\"deny\": [],\n\"deny\": []}}", &["p.json:2", "duplicate key `files.deny`"]),
        ("p.json", "{\"env\": {\"set\": {\"A\": \"1\",\n\"A\": \"2\"}}}", &["p.json:2", "duplicate key `env.set.A`"]),
        ("p.toml", "\nextends = ['pyton']", &["p.toml:2", "`extends[0]`", "did you mean `python`"]),
        (
            "p.toml",
            "[files]\nread = [\n'/usr',\n':minimul']",
            &["p.toml:4", "`files.read[1]`", "did you mean `:minimal`"],
        ),
        (
            "p.json",
            "{\"files\": {\"read\": [\n{\"knowledgeRootId\": \"x\"}]}}",
            &["p.json:2", "unknown knowledge root `x`"],
        ),
        ("p.toml", "[files]\nread = [{}]", &["p.toml:2", "either `path` or"]),
        ("p.toml", "[files]\nread = ['/no/such']", &["p.toml:2", "does not exist", "optional = true"]),
        ("p.toml", "[files]\ndeny = ['$HOME/x']", &["p.toml:2", "not expanded"]),
        ("p.toml", "[files]\ndeny = ['x ']", &["p.toml:2", "a space"]),
        ("p.toml", "[files]\ndeny = ['*[']", &["p.toml:2", "not a valid glob"]),
        ("p.toml", "[limits]\nmemory = '1 lot'", &["p.toml:2", "`limits.memory`", "512MiB"]),
        ("p.json", "{} {}", &["p.json:1", "trailing"]),
        ("p.yaml", "files:", &["p.yaml", ".toml or .json"]),
    ] {
        assert_eq!(check(&host, name, text).ends(1, words).json()["valid"], false);
        host.jail(&["--profile", &host.at(name)]).sh("touch ran").ends(125, words);
    }
    assert!(!host.has("work/ran"));
}

#[test]
fn the_same_content_has_the_same_revision_however_it_is_saved() {
    let host = Machine::new();
    host.file("home/我的 文件/a b", "text");
    let toml = "[files]\nread = [\"~/我的 文件\", \"/opt\"]\n[limits]\ntimeout = \"1m\"\n";
    let json = r#"{"limits": {"timeout": 60}, "files": {"read": [{"path": "/opt"}, {"path": "~/我的 文件/"}]}}"#;
    let revision = |name, text: &str| check(&host, name, text).ends(0, &[]).json()["revision"].clone();
    let clean = revision("p.toml", toml);
    for (name, text) in [("p.toml", toml), ("p.json", json)] {
        assert_eq!(revision(name, &format!("\u{feff}{}", text.replace('\n', "\r\n"))), clean);
        assert_eq!(
            host.jail(&["--profile", &host.at(name), "--report", "../report"]).sh("cat ~/*/a*").stdout(),
            "text"
        );
        assert_eq!(host.json("report")["revision"], clean);
    }
    assert_ne!(revision("p.toml", &toml.replace("1m", "2m")), clean);
    assert_ne!(revision("p.toml", &toml.replace("read", "write")), clean);
    check(&host, "p.toml", b"\xff\xfe[\0f\0").ends(1, &["not UTF-8", "save it as UTF-8"]);
}

#[test]
fn a_deny_that_only_looks_like_an_existing_name_is_refused() {
    let host = Machine::new();
    host.file("work/caf\u{e9} menu/secret", "decoy");
    for written in ["cafe\u{301} menu/secret", "caf\u{e9}\u{a0}menu"] {
        host.jail(&["--deny", written]).sh("true").ends(125, &["only looks the same", "caf\\u{e9} menu"]);
    }
    host.jail(&["--deny", "caf\u{e9} list"]).sh("true").stdout();
}

#[test]
fn input_past_a_limit_is_refused() {
    let host = Machine::new();
    check(&host, "big.toml", "# padding\n".repeat(500_000)).ends(1, &["4 MiB"]);
    host.link("endless.toml", "/dev/zero").cli(&["check", "--profile", "../endless.toml"]).ran().ends(1, &["4 MiB"]);
    let long = check(&host, "long.toml", format!("files.deny = ['{}']", "a/".repeat(2049)));
    assert!(long.ends(1, &["4,096"]).err.len() < 300);
    host.file("b.toml", "extends = ['./sub/../a.toml']").dir("sub");
    check(&host, "a.toml", "extends = ['b.toml']").ends(1, &["cycle", "a.toml", "b.toml"]);
}

#[test]
fn profiles_are_found_by_name_and_merge_in_order() {
    let host = Machine::new();
    host.file("home/.config/jail/profiles/base.toml", "env.set = { A = 'base', B = 'base', C = 'base' }");
    host.file(
        "home/.config/jail/profiles/team.json",
        r#"{"extends": ["base"], "env": {"set": {"B": "team", "C": "team"}}}"#,
    );
    assert_eq!(host.jail(&["--env", "C=flag", "--profile", "team"]).sh("echo $A $B $C").stdout(), "base team flag");
    // A name is never looked for in the workspace.
    host.file("work/mine.toml", "").jail(&["--profile", "mine"]).sh("true").ends(125, &["unknown profile"]);
}
