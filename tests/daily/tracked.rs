//! A denied file that git tracks looks unchanged to git.

use crate::support::*;

const WORK: &str = "set -e; test -z \"$(git status --short)$(git diff)\"
    echo 2 > README; echo new > new; git add -A; git stash -q; git stash pop -q; git commit -qam second
    git checkout -q HEAD~; git checkout -q main; git reset -q --hard; git status --short; git show --format= --name-only";

#[test]
fn git_works_and_the_hosts_index_stays_as_it_would_be() {
    let formats = [
        "git init -q -b main",
        "git init -q -b main --object-format=sha256 && git config index.version 4",
        "git init -q -b main && git config index.threads 2",
    ];
    for (init, deny) in formats.into_iter().zip(["--deny", "--empty", "--deny"]) {
        as_each_user(|host| {
            host.file("work/.env", "decoy").file("work/keys/a", "decoy").file("work/keys/own", "decoy");
            host.sh(init).stdout();
            host.repository("work").sh("git update-index --skip-worktree keys/own; echo edited > .env").stdout();
            assert_eq!(host.jail(&[deny, ".env", "--deny", "**/keys"]).sh(WORK).stdout(), "README\nnew");
            assert_eq!(host.sh("git ls-files -v").stdout(), "H .env\nH README\nH keys/a\nS keys/own\nH new");
            assert_eq!(host.sh("git fsck --no-dangling && git status --short").stdout(), " M .env");
            assert_eq!(host.read("work/.env"), "edited\n");
        });
    }
}

#[test]
fn it_holds_in_a_linked_worktree() {
    as_each_user(|host| {
        host.file("main/.env", "decoy").repository("main");
        host.sh("git -C ../main worktree add -q ../work").stdout();
        let script = "echo 2 > README; git commit -qam second; git status --short; git show --format= --name-only";
        assert_eq!(host.jail(&["--profile", "hardened"]).sh(script).stdout(), "README");
    });
}

#[test]
fn the_bit_reaches_the_host_by_no_move_split_or_sparse_index() {
    let host = Machine::new();
    host.file("work/conf/.env", "decoy").file("work/keys/a", "decoy").file("work/src/a", "").repository("work");
    let jail = || host.jail(&["--profile", "hardened", "--deny", "keys"]);
    jail().sh("git mv conf moved && git commit -qm moved").stdout();
    jail().sh("git update-index --split-index").fails("refused to split");
    assert_eq!(host.sh("git ls-files -v | grep -v ^H; git status --short").stdout(), "");
    jail().sh("git sparse-checkout set --cone --sparse-index src");
    assert!(!host.sh("git status --short").err.contains("not sparse"));
}

#[test]
fn git_never_commits_an_empty_file_as_empty() {
    let host = Machine::new();
    host.file("work/.env", "text").repository("work").file("live.toml", "files.live = false");
    host.sh("git update-index --split-index").stdout();
    host.jail(&["--empty", ".env"]).sh("git commit -am emptied").fails(EACCES);
    host.jail(&["--empty", ".env", "--profile", "../live.toml"]).sh("git commit -am emptied").ends(125, &["no guard"]);
    assert_eq!(host.sh("git show HEAD:.env").stdout(), "text");
}
