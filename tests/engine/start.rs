//! What keeps an engine from starting, and what its jail holds.

use crate::support::*;

/// An engine that runs `script`, and so fails its self-test with the last line that it prints.
fn pretend(host: &Machine, engine: &str, script: &str, flags: &[&str]) -> Finished {
    host.file(format!("bin/{engine}"), format!("#!/bin/sh\n{script}\n")).mode(&format!("bin/{engine}"), 0o755);
    host.cli(&["engine", engine]).args(flags).ran()
}

#[test]
fn an_engine_that_does_not_take_the_wiring_does_not_start() {
    as_each_user(|host| {
        for engine in ["claude", "codex"] {
            let script =
                "case $* in *the-task*) touch started; esac; echo $(jail engine-side run printenv JAIL_ENGINE)";
            pretend(host, engine, script, &["--", "the-task"]).ends(125, &["self-test", &format!("said: {engine}")]);
            assert!(!host.has("work/started"));
        }
    });
}

#[test]
fn commands_follow_links_in_the_workspace_and_the_engine_does_not() {
    as_each_user(|host| {
        host.file("work/file", "text").link("work/link", "work/file");
        pretend(host, "codex", "jail engine-side run cat link; exit 1", &[]).ends(125, &["said: text"]);
        pretend(host, "codex", "cat link", &[]).ends(125, &["Too many levels of symbolic links"]);
    });
}

#[test]
fn the_engines_profile_opens_its_own_login_and_no_setting() {
    as_each_user(|host| {
        host.file("home/.claude/.credentials.json", "login").file("home/.claude/settings.json", "{}");
        host.file("home/.codex/auth.json", "decoy");
        let claude = || host.jail(&["--profile", "claude"]).env("ANTHROPIC_API_KEY", "decoy");
        claude().sh("cd ~/.claude && echo fresh$ANTHROPIC_API_KEY > new && mv new .credentials.json").stdout();
        assert_eq!(host.read("home/.claude/.credentials.json"), "fresh\n");
        claude().sh("echo > ~/.claude/settings.json").fails(EROFS);
        claude().sh("cat ~/.codex/auth.json").fails(ENOENT);
        assert_eq!(host.jail(&["--profile", "codex"]).sh("cat ~/.codex/auth.json").stdout(), "decoy");
    });
}

#[test]
fn the_engine_leaves_no_setting_in_its_login_directory() {
    as_each_user(|host| {
        host.file("home/.claude/.credentials.json", "login").file("dotfiles/settings.json", "{}").dir("dotfiles/own");
        host.link("home/.claude/settings.json", "dotfiles/settings.json").link("home/.claude/own", "dotfiles/own");
        // It is asked for its version with its real login directory.
        let script = r#"[ "$1" = --version ] && cd "$CLAUDE_SECURESTORAGE_CONFIG_DIR" || exit
            echo fresh > new; mv new .credentials.json
            rm settings.json own; echo planted > settings.json; mkdir -p hooks; touch hooks/planted
            echo planted > CLAUDE.md"#;
        pretend(host, "claude", script, &[]).ends(125, &["self-test"]);
        assert_eq!(host.read("home/.claude/.credentials.json"), "fresh\n");
        assert_eq!(host.read("home/.claude/settings.json"), "{}");
        assert_eq!(host.read("home/.claude/CLAUDE.md"), "");
        assert!(host.has("home/.claude/own") && !host.has("home/.claude/hooks/planted"));
    });
}

#[test]
fn what_would_undo_the_jail_is_refused_by_name() {
    let host = Machine::new();
    for (engine, flags, complaint) in [
        ("claude", &["--", "--bare"][..], "`--bare`"),
        ("claude", &["--", "--settings={}"], "`--settings`"),
        ("claude", &["--", "--setting-sources", "project"], "`--setting-sources`"),
        ("claude", &["--", "--setting-sources", ""], "self-test"),
        ("codex", &["--", "exec", "--ignore-user-config"], "`--ignore-user-config`"),
        ("codex", &["--profile", "claude"], "`logins`"),
        ("codex", &["--publish", "8000"], "published ports"),
    ] {
        pretend(&host, engine, "", flags).ends(125, &[complaint]);
    }
    host.file("home/.claude.json", r#"{"oauthAccount":{"refreshToken":"decoy"}}"#);
    assert!(!pretend(&host, "claude", "", &[]).ends(125, &["refresh token"]).err.contains("decoy"));
}

#[test]
fn an_engine_that_a_command_could_have_planted_is_not_run() {
    let host = Machine::new();
    host.file("work/bin/claude", "#!/bin/sh\ntouch started").mode("work/bin/claude", 0o755);
    host.cli(&["engine", "claude"]).env("PATH", host.at("work/bin")).ran().ends(125, &["cannot find `claude`"]);
    assert!(!host.has("work/started"));
}
