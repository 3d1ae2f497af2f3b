//! A protected file that git tracks follows a checkout, but only to content that the host has had.

use crate::*;

const FILE: &str = ".claude/settings.json";

/// `main` has version 1. `next` has version 2, a script and `.mcp.json`. `bare` has none of them.
fn repository(host: &Machine) {
    let script = "git branch bare; mkdir .claude; echo 1 > .claude/settings.json; git add -A; git commit -qm 1; git switch -qc next
        echo 2 | tee .claude/settings.json .claude/run > .mcp.json; chmod +x .claude/run; git add -A; git commit -qm 2; git switch -q main";
    host.repository("work").sh(script).stdout();
}

fn without_notices(host: &Machine, script: &str) -> String {
    let ran = host.jail(&[]).sh(script);
    assert_eq!((ran.status, ran.err.as_str()), (0, ""), "{script}");
    assert_eq!(host.sh("git status --short; git ls-files -v | grep -v ^H").out, "", "{script}");
    ran.out
}

#[test]
fn it_follows_a_switch_a_rebase_and_a_stash() {
    as_each_user(|host| {
        repository(host);
        assert_eq!(
            without_notices(host, "git switch -q next; test -x .claude/run && cat .claude/settings.json .mcp.json"),
            "2\n2"
        );
        assert_eq!(without_notices(host, "git switch -q bare; ls -A"), ".git\nREADME");
        let rebase = "git switch -q main; echo a > a; git add a; git commit -qm a; git switch -q next; git rebase -q main; cat .mcp.json";
        assert_eq!(without_notices(host, rebase), "2");
        host.file(format!("work/{FILE}"), "edited\n");
        assert_eq!(without_notices(host, "git stash -q; cat .claude/settings.json"), "2");
        assert_eq!(
            without_notices(host, "git stash pop -q; git commit -qam edited; cat .claude/settings.json"),
            "edited"
        );
    });
}

/// With other times there, the next step of a rebase or a revert would stop at "local changes".
#[test]
fn the_index_has_the_inode_and_times_of_the_installed_file() {
    as_each_user(|host| {
        repository(host);
        let script = "git switch -q next; git ls-files --debug .mcp.json | awk '/time:|ino:/ { print $NF }'
            stat -c '%.9Z %.9Y %i' .mcp.json | sed -E 's/[.]0*([0-9])/:\\1/g' | tr ' ' '\\n'";
        let printed = without_notices(host, script);
        let lines: Vec<&str> = printed.lines().collect();
        assert_eq!(lines[..3], lines[3..]);
    });
}

#[test]
fn it_is_there_as_soon_as_git_has_closed_it() {
    as_each_user(|host| {
        repository(host);
        let script = "for n in $(seq 20); do git reset -q --hard
            git diff main next | git apply --index || exit; done; git commit -qm applied; cat .mcp.json";
        assert_eq!(without_notices(host, script), "2");
    });
}

#[test]
fn in_any_form_of_repository() {
    let host = Machine::ordinary();
    for form in [
        "git config core.autocrlf true",
        "git gc -q; git update-index --index-version 4",
        "git tag -am a a next; git branch -qD next",
    ] {
        host.sh("rm -rf .git .claude .mcp.json").stdout();
        repository(&host);
        host.sh(form).stdout();
        assert_eq!(
            without_notices(&host, "git checkout -q $(git tag; git branch --list next); cat .mcp.json"),
            "2",
            "{form}"
        );
    }
    host.sh("rm -rf .git .claude .mcp.json; git init -q -b main --object-format=sha256").stdout();
    repository(&host);
    assert_eq!(without_notices(&host, "git switch -q next; cat .mcp.json"), "2");
}

#[test]
fn a_hooks_target_follows_too() {
    as_each_user(|host| {
        let script = "mkdir s; echo 1 > s/pc; git add s; git commit -qm 1; echo 2 > s/pc; git commit -qam 2; ln -s ../../s/pc .git/hooks/pre-push";
        host.repository("work").sh(script).stdout();
        assert_eq!(without_notices(host, "git checkout -q HEAD~1; cat s/pc"), "1");
    });
}

#[test]
fn husky_can_write_the_same_files_again() {
    as_each_user(|host| {
        host.repository("work").file("work/.husky/_/h", "same\n").file("work/.husky/_/husky.sh", "same\n");
        host.sh("git config core.hooksPath .husky/_").stdout();
        let again = "cd .husky/_; rm husky.sh && echo same | tee h > husky.sh";
        assert_eq!(host.jail(&[]).sh(again).ends(0, &[]).err, "");
        host.jail(&[]).sh(&again.replace("same", "other")).ends(0, &["refused to change .husky/_/h:"]);
        assert_eq!(host.sh("cat .husky/_/*").stdout(), "same\nsame");
    });
}

/// Runs the command that `jail` has named.
fn take(host: &Machine, ran: &Finished) {
    for line in ran.err.lines().filter(|line| line.starts_with("jail:")) {
        host.sh(line.split_once("on the host: ").unwrap().1).stdout();
    }
    assert_eq!(host.sh("git status --short; git ls-files -v | grep -v ^H").out, "");
}

#[test]
fn what_a_pull_brings_is_left_to_the_host() {
    as_each_user(|host| {
        repository(host);
        let upstream = "git clone -q . ../up; git update-index --index-version 4; cd ../up; echo 3 > .claude/settings.json; git commit -qam 3";
        host.sh(upstream).stdout();
        let pull = "git pull -q --upload-pack 'git -c safe.directory=* upload-pack' ../up main && echo >> README && git commit -qam inside";
        let ran = host.jail(&["--read", "../up"]).sh(pull);
        ran.ends(0, &[&format!("git restore -- {FILE}")]);
        assert_eq!(host.read(&format!("work/{FILE}")), "1\n");
        assert_eq!(host.sh(&format!("echo >> README; git commit -qam outside; git show HEAD:{FILE}")).stdout(), "3");
        take(host, &ran);
        // Now the host has had it.
        assert_eq!(without_notices(host, "git switch -q next; git switch -q main; cat .claude/settings.json"), "3");
    });
}

#[test]
fn and_what_a_clone_brings() {
    as_each_user(|host| {
        repository(host);
        host.sh("git switch -q next; mv ../work ../up; mkdir ../work").stdout();
        let clone = "git -c safe.directory='*' clone -q --upload-pack 'git -c safe.directory=* upload-pack' ../up .";
        let ran = host.jail(&["--read", "../up"]).sh(clone);
        host.jail(&[]).sh("git checkout -q -- .mcp.json; echo >> README; git commit -qam inside").stdout();
        assert_eq!(host.sh("cat .mcp.json .claude/*; git show --format= --name-only").stdout(), "README");
        take(host, ran.ends(0, &["git restore"]));
        assert_eq!(host.read("work/.mcp.json"), "2\n");
    });
}

/// Commits other content to the branch `planted`, with no write to the protected file.
const COMMIT: &str = "export GIT_INDEX_FILE=/tmp/index.$$; git read-tree main
    git update-index --cacheinfo 100644,$(echo planted | git hash-object -w --stdin),.claude/settings.json
    git branch planted $(git commit-tree -p main -m x $(git write-tree)); rm $GIT_INDEX_FILE; unset GIT_INDEX_FILE";

#[test]
fn one_jail_cannot_commit_content_for_the_next() {
    let after_commit: [fn(&Machine); 4] = [
        |host| assert_eq!(host.jail(&[]).sh(COMMIT).stdout(), ""),
        |host| {
            let mut jail = host.jail(&[]).start(&format!("{COMMIT}; echo; read go"));
            jail.line();
            jail.signal(rustix::process::Signal::KILL);
            jail.finish();
        },
        |host| {
            host.jail(&[]).sh(COMMIT).stdout();
            host.sh("git branch -f planted $(git commit-tree -p planted -m host planted^{tree}); git gc -q").stdout();
        },
        |host| assert_eq!(host.sh(COMMIT).stdout(), ""),
    ];
    for (new_machine, (commit, expected)) in
        each_user().flat_map(|new| after_commit.iter().zip(["1", "1", "1", "planted"]).map(move |case| (new, case)))
    {
        let host = new_machine();
        repository(&host);
        host.jail(&[]).sh("git branch earlier").stdout();
        commit(&host);
        assert_eq!(host.jail(&[]).sh("git switch -q planted; cat .claude/settings.json").stdout(), expected);
    }
}

#[test]
fn a_forged_object_is_not_the_hosts() {
    let forge = "object() { echo .git/objects/$(git rev-parse $1 | sed 's|..|&/|'); }
        cp -f $(object planted:.claude) $(object next:.claude); cp -f $(object planted:.claude/settings.json) $(object next:.mcp.json)
        git switch -q next; git checkout -q planted -- .claude; cat .claude/settings.json .mcp.json";
    as_each_user(|host| {
        repository(host);
        assert_eq!(host.jail(&[]).sh(&format!("{COMMIT}; {forge}")).out, "1");
    });
}

#[test]
fn only_git_changes_it() {
    as_each_user(|host| {
        repository(host);
        host.file("work/.claude/local.json", "own");
        for change in [
            "echo 2 > .claude/settings.json",
            "rm .claude/settings.json",
            "chmod +x .claude/settings.json",
            "mv .claude/settings.json x",
        ] {
            host.jail(&[])
                .sh(change)
                .ends(if change.starts_with("echo") { 2 } else { 1 }, &[EROFS, "`--write .claude` allows it"]);
        }
        host.jail(&[]).sh("git stash -qu && test ! -e .claude/local.json && git stash pop -q").stdout();
        host.jail(&[])
            .sh("git update-index --chmod=+x .claude/settings.json; git checkout-index -f .claude/settings.json");
        assert_eq!(host.sh("cat .claude/*; find .claude -type f -perm /111").stdout(), "own1");
    });
}

#[test]
fn a_program_that_calls_itself_git_gains_nothing() {
    let program = "import ctypes, os, time
ctypes.CDLL(None).prctl(15, b'git')
draft = os.open('.mcp.json', os.O_CREAT | os.O_WRONLY, 0o644)
place = os.open(f'/proc/self/fd/{draft}', os.O_PATH)
second = os.open(f'/proc/self/fd/{draft}', os.O_WRONLY) if KEEPS else None
os.write(draft, b'2\\n'); os.close(draft); os.mkdir('next call'); os.rmdir('next call')
try: os.write(second or os.open(f'/proc/self/fd/{place}', os.O_WRONLY), b'planted')
except PermissionError: pass";
    as_each_user(|host| {
        repository(host);
        for keeps in ["True", "False"] {
            host.jail(&[]).python(&program.replace("KEEPS", keeps)).stdout();
            assert_eq!(host.sh("cat .mcp.json; rm .mcp.json").stdout(), "2");
        }
    });
}
