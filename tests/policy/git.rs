//! A repository: what the host's git would run stays as it is, and honest work goes on.

use crate::support::*;

#[test]
fn hooks_and_settings_cannot_be_changed_or_moved_away() {
    as_each_user(|host| {
        host.repository("work").dir("work/tools/hooks").file("work/team.config", "");
        host.sh("git config core.hooksPath tools/hooks; git config include.path ../team.config").stdout();
        for change in [
            "touch .git/hooks/pre-commit",
            "echo >> .git/config",
            "touch tools/hooks/pre-commit",
            "echo >> team.config",
        ] {
            host.jail(&[]).sh(change).fails(EROFS);
        }
        host.jail(&[]).sh("rm .git/config").fails(EROFS);
        for change in ["mv .git x && mkdir -p .git/hooks", "mv .git/hooks x", "mv tools x"] {
            host.jail(&[]).sh(change).fails(EBUSY);
        }
        host.jail(&[]).sh("git checkout -qb side && git mv README tools/ && git commit -qm x && git gc -q").stdout();
        host.jail(&["--write", ".git/hooks"]).sh("touch .git/hooks/pre-commit").stdout();
    });
}

#[test]
fn submodules_and_worktrees_are_protected_too() {
    as_each_user(|host| {
        host.repository("library").repository("work");
        host.sh("git -c protocol.file.allow=always submodule -q add ../library deps/lib && git commit -qm x && git worktree add -q side").stdout();
        for file in [
            "deps/lib/.git",
            ".git/modules/deps/lib/config",
            ".git/modules/deps/lib/hooks/x",
            "side/.git",
            ".git/worktrees/side/commondir",
        ] {
            host.jail(&[]).sh(&format!("echo >> {file}")).fails(EROFS);
        }
        host.jail(&[]).sh("cd deps/lib && touch new && git add new && git commit -qm x").stdout();
    });
}

#[test]
fn a_linked_worktree_commits_and_leaves_the_main_checkout_alone() {
    as_each_user(|host| {
        host.repository("main").sh("cd ../main && git worktree add -q ../work && git pack-refs --all").stdout();
        assert_eq!(host.jail(&[]).sh("touch new && git add new && git commit -qm second").ends(0, &[]).err, "");
        assert_eq!(host.sh("git -C ../main log -1 --format=%s work").stdout(), "second");
        host.jail(&[]).sh("cat ../main/README").fails(ENOENT);
        for file in [
            ".git",
            "../main/.git/config",
            "../main/.git/HEAD",
            "../main/.git/index",
            "../main/.git/hooks/pre-commit",
            "../main/.git/worktrees/work/commondir",
            "../main/.git/worktrees/work/gitdir",
        ] {
            host.jail(&[]).sh(&format!("echo >> {file}")).cannot_write();
        }
    });
}

#[test]
fn a_planted_git_file_gains_nothing() {
    as_each_user(|host| {
        host.repository("home/private").sh("cd ~/private && git worktree add -q ~/other").stdout();
        let forged = "rm -rf f; mkdir -p f/worktrees/w; echo $PWD/.git > f/worktrees/w/gitdir; echo ~/private/.git > f/worktrees/w/commondir; \
                      ln -sf ~/private/.git/objects f/objects; echo gitdir: f/worktrees/w > .git";
        for plant in [
            "echo gitdir: ~/private/.git > .git",
            "echo gitdir: ~/private/.git/worktrees/other > .git",
            "ln -s ~/private/.git .git",
            forged,
        ] {
            host.sh("rm -f .git").stdout();
            host.jail(&[]).sh(plant);
            assert!(!host.has("work/.git"), "{plant}");
            // A jail with no guard could.
            host.sh(plant).stdout();
            host.jail(&[]).sh("ls ~/private/.git/objects").fails(ENOENT);
        }
    });
}

#[test]
fn a_trap_in_place_of_gits_files_holds_no_start_up() {
    let host = Machine::new();
    host.sh("mkdir -p .git/modules && mkfifo .git/config && ln -s /dev/zero .gitmodules && ln -s .. .git/modules/loop")
        .stdout();
    host.jail(&[]).sh("true").stdout();
}

#[test]
fn a_new_repository_can_be_made_and_removed() {
    as_each_user(|host| {
        host.repository("origin");
        host.jail(&[]).sh("git init -q && git config user.name c && rm -r .git").stdout();
        host.jail(&["--read", "../origin"]).sh("git -c safe.directory='*' clone -q --upload-pack 'git -c safe.directory=* upload-pack' ../origin . && cat README").stdout();
    });
}

#[test]
fn a_submodule_cannot_be_hidden_from_the_next_jail() {
    as_each_user(|host| {
        host.repository("library").repository("work");
        host.sh("git -c protocol.file.allow=always submodule -q add ../library deps/lib").stdout();
        let hide = ": > .gitmodules; cd .git/modules; touch HEAD config deps/config; rm deps/lib/HEAD; chmod 100 deps";
        host.jail(&[]).sh(hide).stdout();
        for file in ["deps/lib/.git", ".git/modules/deps/lib/config"] {
            host.jail(&[]).sh(&format!("echo >> {file}")).fails(EROFS);
        }
        host.mode("work/.git/modules/deps", 0o755);
    });
}

#[test]
fn a_workspace_cannot_pose_as_its_own_worktree() {
    as_each_user(|host| {
        host.file("other/config", "decoy").dir("other/worktrees/w");
        let inside = |script| format!("cd {} && {script}", host.at("other/worktrees/w"));
        host.sh(&inside("echo gitdir: . > .git; echo $PWD/.git > gitdir")).stdout();
        host.jail(&["--workspace", "../other/worktrees/w"]).sh(&inside("cat ../../config")).fails(ENOENT);
    });
}

#[test]
fn settings_without_end_are_refused() {
    let host = Machine::new();
    host.repository("work").file("work/large", "# note\n".repeat(140_000));
    host.file("work/.gitmodules", "[include]\npath = large\n").jail(&[]).sh("true").stdout();
    host.file("work/.gitmodules", "[include]\npath = large\n".repeat(99)).jail(&[]).sh("true").ends(125, &["4 MiB"]);
}

#[test]
fn a_planted_link_makes_no_secret_the_ignore_list() {
    as_each_user(|host| {
        host.file("home/.gitconfig", "[core]\nexcludesFile = ~/ignore").file("home/notes", "decoy");
        let read = || host.link("home/ignore", "work/list").jail(&[]).sh("cat ~/.config/git/ignore");
        host.jail(&[]).sh("ln -s ~/notes list").stdout();
        read().fails(ENOENT);
        host.sh("ln -sf notes ~/ignore").stdout();
        assert_eq!(host.jail(&[]).sh("cat ~/.config/git/ignore").stdout(), "decoy");
    });
}
