//! Turns a failed step of a start into its cause and its fix.

use std::path::Path;

use rustix::io::Errno;

use crate::error::{Error, ErrorKind, reason};
use crate::sandbox::protocol::{Stage, StepError};
use crate::sandbox::spec::{Action, CommandSpec, IdMap, Spec, Step};
use crate::sys::mountinfo;

fn cannot(what: impl std::fmt::Display, errno: Errno) -> Error {
    Error::new(format_args!("cannot {what}: {}", reason(&errno.into())))
}

fn setting(name: &str) -> Option<String> {
    std::fs::read_to_string(Path::new("/proc/sys").join(name.replace('.', "/")))
        .ok()
        .map(|value| value.trim().to_owned())
}

/// The remedy, if AppArmor lets us make a user namespace and then do nothing in it.
fn apparmor() -> Option<&'static str> {
    let restricted =
        setting("kernel.apparmor_restrict_unprivileged_userns")? == "1" && !rustix::process::geteuid().is_root();
    restricted.then_some(
        "kernel.apparmor_restrict_unprivileged_userns is 1: install jail's AppArmor profile (the .deb has it) and load it with `apparmor_parser -r /etc/apparmor.d/jail`",
    )
}

/// The clone itself failed.
pub(crate) fn clone(errno: Errno) -> Error {
    let error = cannot("make the jail's namespaces", errno);
    let filtered = rustix::thread::secure_computing_mode() != Ok(rustix::thread::SecureComputingMode::Disabled);
    match errno {
        Errno::NOSPC | Errno::USERS => used_up(&["user", "mnt", "pid", "ipc", "uts"]),
        Errno::AGAIN => error.with_fix("a limit on processes is reached: raise `ulimit -u`, or the unit's TasksMax"),
        Errno::INVAL => error.with_fix("use a kernel with CONFIG_USER_NS, CONFIG_PID_NS, CONFIG_IPC_NS and CONFIG_UTS_NS"),
        _ if mountinfo::in_jail() => error.with_fix("this is a jail already: set `nesting = true` in its profile"),
        Errno::PERM if setting("kernel.unprivileged_userns_clone").as_deref() == Some("0") => {
            error.with_fix("user namespaces are off: `sysctl kernel.unprivileged_userns_clone=1`")
        }
        Errno::PERM | Errno::NOSYS if filtered => error.with_fix(
            "a seccomp filter forbids user namespaces: remove RestrictNamespaces= from the unit, or run the container with `--security-opt seccomp=unconfined`",
        ),
        Errno::NOSYS => error.with_fix("use Linux 5.15 or later"),
        _ => error.with_fix(apparmor().unwrap_or("allow user namespaces in the host's security module, and do not run in a chroot")),
    }
}

/// One of these `kinds` of namespace has reached its limit.
fn used_up(kinds: &[&str]) -> Error {
    let limits = kinds.iter().map(|kind| format!("user.max_{kind}_namespaces"));
    let lowest = limits
        .map(|name| (setting(&name).and_then(|value| value.parse().ok()).unwrap_or(u64::MAX), name))
        .min_by_key(|(value, _)| *value);
    let (value, name) = lowest.unwrap_or_default();
    let state = if value == 0 {
        format!("are off: {name} is 0")
    } else {
        format!("are used up: {name} is {value}, here or in an enclosing namespace")
    };
    Error::new(format_args!("namespaces {state}"))
        .with_fix(format_args!("raise it: `sysctl {name}={}`", value.saturating_mul(2).clamp(16384, 1 << 30)))
}

/// Writing the id maps failed.
pub(crate) fn mapping(error: &std::io::Error, ids: IdMap) -> Error {
    let fix = match (error.kind(), !matches!(ids, IdMap::Own { .. })) {
        (std::io::ErrorKind::NotFound | std::io::ErrorKind::ReadOnlyFilesystem, _) => {
            "mount a writable /proc for this pid namespace"
        }
        (_, true) => {
            "root needs CAP_SETUID and CAP_SETGID, and the ids must exist in this container; or name another --user"
        }
        (_, false) => apparmor().unwrap_or("allow user namespaces in the host's security module"),
    };
    Error::new(format_args!("cannot give the jail {ids}: {}", reason(error))).with_fix(fix)
}

/// The child reported a failure. `command` is the one that it was starting.
pub(crate) fn step(failure: StepError, spec: &Spec, command: Option<&CommandSpec>) -> Error {
    let (stage, errno) = (failure.stage, failure.errno());
    let step = if let Stage::Mount(index) = stage { spec.root.steps.get(index) } else { None };
    let doing = match stage {
        Stage::Execute => {
            let program = command.map_or("".as_ref(), |command| &*command.program).display();
            return match errno {
                Errno::NOENT => {
                    Error::new(format_args!("cannot run `{program}`: not found")).with_kind(ErrorKind::NotFound)
                }
                _ => cannot(format_args!("run `{program}`"), errno).with_kind(ErrorKind::NotExecutable),
            };
        }
        Stage::IdMap => return mapping(&errno.into(), spec.ids),
        Stage::Network if errno == Errno::NOSPC => return used_up(&["net"]),
        Stage::Network
            if spec.network.lowest_port.is_some() && matches!(errno, Errno::ROFS | Errno::ACCESS | Errno::NOENT) =>
        {
            return Error::new("cannot let the jail bind a port below 1024: /proc/sys is not writable here")
                .with_fix("have the server listen on a higher port, and publish that");
        }
        Stage::Cgroup if errno == Errno::NOSPC => return used_up(&["cgroup"]),
        Stage::AssertNoUserns => return Error::new("the command could make a user namespace"),
        Stage::Descriptors => "set up the descriptors".into(),
        Stage::Network => "make the jail's network namespace".into(),
        Stage::Identity => "become the jail's user".into(),
        Stage::Hostname => "set the host name".into(),
        Stage::DisableUserns => "set user.max_user_namespaces".into(),
        Stage::Root => "make the jail's root".into(),
        Stage::Mount(_) => step.map_or_else(String::new, Step::to_string),
        Stage::Terminal => "make the jail's terminal".into(),
        Stage::NotifySocket => "make the socket for notifying systemd, in a private /run".into(),
        Stage::Cgroup => "join the jail's cgroup".into(),
        Stage::Capabilities => "drop capabilities".into(),
        Stage::Landlock => "apply the Landlock rules".into(),
        Stage::Seccomp => "install the seccomp filter".into(),
        Stage::Session => "start a new session".into(),
        Stage::Lock(index) => {
            format!("lock {}", spec.options.locks.get(index).map_or(c"", |path| path).to_string_lossy())
        }
        Stage::Directory => {
            format!(
                "change to {}",
                command.and_then(|command| command.directories.last()).map_or("".as_ref(), |dir| &**dir).display()
            )
        }
        Stage::Spawn => "start the command".into(),
    };
    let fix = match (stage, step, errno) {
        (_, Some(Step { action: Action::Mount(new), .. }), Errno::PERM) if new.kind == c"proc" => {
            "parts of /proc are covered here, so the kernel refuses a new one: run the container with `--security-opt systempaths=unconfined` \
             (podman: `unmask=ALL`), or remove ProtectKernelTunables= and ProtectKernelLogs= from the unit"
        }
        (_, Some(_), Errno::NOSPC) => "raise --memory or `sysctl fs.mount-max`, or name fewer paths",
        (_, Some(_), Errno::LOOP | Errno::NOENT | Errno::NOTDIR | Errno::AGAIN) => {
            "it changed while the jail was built: try again"
        }
        (Stage::Directory, _, Errno::NOENT | Errno::NOTDIR) => "name a directory that the jail has",
        (_, Some(_), Errno::ACCESS) | (Stage::Directory, ..) => {
            "give the jail's user access to it, or as root name another --user"
        }
        (_, _, Errno::NOMEM) => "raise --memory",
        (_, _, Errno::AGAIN) => "a limit on processes is reached: raise --tasks, `ulimit -u`, or the unit's TasksMax",
        (_, _, Errno::MFILE) => "raise `ulimit -n`",
        (Stage::Seccomp, _, Errno::INVAL | Errno::NOSYS) => "use a kernel with CONFIG_SECCOMP_FILTER",
        (Stage::Seccomp, _, Errno::BUSY) => {
            "another seccomp listener is already installed: set `files.live = false`, and leave --audit out"
        }
        (Stage::Network, _, Errno::INVAL) => "use a kernel with CONFIG_NET_NS",
        (Stage::Root, _, Errno::INVAL) => "the root must be a mount of its own, not an initramfs or a chroot",
        (Stage::Landlock, _, Errno::TOOBIG) => "the kernel stacks 16 Landlock rulesets at most: nest less deeply",
        (_, _, Errno::NOSYS) => "use Linux 5.15 or later, with no seccomp filter around jail that hides this call",
        (_, _, Errno::PERM | Errno::ACCESS) => apparmor()
            .unwrap_or("a security module or a seccomp filter around jail forbids it; `jail doctor` shows more"),
        _ => "`jail doctor` shows what this host lacks",
    };
    cannot(doing, errno).with_fix(fix)
}
