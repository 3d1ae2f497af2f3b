//! What is valid in a policy, and probably not meant.

use std::path::Path;

use super::{Policy, files};
use crate::error::{Error, quoted};
use crate::rules::symlinks::Resolver;
use crate::rules::{Access, Layer, Node, Operation, Rules};
use crate::sys::users;

/// Their members can start a privileged container, which is as good as being root.
const ROOT_EQUIVALENT: [&str; 3] = ["docker", "lxd", "incus-admin"];

impl Policy {
    /// Warnings about this policy and the account that it runs under.
    pub fn lints(&self, rules: &Rules) -> Vec<Error> {
        let mut lints = Vec::new();
        if let Some((_, rule)) = rules.above(Path::new("/")).find(|(_, rule)| rule.globs_apply) {
            let lint =
                Error::new(format_args!("a grant of / lets the jail {} every file that its user can", rule.access));
            lints.push(rule.origin.annotate(
                lint.with_fix("grant the directories that it needs; `mode = \"broad\"` at least hides the homes"),
            ));
        }
        for file in &self.files.policy_files {
            let decision = rules.decide(Operation::Write, file);
            let lies_in_writable = rules.above(&decision.path).any(|(_, rule)| rule.access == Access::Write);
            let shown = file.display();
            let cause = match decision.allowed {
                true => format!("the jail could write the policy file {shown}"),
                false if lies_in_writable => {
                    format!(
                        "the policy file {shown} lies in a writable place: a jail that does not use it could write it"
                    )
                }
                false => continue,
            };
            lints.push(Error::new(cause).with_fix("move it out of the workspace and the write grants"));
        }
        let writable = rules
            .iter()
            .filter(|(_, rule)| rule.access == Access::Write && matches!(rule.node, Node::Dir | Node::File));
        lints.extend(writable.filter_map(|(path, _)| files::read_only_here(path)));
        lints.extend(self.cancelled_grants(rules));
        lints.extend(self.root_equivalent_groups());
        lints
    }

    fn cancelled_grants(&self, rules: &Rules) -> impl Iterator<Item = Error> {
        let grants = self.files.paths.iter().filter(|spec| spec.access.is_visible() && spec.origin.is_user_supplied());
        grants.filter_map(|spec| {
            let path = Resolver::default().resolve(&spec.path).path;
            let (matched, glob) = rules.globs.matching_above(&path)?;
            let lint =
                Error::new(format_args!("the deny glob {} cancels the grant of {}", glob.written(), path.display()));
            Some(spec.origin.annotate(match glob.origin().layer {
                Layer::Mandatory => lint.with_fix("no flag lifts a site's deny: drop the grant"),
                _ => lint.with_fix(format_args!("add `--except {}`", quoted(matched.display()))),
            }))
        })
    }

    fn root_equivalent_groups(&self) -> impl Iterator<Item = Error> {
        let account = &self.account;
        let mut groups = users::groups_of(&account.name, account.gid);
        if account.uid == self.caller.uid {
            groups.extend(rustix::process::getgroups().unwrap_or_default().iter().map(|group| group.as_raw()));
        }
        let names: Vec<String> = groups.into_iter().filter_map(users::group_name).collect();
        ROOT_EQUIVALENT.into_iter().filter(move |group| names.iter().any(|name| name == group)).map(|group| {
            Error::new(format_args!(
                "`{}` is in the `{group}` group, so whatever leaves the jail is root",
                account.name
            ))
            .with_fix("run agents under a dedicated account")
        })
    }
}
