//! A hash of what a policy says, whatever files, order and format it was said in.

use std::collections::BTreeSet;

use super::Policy;
use crate::rules::Layer;
use crate::util::digest::digest;

impl Policy {
    /// Changes when the merged content does: a rule, a switch, a variable or a limit.
    ///
    /// The workspace and what is built into every jail are not part of it, so one policy has one
    /// revision in every workspace, unless it names paths relative to that.
    pub fn revision(&self) -> String {
        let written =
            self.files.paths.iter().filter(|spec| spec.origin.layer > Layer::Baseline || spec.origin.is_file());
        let mut lines: BTreeSet<String> =
            written.map(|spec| format!("{} {} {:?}", spec.origin.layer, spec.access, spec.path)).collect();
        lines.extend(self.files.globs.iter().map(|glob| format!("{} glob {:?}", glob.origin().layer, glob.absolute())));
        lines.extend(self.files.exceptions.iter().map(|glob| format!("except {:?}", glob.absolute())));
        lines.extend(self.files.empties.iter().map(|glob| format!("empty {:?}", glob.absolute())));
        lines.extend(self.files.caches.all.iter().map(|cache| format!("cache {:?}", cache.path)));
        lines.extend(self.environment.added_to_path.iter().map(|dir| format!("path {dir:?}")));
        lines.extend(self.environment.pass.iter().map(|name| format!("pass {name:?}")));
        lines.extend(self.environment.set.iter().map(|(name, value)| format!("set {name:?} {value:?}")));
        lines.insert(serde_json::json!([self.switches, self.limits]).to_string());
        let network = &self.network;
        let indexed = network.indexes.keys().filter_map(|index| network.site_indexes.get(index)).flatten();
        lines.extend(network.hosts.allow.iter().chain(indexed).map(|rule| format!("allow {rule}")));
        lines.extend(network.hosts.deny.iter().map(|rule| format!("deny {rule}")));
        lines.extend(network.rules.iter().map(|rule| format!("rule {rule}")));
        for (name, secret) in &network.secrets {
            lines.extend(secret.hosts.iter().map(|host| format!("secret {name} {host} {:?}", secret.source)));
        }
        let published: Vec<String> = network.publish.keys().map(ToString::to_string).collect();
        lines.insert(format!("{:?} {{{}}}", network.indexes.keys(), published.join(", ")));
        digest(lines.into_iter().map(|line| line + "\n").collect::<String>(), 16)
    }
}
