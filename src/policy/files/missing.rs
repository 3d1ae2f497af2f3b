//! Says why a path is not there: it may be a typo, or the jail or unit around us may hide it.

use std::path::Path;

use crate::error::Error;
use crate::rules::Node;
use crate::rules::symlinks::Resolved;
use crate::sys::mountinfo::{self, JAIL_SOURCE, Mount};

/// The error for a grant that is missing. `otherwise` is the fix if nothing around us hides it.
pub(super) fn error(written: &Path, resolved: &Resolved, write: bool, otherwise: &str) -> Error {
    let shown = written.display();
    match enclosure(&resolved.path) {
        Some((Enclosure::Jail, mount)) if mount.source == JAIL_SOURCE => {
            Error::new(format_args!("{shown} does not exist, or the enclosing jail hides it"))
                .with_fix(in_jail(written, write))
        }
        Some((Enclosure::Unit, mount)) if hides(&mount) => {
            let directive = if write { "BindPaths" } else { "BindReadOnlyPaths" };
            Error::new(format_args!(
                "{shown} does not exist, or the enclosing systemd unit hides {}",
                mount.point.display()
            ))
            .with_fix(in_unit(directive, written))
        }
        _ if resolved.node == Node::Inaccessible => {
            Error::new(format_args!("{shown} lies in a directory that you cannot open"))
                .with_fix("a jail has no more rights than its caller: get access to it, or drop the rule")
        }
        _ => Error::new(format_args!("{shown} does not exist")).with_fix(otherwise),
    }
}

/// The problem with a write grant that is read-only where we run, if it is.
pub(crate) fn read_only_here(path: &Path) -> Option<Error> {
    if !rustix::fs::statvfs(path).ok()?.f_flag.contains(rustix::fs::StatVfsMountFlags::RDONLY) {
        return None;
    }
    let cause = |by: &str| Error::new(format_args!("{} is granted for writing, but {by} read-only", path.display()));
    Some(match enclosure(path) {
        Some((Enclosure::Jail, _)) => cause("the enclosing jail has it").with_fix(in_jail(path, true)),
        Some((Enclosure::Unit, _)) => {
            cause("the enclosing systemd unit has it").with_fix(in_unit("ReadWritePaths", path))
        }
        None => cause("its filesystem is"),
    })
}

enum Enclosure {
    Jail,
    Unit,
}

/// What we run in, and the mount that `path` would lie on.
fn enclosure(path: &Path) -> Option<(Enclosure, Mount)> {
    let mounts = mountinfo::read().ok()?;
    let in_unit = std::env::var_os("INVOCATION_ID").map(|_| Enclosure::Unit);
    let mount = mountinfo::around(&mounts, path)?.clone();
    Some((if mountinfo::in_jail() { Enclosure::Jail } else { in_unit? }, mount))
}

/// Whether `mount` is one of systemd's ways to hide a directory.
fn hides(mount: &Mount) -> bool {
    let root = mount.root.to_string_lossy();
    root.contains("/systemd/inaccessible")
        || root.contains("/systemd-private-")
        || mount.kind == "tmpfs"
            && (mount.read_only || ["/home", "/root"].iter().any(|home| mount.point == Path::new(home)))
}

fn in_jail(path: &Path, write: bool) -> String {
    let path = toml::Value::from(path.to_string_lossy().as_ref());
    format!("add `{} = [{path}]` under [files] in that jail's profile", if write { "write" } else { "read" })
}

fn in_unit(directive: &str, path: &Path) -> String {
    let path = path.to_string_lossy().replace('%', "%%");
    let path =
        if path.contains([' ', '"', '\'', '\\', ':']) { serde_json::Value::from(path).to_string() } else { path };
    format!("add `{directive}={path}` under [Service] in that unit")
}
