//! The steps that hold the mandatory rules within one bind, wherever that is mounted.

use std::collections::BTreeSet;
use std::ffi::CString;
use std::path::Path;

use rustix::mount::MountAttrFlags;

use crate::error::Result;
use crate::policy::{Access, MandatoryRules};
use crate::sandbox::spec::{Action, BindSource, Step, c_string};

/// For a bind of `source`, which is not denied itself. The steps' paths start at its top.
pub(super) fn within(mandatory: &MandatoryRules, source: &Path, flags: MountAttrFlags) -> Result<Vec<Step>> {
    let (rules, is_writable) = (&mandatory.rules, !flags.contains(MountAttrFlags::MOUNT_ATTR_RDONLY));
    let relative = |path: &Path| c_string(path.strip_prefix(source).unwrap_or(path));
    let (mut steps, mut pins) = (Vec::new(), BTreeSet::new());
    for (path, rule) in rules.beneath(source).filter(|(path, rule)| *path != source && rule.exists()) {
        if path.parent().and_then(|parent| rules.access(parent)) == Some(Access::Deny) {
            continue;
        }
        let workspace = rules.beneath(path).find(|(_, rule)| rule.access == Access::Write);
        match (rule.access, workspace) {
            (Access::Deny, None) => steps.push(Step::exact(relative(path)?, Action::Mask)),
            (Access::Deny, Some((workspace, _))) => {
                steps.push(Step::exact(relative(path)?, Action::BindScratch { mode: 0o111 }));
                let way: Vec<&Path> = workspace.ancestors().take_while(|dir| *dir != path).collect();
                for dir in way.into_iter().rev() {
                    steps.push(Step::exact(relative(dir)?, Action::Dir { mode: 0o755 }));
                }
                let shown = BindSource::new(workspace, true, flags)?;
                steps.push(Step::exact(relative(workspace)?, Action::Bind(shown)));
                steps.push(Step::exact(relative(path)?, Action::Seal));
            }
            (Access::Protect, _) if is_writable => steps.push(Step::exact(relative(path)?, Action::BindReadOnly)),
            _ => continue,
        }
        pins.extend(path.parent().filter(|_| rule.glob.as_ref().is_none_or(|glob| !glob.is_by_name())));
    }
    // Moving a directory or a link on the way would lead the next start's rule elsewhere.
    pins.extend(mandatory.links.iter().map(|link| &**link).filter(|link| link.starts_with(source)));
    let ways = pins.into_iter().flat_map(|path| path.ancestors().take_while(|dir| *dir != source));
    let pins: BTreeSet<&Path> = ways.filter(|dir| is_writable && rules.access(dir) != Some(Access::Deny)).collect();
    let dirs: Vec<CString> = pins.into_iter().rev().map(relative).collect::<Result<_>>()?;
    if !dirs.is_empty() {
        steps.push(Step::exact(c".".into(), Action::Pin { dirs }));
    }
    Ok(steps)
}
