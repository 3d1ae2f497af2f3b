//! From a path as written to an absolute one.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use unicode_normalization::UnicodeNormalization;

use crate::error::{Error, Result};
use crate::policy::caller::Caller;

/// The kernel's `PATH_MAX`.
const MAX_LEN: usize = 4096;

/// Expands `~`, and starts a relative path at `base`. Links and `..` stay.
pub(crate) fn absolute(written: &Path, base: &Path, caller: &Caller) -> Result<PathBuf> {
    check(written)?;
    let path = match written.strip_prefix("~") {
        Ok(rest) => caller.home.join(rest),
        Err(_) => base.join(written),
    };
    Ok(path.components().collect())
}

/// Refuses what cannot be a path, and what would quietly mean another path than it seems to.
fn check(written: &Path) -> Result<()> {
    let bytes = written.as_os_str().as_bytes();
    let shown = written.display();
    match bytes {
        [] => Err(Error::new("the path is empty")),
        _ if bytes.len() > MAX_LEN => {
            Err(Error::new(format_args!("a path of {} bytes is longer than the limit of 4,096", bytes.len())))
        }
        _ if bytes.contains(&0) => Err(Error::new(format_args!("the path `{shown}` holds a NUL"))),
        [b'~', next, ..] if next.is_ascii_alphabetic() => {
            Err(Error::new(format_args!("`{shown}`: only `~` is expanded"))
                .with_fix(format_args!("write the home in full, or `./{shown}` for a file of that name")))
        }
        [b'$', next, ..] if next.is_ascii_alphabetic() || *next == b'{' => {
            Err(Error::new(format_args!("`{shown}`: variables are not expanded"))
                .with_fix(format_args!("write `~` or the full path, or `./{shown}` for a file of that name")))
        }
        _ if bytes.trim_ascii() != bytes => {
            Err(Error::new(format_args!("the path `{shown}` begins or ends with a space"))
                .with_fix("remove the space; if it is part of the name, put `./` before it or `/` after it"))
        }
        _ => Ok(()),
    }
}

/// The error for a missing `path` that looks just like one that is there, but has other bytes: a
/// no-break space, or accents composed another way. A deny on it would hold nothing.
pub(super) fn look_alike(path: &Path) -> Option<Error> {
    let missing = path.ancestors().take_while(|name| name.symlink_metadata().is_err()).last()?;
    let looks = |name: &std::ffi::OsStr| name.to_string_lossy().nfkc().collect::<String>();
    let wanted = looks(missing.file_name()?);
    let other = missing.parent()?.read_dir().ok()?.flatten().find(|entry| looks(&entry.file_name()) == wanted)?;
    let cause = format!("{} does not exist, but a name that only looks the same does", missing.display());
    Some(
        Error::new(cause).with_fix(format_args!(
            "write its exact characters: {}",
            other.file_name().to_string_lossy().escape_default()
        )),
    )
}

impl Caller {
    /// `path` as a flag takes it.
    pub(crate) fn absolute(&self, path: &Path) -> Result<PathBuf> {
        absolute(path, &self.cwd, self)
    }
}
