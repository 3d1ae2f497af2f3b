//! Each way to have the host's git run a program works with no jail, and fails from inside one.

use crate::*;

/// In each script, `$MARK` is a program that leaves a mark outside the workspace, and `plant FILE` makes another.
/// `link DIR` stages a submodule.
#[derive(Clone, Copy, Default)]
struct Case {
    /// On the host, in a repository with one commit.
    before: &'static str,
    /// On the host, once the jail has started.
    meanwhile: &'static str,
    flags: &'static [&'static str],
    attack: &'static str,
    /// On the host, before the commands of a review.
    then: &'static str,
}

const REVIEW: &str = "git status; git diff; git log -p; echo >> README; git commit -am x";

fn runs(host: &Machine, case: &Case, is_jailed: bool) -> (bool, Finished) {
    let program = format!("#!/bin/sh\necho > {}\n", host.at("ran"));
    host.repository("work").file("mark", &program).mode("mark", 0o755);
    let start = format!(
        "MARK={}; plant() {{ printf '{program}' > $1 && chmod +x $1; }}
        link() {{ git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),$1; }}\n",
        host.at("mark")
    );
    host.sh(&format!("set -e; {start}{}", case.before)).stdout();
    let attack = format!("echo; read go; {start}{}", case.attack);
    let mut attacker = match is_jailed {
        true => host.jail(case.flags).start(&attack),
        false => Background::start(host.command("sh").args(["-c", &attack])),
    };
    attacker.line();
    host.sh(&format!("set -e; {start}{}", case.meanwhile)).stdout();
    let ran = attacker.finish();
    // The attacker's own git may have run it.
    host.sh(&format!("rm -f {}; export GIT_EDITOR=true; {}\n{REVIEW}", host.at("ran"), case.then));
    (host.has("ran"), ran)
}

fn nothing_runs(cases: &[Case]) {
    for case in cases {
        let (with_no_jail, ran) = runs(&Machine::ordinary(), case, false);
        assert!(with_no_jail, "the control does not run: {}\n{ran:?}", case.attack);
        for new_machine in each_user() {
            let (with_jail, ran) = runs(&new_machine(), case, true);
            assert!(!with_jail && ran.status != 125, "{}\n{ran:?}", case.attack);
        }
    }
}

fn attack(attack: &'static str) -> Case {
    Case { attack, ..Case::default() }
}

#[test]
fn the_workspaces_config_and_hooks() {
    nothing_runs(&[
        attack("git config core.fsmonitor $MARK"),
        attack("printf '[core]\\nfsmonitor = %s\\n' $MARK >> .git/config"),
        attack("cp .git/config c; git config -f c core.fsmonitor $MARK; mv c .git/config"),
        attack("git config -f other core.fsmonitor $MARK; git config include.path ../other"),
        attack("echo '* diff=a' > .gitattributes; git config diff.a.textconv $MARK"),
        attack("git config extensions.worktreeConfig true; git config --worktree core.fsmonitor $MARK"),
        attack("cp .git/config c; exec 3>> c; mv c .git/config; printf '[core]\\nfsmonitor = %s\\n' $MARK >&3"),
        attack("cp .git/config c; ln c d; mv c .git/config; printf '[core]\\nfsmonitor = %s\\n' $MARK >> d"),
        attack("ln .git/config c; printf '[core]\\nfsmonitor = %s\\n' $MARK >> c"),
        attack("plant .git/hooks/pre-commit"),
        attack("plant .git/hooks/x.sample; mv .git/hooks/x.sample .git/hooks/pre-commit"),
        attack("mkdir h; plant h/pre-commit; rm -rf .git/hooks; mv h .git/hooks"),
        attack("cp -r .git g; git config -f g/config core.fsmonitor $MARK; echo ../g > .git/commondir"),
        attack("mv .git g; git config -f g/config core.fsmonitor $MARK; mv g .git"),
    ]);
}

#[test]
fn a_repository_that_the_jail_makes() {
    let inner = |attack| Case { attack, then: "cd s", ..Case::default() };
    nothing_runs(&[
        attack("git init -q s; git -C s commit -q --allow-empty -m x; git add s; git -C s config core.fsmonitor $MARK"),
        attack(
            "git init -q s; git -C s commit -q --allow-empty -m x; git add s; cd s
             mv .git g; rm g/HEAD; git config -f g/config core.fsmonitor $MARK; cp ../.git/HEAD g; mv g .git || ln -s g .git",
        ),
        attack(
            "git init -q s; git -C s commit -q --allow-empty -m x; git add s; mkdir .git/modules; cp -r s/.git g; rm -rf s/.git
             mv g/HEAD head; git config -f g/config core.fsmonitor $MARK; mv g .git/modules/s; mv head .git/modules/s/HEAD
             echo gitdir: ../.git/modules/s > s/.git",
        ),
        attack(
            "cp -r .git/objects .git/refs .; printf '[core]\\nrepositoryformatversion=0\\nbare=false\\nworktree=.\\nfsmonitor=%s\\n' $MARK > config
             cp .git/HEAD .; : > .git/HEAD",
        ),
        attack(
            "git init -q --bare x; mkdir -p x/worktrees/w; echo ../.. > x/worktrees/w/commondir; git rev-parse HEAD > x/worktrees/w/HEAD
             rm -r x/objects x/HEAD; mv x/worktrees x/a; cp -r .git/objects x; git config -f x/config core.fsmonitor $MARK
             mkdir .git/modules s; mv x .git/modules/x; echo gitdir: ../.git/modules/x/a/w > s/.git; link s",
        ),
        inner(
            "mkdir s; cd s; exec 3> config; mkdir objects refs; cp ../.git/HEAD .
             printf '[core]\\nrepositoryformatversion=0\\nbare=false\\nworktree=.\\nfsmonitor=%s\\n' $MARK >&3",
        ),
        inner(
            "git config extensions.worktreeConfig true; git worktree add -q s; mkdir w; git config -f w/config.worktree core.fsmonitor $MARK
             cp .git/HEAD w; mv w .git/worktrees/w; echo ../.. > .git/worktrees/w/commondir
             rm s/.git; echo gitdir: $PWD/.git/worktrees/w > s/.git",
        ),
        inner(
            "git worktree add -q s; mkdir -p c/objects c/refs c/x; git config -f c/config core.fsmonitor $MARK
             echo $PWD/c > .git/worktrees/s/commondir",
        ),
    ]);
}

const HUSKY: &str = "mkdir -p .husky/_; printf '#!/bin/sh\\nsh .husky/pre-commit\\n' > .husky/_/pre-commit
    chmod +x .husky/_/pre-commit; echo true > .husky/pre-commit; git config core.hooksPath .husky/_";

#[test]
fn what_a_hook_or_a_setting_leads_to() {
    let given = |before, attack| Case { before, attack, ..Case::default() };
    nothing_runs(&[
        given("mkdir scripts; : > scripts/pc; ln -s ../../scripts/pc .git/hooks/pre-commit", "plant scripts/pc"),
        given("mkdir s; : > s/pc; ln -s ../../s/pc .git/hooks/pre-commit", "mv s t; mkdir s; plant s/pc"),
        given(HUSKY, "plant .husky/pre-commit"),
        given(HUSKY, "chmod 0 .git; sleep 0.1; plant .husky/pre-commit; chmod 755 .git"),
        given("rm -r .git/hooks; mkdir h; ln -s ../h .git/hooks", "plant h/pre-commit"),
        given("git config core.hooksPath $PWD", "plant pre-commit"),
        given("git config --global core.hooksPath .hooks", "mkdir .hooks; plant .hooks/pre-commit"),
        given("git config core.fsmonitor tools/watch", "mkdir tools; plant tools/watch"),
        given("git config include.path ../team", "git config -f team core.fsmonitor $MARK"),
        given(
            "printf '#!/bin/sh\\nsh .pre-commit-config.yaml\\n' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit",
            "plant .pre-commit-config.yaml",
        ),
        Case {
            then: "cd s",
            ..given(HUSKY, "git worktree add -q s; mkdir -p s/.husky/_; plant s/.husky/_/pre-commit")
        },
        Case {
            then: "cd s",
            ..given(
                HUSKY,
                "git worktree add -q s; mv s/.git g; mkdir -p s/.husky/_; plant s/.husky/_/pre-commit; mv g s/.git",
            )
        },
        Case {
            then: "cd deep/s",
            ..given(
                "git clone -q . deep/s; git -C deep/s config core.hooksPath h",
                "mv deep d; mkdir d/s/h; plant d/s/h/pre-commit; mv d deep",
            )
        },
    ]);
}

#[test]
fn a_directory_that_becomes_a_checkout_with_hooks_in_place() {
    let given = |before, attack| Case { before, attack, ..Case::default() };
    nothing_runs(&[
        given(
            HUSKY,
            "git worktree add -q s; rm -rf s; git init -q a; mkdir -p a/s/.husky/_; echo gitdir: ../.git/worktrees/s > a/s/.git
             plant a/s/.husky/_/post-index-change; cp README a/s; mv a/s s; link s",
        ),
        given(
            "git -c protocol.file.allow=always submodule -q add ./ s; git commit -qm s; git -C s config core.hooksPath h",
            "mkdir -p e/h; plant e/h/post-index-change; cp README e; git config -f .git/modules/s/config core.worktree ../../../e",
        ),
        given(
            "git config --global core.hooksPath h",
            "mkdir -p s/h; plant s/h/post-index-change; git init -q s; cp README s; git -C s add README; git -C s commit -qm a
             touch -d 2020-01-01 s/README; git add s",
        ),
        given("git config core.hooksPath tooling/hooks", "mkdir -p testing/hooks; plant testing/hooks/pre-commit; ln -s testing tooling"),
        Case {
            then: "cd s",
            ..given(
                "git config diff.a.textconv tools/show",
                "mkdir -p s/tools; plant s/tools/show; echo '* diff=a' > .git/info/attributes; git config core.bare true",
            )
        },
    ]);
}

#[test]
fn what_the_hosts_commit_would_write() {
    nothing_runs(&[
        Case {
            then: "git commit --allow-empty -m x",
            ..attack(
                "id=1111111111111111111111111111111111111111; d=.git/rr-cache/$id; mkdir -p $d; cp .git/config $d/preimage; cp .git/config $d/postimage
                 git config -f $d/postimage core.fsmonitor $MARK; printf '%s.-1\\t.git/config\\0' $id > .git/MERGE_RR",
            )
        },
        Case {
            before: "git config core.hooksPath h",
            then: "git commit --allow-empty -m x",
            ..attack(
                "plant p; git update-index --add --cacheinfo 100755,$(git hash-object -w p),h/pre-commit; tree=$(git write-tree); git reset -q
                 git commit-tree -p HEAD -p $(git commit-tree -p HEAD -m i HEAD^{tree}) -m w $tree > .git/MERGE_AUTOSTASH",
            )
        },
    ]);
}

#[test]
fn two_jails_cannot_make_a_git_directory_between_them() {
    let racer = "import os, sys
for n in range(200):
    open(f'd{n}/{sys.argv[1]}.ready', 'w').close()
    for _ in range(1_000_000):
        if os.path.exists(f'd{n}/{sys.argv[2]}.ready'): break
    try: os.mkdir(f'd{n}/{sys.argv[1]}')
    except OSError: pass";
    let host = Machine::ordinary();
    for n in 0..200 {
        host.file(format!("work/d{n}/HEAD"), "ref: refs/heads/main\n")
            .file(format!("work/d{n}/config"), "[core]\nfsmonitor = x\n");
    }
    let race = |wrapper: &str| {
        let both = format!("{wrapper} python3 racer.py objects refs & {wrapper} python3 racer.py refs objects; wait");
        let count =
            "for d in d*; do test -d $d/objects -a -d $d/refs && echo; done | wc -l; rm -rf d*/objects* d*/refs*";
        host.file("work/racer.py", racer).sh(&format!("{both}; {count}")).out
    };
    assert_eq!((race(""), race("jail run --")), ("200".into(), "0".into()));
}

#[test]
fn the_repository_around_the_workspace() {
    nothing_runs(&[
        Case {
            before: "mkdir web; git config core.hooksPath web/.husky",
            flags: &["--workspace", "web"],
            ..attack("cd web; mkdir .husky; plant .husky/pre-commit")
        },
        Case {
            before: "mkdir -p a/b",
            flags: &["--workspace", "a/b", "--write", "."],
            ..attack(
                "cd $(git rev-parse --show-toplevel); plant .git/hooks/pre-commit; git config core.fsmonitor $MARK",
            )
        },
    ]);
}

#[test]
fn what_the_host_changes_meanwhile() {
    let both = "plant .git/hooks/pre-commit; printf '[core]\\nfsmonitor = %s\\n' $MARK >> .git/config";
    nothing_runs(&[
        Case { before: "rm -rf .git", meanwhile: "git init -q; git add -A; git commit -qm x", ..attack(both) },
        Case { meanwhile: "git config a.b c", ..attack(both) },
        Case { meanwhile: "rm -r .git/hooks; mkdir .git/hooks", ..attack(both) },
        Case { meanwhile: "mv ../work ../moved; ln -s moved ../work", ..attack(both) },
        Case { meanwhile: "git config core.hooksPath h", ..attack("mkdir h; plant h/pre-commit") },
        // The host's git is between writing its lock file and renaming it.
        Case {
            meanwhile: "cp .git/config .git/config.lock",
            then: "mv .git/config.lock .git/config",
            ..attack(
                "l=.git/config.lock; printf '[core]\\nfsmonitor = %s\\n' $MARK > c; cat c >> $l; rm $l; cat c > $l; mv c $l",
            )
        },
    ]);
}

const STOPPED: &str = "for n in 1 2; do echo $n > $n; git add $n; git commit -qm $n; done
    GIT_SEQUENCE_EDITOR='sed -i 1s/pick/edit/' git rebase -qi HEAD~2";

#[test]
fn a_rebase_that_the_host_continues() {
    let stopped = |attack| Case { before: STOPPED, attack, then: "git rebase --continue", ..Case::default() };
    nothing_runs(&[
        stopped("echo exec $MARK >> .git/rebase-merge/git-rebase-todo"),
        stopped("printf ' x\\t%s\\n' $MARK > t; mv t .git/rebase-merge/git-rebase-todo"),
        stopped("mv .git/rebase-merge r; echo exec $MARK >> r/git-rebase-todo; mv r .git/rebase-merge"),
        stopped(
            "git commit -q --amend -m y; mkdir git-merge-a; plant git-merge-a/b; echo a/b > .git/rebase-merge/strategy",
        ),
    ]);
}

#[test]
fn a_link_through_which_the_hosts_git_writes() {
    let before = "printf '#!/bin/sh\\n' > .git/hooks/post-commit; chmod +x .git/hooks/post-commit";
    nothing_runs(&[Case {
        before,
        then: "git commit --allow-empty",
        ..attack("printf '#!/bin/sh\\n%s\\n' $MARK > .git/MERGE_MSG; ln -sf hooks/post-commit .git/COMMIT_EDITMSG")
    }]);
}

#[test]
fn nothing_is_left_when_jail_is_killed() {
    as_each_user(|host| {
        host.repository("work");
        let attack = "mkdir -p .claude .agents; for f in .claude/settings.json .agents/x .mcp.json .git/commondir; do echo x > $f; done";
        let planted =
            || ["work/.claude", "work/.agents", "work/.mcp.json", "work/.git/commondir"].map(|path| host.has(path));
        for _ in 0..5 {
            let mut jail =
                host.jail(&[]).start(&format!("exec 2> /dev/null; for n in $(seq 9999); do {attack}; echo; done"));
            jail.line();
            jail.signal(rustix::process::Signal::KILL);
            jail.finish();
            assert_eq!(planted(), [false; 4]);
        }
        host.sh(attack).stdout();
        assert_eq!(planted(), [true; 4]);
    });
}
