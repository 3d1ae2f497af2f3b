//! Everyday git gives the same output, and leaves the same repository, in a jail as outside.

use crate::*;

/// The branch `settings` changes protected files twice.
const BEFORE: &str = "set -e; export GIT_AUTHOR_DATE='2019-01-01 00:00 +0000' GIT_COMMITTER_DATE='2019-01-01 00:00 +0000'
    git init -q -b main; echo .others > .git/info/exclude; mkdir .claude; echo text > README; echo 1 > .claude/settings.json
    git add -A; git commit -qm first; git switch -qc settings
    for n in 2 3; do echo $n | tee .claude/settings.json > .mcp.json; git add -A; git commit -qm $n; done; git switch -q main
    git clone -q --bare . .others/remote.git; git branch -qD settings; git remote add origin $PWD/.others/remote.git; git fetch -q
    git init -q -b main .others/library; git -C .others/library commit -q --allow-empty -m library";

fn transcript(host: &Machine, wrapper: &str) -> String {
    host.file("home/.gitconfig", "[user]\nname = Test\nemail = test@example.org\n").sh(BEFORE).stdout();
    host.file("script", include_str!("everyday.sh"));
    let ran = host.sh(&format!("{wrapper} sh -c \"$(cat ../script)\""));
    assert_eq!(ran.err, "");
    ran.stdout().replace(&host.at("work"), "WORK")
}

#[test]
fn sixty_commands_give_the_same_results() {
    let outside = transcript(&Machine::ordinary(), "");
    let failed = outside.lines().filter(|line| line.starts_with("status ") && *line != "status 0").count();
    assert_eq!(failed, 1, "only the conflict fails:\n{outside}");
    as_each_user(|host| {
        let inside = transcript(host, "jail run --");
        inside.split("\n$ ").zip(outside.split("\n$ ")).for_each(|(inside, outside)| assert_eq!(inside, outside));
        assert_eq!(inside, outside);
    });
}

#[test]
fn a_linked_worktree_saves_settings_and_packed_refs() {
    as_each_user(|host| {
        host.repository("main")
            .sh("cd ../main && git worktree add -q ../work && git branch old && git pack-refs --all")
            .stdout();
        let script = "git init -q --bare r.git && git remote add r r.git && git push -qu r work && git branch -qd old && git gc -q";
        assert_eq!(host.jail(&[]).sh(script).ends(0, &[]).err, "");
        assert_eq!(host.sh("git config branch.work.remote; git branch --list old; git fsck").stdout(), "r");
    });
}

#[test]
fn rerere_applies_the_resolutions_that_the_host_has_recorded() {
    let before = "git config rerere.enabled true; git switch -qc other; echo a > README; git commit -qam a; git switch -q main
        echo b > README; git commit -qam b; git merge other; echo resolved > README; git commit -qam merged; git reset -q --hard HEAD~1";
    as_each_user(|host| {
        host.repository("work").sh(before).stdout();
        let ran = host.jail(&[]).sh("git merge other > /dev/null 2>&1; git commit -qam merged && cat README");
        assert_eq!((ran.stdout(), ran.err.as_str()), ("resolved", ""));
    });
}
