//! Removes a tree that a jail has made, whatever its modes and its depth.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// Nothing may change the tree meanwhile. Each directory moves to the top before it is emptied, so no path
/// gets long and no walk gets deep.
pub(crate) fn remove_tree(top: &Path) -> io::Result<()> {
    let open_up = |dir: &Path| fs::set_permissions(dir, Permissions::from_mode(0o700));
    open_up(top)?;
    let flat = tempfile::tempdir_in(top)?.keep();
    let (mut ahead, mut moved) = (vec![top.to_owned()], 0u64);
    while let Some(dir) = ahead.pop() {
        for entry in dir.read_dir()? {
            let entry = entry?;
            let path = entry.path();
            if !entry.file_type()?.is_dir() {
                fs::remove_file(path)?;
            } else if path != flat {
                moved += 1;
                let target = flat.join(moved.to_string());
                open_up(&path)?;
                fs::rename(path, &target)?;
                ahead.push(target);
            }
        }
        if dir != top {
            fs::remove_dir(dir)?;
        }
    }
    fs::remove_dir(flat)?;
    fs::remove_dir(top)
}
