//! The steps that hold the mandatory rules within one bind, wherever that is mounted.

use std::collections::BTreeSet;
use std::ffi::CString;
use std::path::Path;

use rustix::mount::MountAttrFlags;

use crate::error::Result;
use crate::plan::{Source, Step, c_string};
use crate::policy::{Access, MandatoryRules};

pub(super) struct Denies<'a> {
    floor: &'a MandatoryRules,
    /// How many directories of the stage are in use.
    scratches: usize,
}

impl<'a> Denies<'a> {
    pub fn new(floor: &'a MandatoryRules) -> Self {
        Self { floor, scratches: 0 }
    }

    /// For a bind of `source`, which is not denied itself. The steps' paths start at its top.
    pub fn within(&mut self, source: &Path, flags: MountAttrFlags) -> Result<Vec<Step>> {
        let (rules, is_writable) = (&self.floor.rules, !flags.contains(MountAttrFlags::MOUNT_ATTR_RDONLY));
        let relative = |path: &Path| c_string(path.strip_prefix(source).unwrap_or(path));
        let (mut steps, mut pins) = (Vec::new(), BTreeSet::new());
        for (path, rule) in rules.beneath(source).filter(|(path, rule)| *path != source && rule.exists()) {
            if path.parent().and_then(|parent| rules.access(parent)) == Some(Access::Deny) {
                continue;
            }
            let workspace = rules.beneath(path).find(|(_, rule)| rule.access == Access::Write);
            match (rule.access, workspace) {
                (Access::Deny, None) => steps.push(Step::Mask { path: relative(path)? }),
                (Access::Deny, Some((workspace, _))) => {
                    self.scratches += 1;
                    let name = c_string(self.scratches.to_string())?;
                    steps.push(Step::Scratch { path: relative(path)?, name, mode: 0o111 });
                    let way: Vec<&Path> = workspace.ancestors().take_while(|dir| *dir != path).collect();
                    for dir in way.into_iter().rev() {
                        steps.push(Step::Dir { path: relative(dir)? });
                    }
                    let shown = Source::Path(c_string(workspace)?, flags);
                    steps.push(Step::Bind { path: relative(workspace)?, source: shown });
                    steps.push(Step::Seal { path: relative(path)? });
                }
                (Access::Protect, _) if is_writable => steps.push(Step::Narrow { path: relative(path)? }),
                _ => continue,
            }
            pins.extend(path.parent().filter(|_| rule.glob.as_ref().is_none_or(|glob| !glob.is_by_name())));
        }
        // Moving a directory or a link on the way would lead the next start's rule elsewhere.
        pins.extend(self.floor.links.iter().map(|link| &**link).filter(|link| link.starts_with(source)));
        let ways = pins.into_iter().flat_map(|path| path.ancestors().take_while(|dir| *dir != source));
        let pins: BTreeSet<&Path> = ways.filter(|dir| is_writable && rules.access(dir) != Some(Access::Deny)).collect();
        let dirs: Vec<CString> = pins.into_iter().rev().map(relative).collect::<Result<_>>()?;
        steps.extend((!dirs.is_empty()).then(|| Step::Pin { path: c".".into(), dirs }));
        Ok(steps)
    }
}
