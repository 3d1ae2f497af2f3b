//! The flags that are taken, and those that are refused.

use crate::error::Error;

/// Each flag with its values, and what it does.
const TAKEN: &[(&str, &str)] = &[
    ("--help", "Show this text"),
    ("--version", "Show the version"),
    ("--args FD", "Take more flags from FD, each ended by a NUL"),
    ("--unshare-all", "All of the next six"),
    ("--unshare-user", "Have the caller's uid and gid, and no others"),
    ("--unshare-ipc", "Have private System V objects and message queues"),
    ("--unshare-pid", "Have private process ids"),
    ("--unshare-net", "Have a private loopback, and no other network"),
    ("--unshare-uts", "Have a private host name"),
    ("--unshare-cgroup", "See the current cgroup as the root"),
    ("--unshare-user-try", "As --unshare-user"),
    ("--unshare-cgroup-try", "As --unshare-cgroup"),
    ("--share-net", "Keep the caller's network after all"),
    ("--disable-userns", "Let the command make no user namespace"),
    ("--assert-userns-disabled", "Fail if the command could make a user namespace"),
    ("--uid UID", "The uid that the caller's shows as"),
    ("--gid GID", "The gid that the caller's shows as"),
    ("--hostname NAME", "The host name, with --unshare-uts"),
    ("--chdir DIR", "Start in DIR"),
    ("--argv0 NAME", "Tell the command that it is called NAME"),
    ("--clearenv", "Drop the variables so far"),
    ("--setenv NAME VALUE", "Set a variable"),
    ("--unsetenv NAME", "Drop a variable"),
    ("--bind SRC DEST", "Show the host's SRC at DEST"),
    ("--ro-bind SRC DEST", "As --bind, read-only"),
    ("--dev-bind SRC DEST", "As --bind, with devices usable"),
    ("--bind-try SRC DEST", "As --bind, if SRC exists"),
    ("--ro-bind-try SRC DEST", "As --ro-bind, if SRC exists"),
    ("--dev-bind-try SRC DEST", "As --dev-bind, if SRC exists"),
    ("--bind-fd FD DEST", "As --bind, for what FD is open on"),
    ("--ro-bind-fd FD DEST", "As --ro-bind, for what FD is open on"),
    ("--remount-ro DEST", "Make the mount at DEST read-only, and not those beneath it"),
    ("--proc DEST", "Mount a /proc"),
    ("--dev DEST", "Mount a small /dev"),
    ("--tmpfs DEST", "Mount an empty filesystem in memory"),
    ("--mqueue DEST", "Mount the message queues"),
    ("--dir DEST", "Make a directory"),
    ("--symlink TARGET DEST", "Make a symbolic link"),
    ("--file FD DEST", "Write what FD holds to the file DEST"),
    ("--bind-data FD DEST", "Mount a private file with what FD holds"),
    ("--ro-bind-data FD DEST", "As --bind-data, read-only"),
    ("--perms OCTAL", "The mode of the directory, file or tmpfs that the next flag makes"),
    ("--size BYTES", "The size of the tmpfs that the next flag makes"),
    ("--chmod OCTAL PATH", "Change the mode of PATH"),
    ("--seccomp FD", "Install the classic BPF filter in FD"),
    ("--add-seccomp-fd FD", "As --seccomp, for each of several filters"),
    ("--cap-add CAP", "Give the command a capability, or ALL"),
    ("--cap-drop CAP", "Take a capability away, or ALL"),
    ("--new-session", "Leave the caller's session, and so its controlling terminal"),
    ("--die-with-parent", "Kill the command when this process or its parent dies"),
    ("--as-pid-1", "Make the command process 1, with no init"),
    ("--lock-file DEST", "Hold a read lock on DEST while the sandbox lives"),
    ("--sync-fd FD", "Hold FD open while the sandbox lives"),
    ("--block-fd FD", "Wait for a byte on FD before the command starts"),
    ("--userns-block-fd FD", "Leave the id maps to the caller, and wait for a byte on FD"),
    ("--info-fd FD", "Write the child's pid and namespaces to FD, as JSON"),
    ("--json-status-fd FD", "As --info-fd, and later a line with the exit status"),
];

/// bubblewrap has these.
const REFUSED: [&str; 11] = [
    "--userns",
    "--userns2",
    "--pidns",
    "--overlay",
    "--overlay-src",
    "--tmp-overlay",
    "--ro-overlay",
    "--exec-label",
    "--file-label",
    "--level-prefix",
    "--not-a-security-boundary",
];

pub(super) const USAGE: &str = "usage: bwrap [FLAG...] [--] COMMAND [ARGUMENT...]";

pub(super) fn help() -> String {
    let lines: String = TAKEN.iter().map(|(flag, meaning)| format!("\n    {flag:<28}{meaning}")).collect();
    format!("{USAGE}\n{lines}\n\nThe mandatory denies and the site's limits of `jail` apply as well.")
}

fn form(flag: &str) -> Option<&'static str> {
    TAKEN.iter().map(|(form, _)| *form).find(|form| form.split(' ').next() == Some(flag))
}

/// Whether `word` is a flag that is taken here, and that not every program has.
pub fn is_own_flag(word: &str) -> bool {
    word.starts_with("--") && !matches!(word, "--help" | "--version") && form(word).is_some()
}

/// The error for a flag that is not taken.
pub(super) fn refusal(flag: &str) -> Error {
    match REFUSED.contains(&flag) {
        true => Error::new(format_args!("jail does not implement {flag}")).with_fix("leave it out, or use bubblewrap"),
        false => Error::new(format_args!("Unknown option {flag}")).with_fix("--help lists the flags"),
    }
}

/// The error for a flag that lacks a value.
pub(super) fn incomplete(flag: &str) -> Error {
    Error::new(format_args!("{flag} lacks a value")).with_fix(format_args!("write `{}`", form(flag).unwrap_or(flag)))
}
