//! A command that fails is told what was refused, and each fix works.

use serde_json::Value;

use crate::support::*;

const SOCKET: &str = "python3 -c 'import socket; socket.socket(socket.AF_UNIX)'";

fn hints(ran: &Finished) -> Vec<&str> {
    ran.err.lines().filter(|line| line.starts_with("jail: ")).collect()
}

/// Fails with one hint, which the audit log has too, and succeeds with each flag that the hint names.
#[track_caller]
fn is_fixed_by(host: &Machine, flags: &[&str], script: &str, fixes: &[&str]) {
    let ran = host.jail(flags).sh(script);
    let [hint] = hints(&ran)[..] else { panic!("{script}: {ran:?}") };
    let named: Vec<&str> =
        hint.rsplit_once("; add ").map_or("", |(_, rest)| rest).split('`').skip(1).step_by(2).collect();
    assert_eq!(named, fixes, "{hint}");
    host.file("log", "").jail(&[flags, &["--audit", &host.at("log")]].concat()).sh(script);
    assert!(host.read("log").lines().any(|line| serde_json::from_str::<Value>(line).unwrap()["fix"] == fixes[0]));
    for fix in fixes {
        let pasted = format!("jail run \"$@\" {fix} -- sh -c \"$0\"");
        assert_eq!(host.command("sh").args(["-c", &pasted, script]).args(flags).ran().ends(0, &[]).err, "");
    }
}

#[test]
fn each_fix_works() {
    as_each_user(|host| {
        host.file("work/.env", "A=1").file("work/my key.pem", "k").file("work/keys/a", "k").file("home/notes", "n");
        host.file("data/old", "d").dir("home/.config/tool");
        let (data, home) = (host.at("data"), host.at("home"));
        is_fixed_by(host, &[], SOCKET, &["--unix-sockets private"]);
        is_fixed_by(host, &["--deny", ".env"], "cat .env", &["--empty .env"]);
        is_fixed_by(host, &["--profile", "hardened"], "cat .env", &["--empty .env", "--except .env"]);
        is_fixed_by(host, &["--deny", "*.pem"], "cat my*", &["--except 'my key.pem'", "--empty 'my key.pem'"]);
        is_fixed_by(host, &["--deny", "*.pem"], "echo > new.pem", &["--except new.pem"]);
        is_fixed_by(host, &["--deny", "**/keys"], "cat keys/a", &["--except keys"]);
        is_fixed_by(host, &[], "cat ~/notes", &[&format!("--read {home}/notes")]);
        is_fixed_by(host, &[], "echo > ~/.config/tool/state", &[&format!("--write {home}/.config/tool")]);
        is_fixed_by(host, &["--read", &data], "echo > ../data/new", &[&format!("--write {data}")]);
        is_fixed_by(host, &["--read", &data], "rm ../data/old", &[&format!("--write {data}")]);
    });
}

#[test]
fn what_no_flag_opens_gets_its_rule_and_no_fix() {
    as_each_user(|host| {
        host.file("home/.ssh/id", "decoy").link("data/link", "home/.ssh/id").dir("home/.config/jail");
        for (script, rule) in [
            ("cat ~/.ssh/id", "(mandatory"),
            ("echo > /usr/new", "read /usr"),
            ("cat ../data/link", ""),
            ("echo > ~/.config/jail/site.toml", ""),
        ] {
            let ran = host.jail(&[]).sh(script);
            assert!(matches!(hints(&ran)[..], [hint] if hint.contains(rule) && !hint.contains("add `")), "{ran:?}");
        }
    });
}

#[test]
fn there_are_three_lines_at_most_and_none_after_a_success() {
    let host = Machine::new();
    host.file("work/a.key", "").file("work/b.key", "");
    let script = format!("exec 2>/dev/null; getent hosts a.test b.test c.test d.test; cat a.key b.key; {SOCKET}; exit");
    assert_eq!(host.jail(&["--deny", "*.key"]).sh(&format!("{script} 0")).ends(0, &[]).err, "");
    let ran = host.jail(&["--deny", "*.key"]).sh(&format!("{script} 1"));
    assert_eq!(ran.ends(1, &["a.test", "a.key", "Unix socket", "4 more"]).err.lines().count(), 3);
}

#[test]
fn a_failure_of_the_commands_own_gets_no_hint() {
    as_each_user(|host| {
        host.repository("work").file("home/.bashrc", "").file("home/.curlrc", "").file("data/module.py", "");
        let script = "exec 2>&1; id; ls -l / /tmp ~ nothing; git status; bash -c whoami; getent hosts localhost; \
                      PYTHONPATH=../data python3 -c 'import module, getpass; getpass.getuser()'; exit 3";
        for flags in [&[][..], &["--profile", "hardened"]] {
            assert_eq!(host.jail(&[flags, &["--read", "../data"]].concat()).sh(script).ends(3, &[]).err, "");
        }
    });
}

#[test]
fn the_hosts_of_an_index_get_one_line_with_the_add_on() {
    let host = Machine::new();
    host.file("home/.config/jail/site.toml", "indexes = { pip = ['index.test', 'files.test'] }");
    host.file("home/.npmrc", "registry=https://packages.test/");
    is_fixed_by(&host, &[], "getent ahosts index.test files.test", &["--profile python"]);
    host.jail(&[]).sh("getent ahosts packages.test").ends(2, &["add `--profile node`"]);
    is_fixed_by(&host, &[], "getent ahosts other.test", &["--allow-host other.test"]);
}

#[test]
fn git_in_a_subdirectory_names_the_top() {
    as_each_user(|host| {
        host.repository("work").dir("work/pkg/web");
        host.sh("cd pkg/web; jail run -- git status").ends(128, &["add `--workspace ../..`"]);
        assert!(host.sh("cd pkg/web; jail run --workspace ../.. -- git status").stdout().contains("On branch"));
        assert_eq!(host.sh("cd pkg/web; jail run -- false").ends(1, &[]).err, "");
    });
}

#[test]
fn what_is_written_beside_the_workspace_is_named() {
    as_each_user(|host| {
        host.repository("home/src/demo").repository("home/demo");
        let run = |dir: &str, rest: &str| host.sh(&format!("cd ~/{dir} && jail run {rest}"));
        let fix = format!("--write {}", host.at("home/src"));
        run("src/demo", "-- git worktree add -q ../w").ends(0, &["src/w is discarded", &fix]);
        run("demo", "-- sh -c 'echo x > ../out'").ends(0, &["home/out is discarded"]);
        assert_eq!(run("demo", "-- sh -c 'echo > ../gone; rm ../gone; echo > ~/.history; echo > /tmp/a'").err, "");
        assert_eq!(run("src/demo", &format!("{fix} -- sh -c 'echo x > ../out'")).ends(0, &[]).err, "");
        assert!(host.has("home/src/out") && !host.has("home/out"));
    });
}

#[test]
fn exec_gives_the_hints_of_each_command() {
    let host = Machine::new();
    let name = format!("hints-{}", std::process::id());
    host.file("home/notes", "").cli(&["start", "--name", &name, "--idle", "60"]).ran().stdout();
    let exec = |script: &str| host.cli(&["exec", &name, "--", "sh", "-c", script]).ran();
    let ran = [exec(SOCKET), exec("false"), exec(SOCKET), exec("cat ~/notes")];
    host.cli(&["kill", &name]).ran().stdout();
    assert_eq!(ran.each_ref().map(|ran| hints(ran).len()), [1, 0, 1, 1], "{ran:?}");
}

#[test]
fn an_interactive_shell_gets_a_hint_at_once() {
    let host = Machine::new();
    let mut terminal = Terminal::open(&host);
    terminal.keys("jail run --env 'PS1=inside>' -- bash --norc\n").see("\n").see("inside>");
    terminal.keys("getent hosts unlisted.test\n").see("--allow-host unlisted.test");
}

#[test]
#[ignore = "needs a cgroup"]
fn the_task_limit_is_named() {
    with_cgroups(|host| {
        let script = "for i in 1 2 3 4 5 6 7 8; do sleep 100 & done";
        host.jail(&["--tasks", "4"]).sh(script).fails("the task limit of 4 was reached; raise it with --tasks");
        assert_eq!(host.jail(&["--tasks", "20"]).sh(script).ends(0, &[]).err, "");
    });
}

#[test]
fn the_second_round_of_learn_gives_one_whole_profile() {
    as_each_user(|host| {
        host.file("data/first", "1").file("data/second", "2");
        host.file("work/task", format!("set -e; id; cat ../data/first; cat ../data/second; {SOCKET}"));
        host.sh("jail learn --env CI -- sh task > ../1.toml && jail learn --profile ../1.toml -- sh task > ../2.toml \
                 && jail learn --profile ../2.toml -- sh task > ../3.toml && rm ../1.toml ../2.toml")
            .stdout();
        let (first, second) = (host.at("data/first"), host.at("data/second"));
        let expected = toml::toml! {
            env.pass = ["CI"]
            files.read = [first, second]
            network.unixSockets = "private"
        };
        assert_eq!(host.read("3.toml").parse::<toml::Table>().unwrap(), expected);
        host.jail(&["--profile", "../3.toml"]).sh("sh task").stdout();
    });
}

#[test]
fn no_fix_opens_the_hosts_cache_or_is_a_glob_of_the_jails() {
    let host = Machine::new();
    host.dir("home/.cache/pip/wheels");
    let script = "mkdir ~/.cache/pip/wheels/a; mkdir '**'; echo > '**/.env'";
    let ran = host.jail(&["--profile", "python", "--profile", "hardened"]).sh(script);
    assert!(matches!(hints(&ran)[..], [hint] if hint.contains("deny **/.env*") && !hint.contains("add `")), "{ran:?}");
}
