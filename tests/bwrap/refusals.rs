//! The name `bwrap`, the help, and the words of errors.

use crate::support::{Machine, Run};
use crate::{ours, with};

fn flags_in(help: &str) -> Vec<&str> {
    help.lines().filter_map(|line| line.split_whitespace().next()).filter(|word| word.starts_with("--")).collect()
}

#[test]
fn each_flag_of_bubblewrap_is_in_the_help_or_refused_by_name_and_in_the_manual() {
    let host = Machine::new();
    let (theirs, help) = (with(&host, "bwrap", "$B --help"), ours(&host, "$B --help"));
    let (taken, manual) = (flags_in(help.stdout()), include_str!("../../docs/bwrap.md"));
    assert!(flags_in(theirs.stdout()).contains(&"--userns"));
    for flag in flags_in(theirs.stdout()) {
        assert!(manual.contains(&format!("`{flag}`")), "{flag} is not in the manual");
        if !taken.contains(&flag) {
            ours(&host, &format!("$S {flag} 0 true")).ends(1, &[&format!("does not implement {flag}\n")]);
        }
    }
    for flag in taken {
        assert!(!ours(&host, &format!("$B {flag}")).err.contains("Unknown option"), "{flag}");
    }
}

#[test]
fn called_as_bwrap_it_is_that() {
    let host = Machine::new();
    host.link("bin/bwrap", "bin/jail");
    assert!(host.command("bwrap").arg("--version").ran().stdout().contains("(jail "));
    assert_eq!(with(&host, "bwrap", "$S echo run").stdout(), "run");
    assert_eq!(with(&host, "jail", "$S echo run").stdout(), "run");
}

#[test]
fn an_error_names_its_cause() {
    let host = Machine::new();
    for (flags, cause) in [
        ("--bind none /a true", "cannot find the source none: No such file"),
        ("--dir /usr/new true", "cannot make /usr/new: Read-only"),
        ("--symlink usr /l --tmpfs /l true", "must not be a symbolic link"),
        ("--file 9 /f true", "descriptor 9 for --file"),
        ("--perms 8 --dir /a true", "--perms takes an octal mode"),
        ("--setenv A", "--setenv NAME VALUE"),
        ("--lock-file /none true", "cannot lock /none"),
        ("--chdir /none true", "cannot change to /none"),
        ("none", "execvp none: No such file"),
    ] {
        ours(&host, &format!("$S {flags}")).ends(1, &["bwrap: ", cause]);
    }
}

#[test]
fn a_proc_that_the_kernel_refuses_is_reported_in_the_words_that_codex_knows() {
    let covered = "bwrap --dev-bind / / --tmpfs /proc/sys $S --unshare-pid";
    let host = Machine::ordinary();
    ours(&host, &format!("{covered} true")).stdout();
    ours(&host, &format!("{covered} --proc /proc true")).ends(1, &["Can't mount proc on /newroot/proc: Operation not"]);
}

#[test]
fn it_runs_in_a_nesting_jail() {
    crate::support::as_each_user(|host| {
        host.file("nest.toml", "nesting = true");
        let inner = "jail bwrap --unshare-all --ro-bind / / --proc /proc --dev /dev --tmpfs /tmp sh -c 'echo $$'";
        assert_eq!(host.jail(&["--profile", &host.at("nest.toml")]).sh(inner).stdout(), "2");
    });
}
