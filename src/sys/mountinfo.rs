//! The mounts of this process.

use std::ffi::OsString;
use std::io::Read;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

/// The source that a jail's own filesystem is given, by which a process knows that it is in one.
pub const JAIL_SOURCE: &str = "jail";

#[derive(Debug, Clone)]
pub struct Mount {
    /// The directory of the filesystem that is mounted.
    pub root: PathBuf,
    pub point: PathBuf,
    pub read_only: bool,
    pub kind: String,
    pub source: String,
    /// The filesystem's own options.
    pub options: String,
}

/// In the order in which they were mounted.
pub fn read() -> std::io::Result<Vec<Mount>> {
    let mut table = Vec::with_capacity(8192);
    std::fs::File::open("/proc/self/mountinfo")?.read_to_end(&mut table)?;
    Ok(table.split(|byte| *byte == b'\n').filter_map(parse).collect())
}

fn parse(line: &[u8]) -> Option<Mount> {
    let mut fields = line.split(|byte| *byte == b' ');
    let (root, point) = (unescape(fields.nth(3)?), unescape(fields.next()?));
    let read_only = fields.next()?.starts_with(b"ro");
    let mut rest =
        fields.skip_while(|field| *field != b"-").skip(1).map(|field| String::from_utf8_lossy(field).into_owned());
    Some(Mount { root, point, read_only, kind: rest.next()?, source: rest.next()?, options: rest.next()? })
}

/// The kernel writes a space, a tab, a newline and a backslash as `\` and three octal digits.
fn unescape(field: &[u8]) -> PathBuf {
    let mut parts = field.split(|byte| *byte == b'\\');
    let mut bytes = parts.next().unwrap_or_default().to_vec();
    for (digits, rest) in parts.filter_map(|part| part.split_at_checked(3)) {
        bytes.push(digits.iter().fold(0, |byte, digit| byte << 3 | digit & 7));
        bytes.extend(rest);
    }
    OsString::from_vec(bytes).into()
}

/// Whether this process runs in a jail.
pub fn in_jail() -> bool {
    read().is_ok_and(|mounts| mounts.iter().any(|mount| mount.point.parent().is_none() && mount.source == JAIL_SOURCE))
}

/// The one of `mounts` that `path` lies on.
pub fn around<'a>(mounts: &'a [Mount], path: &Path) -> Option<&'a Mount> {
    mounts.iter().filter(|mount| path.starts_with(&mount.point)).max_by_key(|mount| mount.point.as_os_str().len())
}
