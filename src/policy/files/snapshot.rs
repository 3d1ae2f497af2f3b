//! A merged policy as data, for a `jail` inside another jail, which has neither the files nor the
//! variables that it was merged from.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Links;
use super::hosting::ENGINE;
use super::specs::{RuleKind, RuleSpec};
use crate::error::{Error, Result};
use crate::policy::environment::{API_KEYS, Environment};
use crate::policy::{
    Count, HostRule, Hosts, Layer, Limit, Origin, Percent, Policy, Request, Size, Switches, ToolConfig,
};
use crate::rules::symlinks::Link;
use crate::rules::{Access, Glob, Node};

#[derive(Serialize, Deserialize)]
pub(crate) struct PolicySnapshot {
    workspace: PathBuf,
    workspace_links: Vec<(PathBuf, PathBuf)>,
    directory: PathBuf,
    /// The caller's and the command's.
    homes: [PathBuf; 2],
    paths: Vec<(PathBuf, Access, RuleKind, Option<Node>, Source)>,
    /// As written, and in full.
    globs: Vec<(PathBuf, String, Source)>,
    policy_files: Vec<PathBuf>,
    has_gateway: bool,
    /// Allowed, then denied.
    hosts: [Vec<(String, Source)>; 2],
    tool_configs: Vec<ToolConfig>,
    variables: Vec<(OsString, OsString)>,
    /// Memory, CPU and tasks, each with whether it is required.
    limits: ((u64, bool), (u32, bool), (u32, bool)),
    switches: Switches,
}

#[derive(Serialize, Deserialize)]
struct Source(Layer, String);

impl Source {
    fn of(origin: &Origin) -> Self {
        let flag = if origin.layer == Layer::Profile { "--profile" } else { "--site" };
        match origin.is_file() && origin.is_user_supplied() {
            true => Self(origin.layer, format!("{flag} {}", origin.source())),
            false => Self(origin.layer, origin.source().to_owned()),
        }
    }

    /// The process ends with the one jail that it starts, so the name may stay until then.
    fn origin(self) -> Origin {
        Origin::named(self.0, self.1.leak())
    }
}

impl PolicySnapshot {
    /// `hosts` and `tool_configs` are what the policy's aliases come to. No API key is handed down.
    pub fn new(policy: &Policy, hosts: &Hosts, tool_configs: Vec<ToolConfig>) -> Self {
        let Policy { files, limits, .. } = policy;
        let listed = |rules: &[HostRule]| rules.iter().map(|r| (r.to_string(), Source::of(&r.origin))).collect();
        let spec = |w: &RuleSpec| (w.path.clone(), w.access, w.kind, w.own.clone(), Source::of(&w.origin));
        let variables = policy.environment().into_iter();
        Self {
            workspace: files.workspace.path.clone(),
            workspace_links: files.workspace.links.iter().map(|l| (l.path.clone(), l.target.clone())).collect(),
            directory: policy.caller.cwd.clone(),
            homes: [policy.caller.home.clone(), policy.account.home.clone()],
            paths: files.paths.iter().map(spec).collect(),
            globs: files.globs.iter().map(|g| (g.written().into(), g.absolute(), Source::of(g.origin()))).collect(),
            policy_files: files.policy_files.clone(),
            has_gateway: files.has_gateway,
            hosts: [listed(&hosts.allow), listed(&hosts.deny)],
            tool_configs,
            variables: variables.filter(|(name, _)| !API_KEYS.iter().any(|key| name == *key)).collect(),
            limits: (
                (limits.memory.value.0, limits.memory.required),
                (limits.cpu.value.0, limits.cpu.required),
                (limits.tasks.value.0, limits.tasks.required),
            ),
            switches: policy.switches.clone(),
        }
    }

    /// Adds a rule for `path`, where that exists.
    pub fn add(&mut self, path: impl Into<PathBuf>, access: Access) {
        let kind = match access {
            Access::Protect => RuleKind::Narrowing,
            // An engine may be installed in its login directory, which is denied.
            Access::Read => RuleKind::Optional,
            _ => RuleKind::Offered,
        };
        self.paths.push((path.into(), access, kind, None, Source::of(&ENGINE)));
    }

    /// Adds a file that exists only in the jail.
    pub fn add_file(&mut self, path: impl Into<PathBuf>, content: impl Into<Vec<u8>>) {
        self.paths.push((
            path.into(),
            Access::Read,
            RuleKind::Offered,
            Some(Node::Synthetic(content.into())),
            Source::of(&ENGINE),
        ));
    }

    /// Gives the jail the `/tmp` of the jail around it, in place of a new one.
    pub fn share_tmp(&mut self) {
        let is_own = |(path, access, ..): &&mut (PathBuf, Access, _, _, _)| {
            *access == Access::Private && path == Path::new("/tmp")
        };
        self.paths.iter_mut().filter(is_own).for_each(|spec| spec.1 = Access::Write);
    }

    pub fn deny_host(&mut self, entry: String) {
        self.hosts[1].push((entry, Source(Layer::Mandatory, "the engine's API".into())));
    }

    pub fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.variables.push((name.into(), value.into()));
    }

    pub fn unset(&mut self, is_secret: impl Fn(&str) -> bool) {
        self.variables.retain(|(name, _)| !is_secret(&name.to_string_lossy()));
    }

    /// The policy, for a command in the current directory.
    pub fn into_policy(self) -> Result<Policy> {
        let mut policy = Policy::load(&Request { workspace: Some(self.workspace.clone()), ..Request::default() })?;
        let Policy { caller, account, files, network, environment, limits, switches, .. } = &mut policy;
        [caller.home, account.home] = self.homes;
        files.workspace.links =
            self.workspace_links.into_iter().map(|(path, target)| Link { path, target, last: false }).collect();
        let spec =
            |(path, access, kind, own, source)| RuleSpec { path, access, origin: Source::origin(source), kind, own };
        files.paths = self.paths.into_iter().map(spec).collect();
        files.globs.clear();
        for (written, absolute, source) in self.globs {
            let (bases, origin) = ([&*self.workspace, &self.directory, Path::new("/")], source.origin());
            let mut globs = bases.into_iter().filter_map(|base| Glob::new(&written, base, caller, origin.clone()).ok());
            let lost = || Error::new(format_args!("the deny glob `{absolute}` cannot be handed to a command"));
            files.globs.push(globs.find(|glob| glob.absolute() == absolute).ok_or_else(lost)?);
        }
        (files.policy_files, files.has_gateway, files.links) = (self.policy_files, self.has_gateway, Links::Restored);

        let [allow, deny] = self.hosts.map(|entries| {
            entries.into_iter().map(|(entry, source)| HostRule::parse(&entry, &source.origin())).collect::<Result<_>>()
        });
        network.hosts = Hosts { allow: allow?, deny: deny? };
        network.tool_configs = self.tool_configs;
        *environment = Environment { set: self.variables.into_iter().collect(), ..Environment::default() };
        let (memory, cpu, tasks) = self.limits;
        limits.memory = Limit { value: Size(memory.0), required: memory.1 };
        limits.cpu = Limit { value: Percent(cpu.0), required: cpu.1 };
        limits.tasks = Limit { value: Count(tasks.0), required: tasks.1 };
        *switches = self.switches;
        Ok(policy)
    }
}
