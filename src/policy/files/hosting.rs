//! Widens an engine's policy so that it can start jails with another, and furnishes its jail.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::specs::{RuleKind, RuleSpec};
use crate::policy::{Host, Hosts, Layer, Origin, Policy, UnixSockets};
use crate::rules::Access;

pub(super) const ENGINE: Origin = Origin::named(Layer::Profile, "jail engine");

/// What an engine may use beyond its commands' limits, so that they meet those before it does.
const SPARE_TASKS: u32 = 256;

/// Whether paths lead through the links in writable places.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Links {
    #[default]
    Followed,
    /// For an engine: a command could swap a link in between the check of a path and its use.
    Refused,
    /// For its commands.
    Restored,
}

impl Policy {
    pub(crate) fn links(&self) -> Links {
        self.files.links
    }

    /// Whether a jail with this policy could have chosen what `path` leads to.
    pub fn could_plant(&self, path: &Path) -> bool {
        self.files.writable().leads_through(path)
    }

    /// The directories of the caller's `PATH` that a jail with this policy cannot write.
    pub fn safe_search_path(&self) -> impl Iterator<Item = PathBuf> {
        let dirs = std::env::split_paths(self.callers_variable("PATH").unwrap_or("/usr/bin:/bin".as_ref()));
        dirs.filter(|dir| dir.is_absolute() && !self.could_plant(dir))
    }

    /// Where the caller has `program`, there or in `~/.local/bin`, so that no such jail could have planted it.
    pub fn installed(&self, program: &str) -> Option<PathBuf> {
        let dirs = self.safe_search_path().chain(self.absolute("~/.local/bin".as_ref()).ok());
        dirs.map(|dir| dir.join(program)).find(|path| path.is_file() && !self.could_plant(path))
    }

    /// Adds all that `inner` grants, and of its denies those that leave `needed` and nesting intact.
    pub(crate) fn enclose(&mut self, inner: &Self, hosts: &Hosts, needed: &Path) {
        let breaks = |path: &Path| {
            needed.starts_with(path) || ["/proc", "/sys", "/dev", "/run"].iter().any(|dir| path.starts_with(dir))
        };
        let fits = |spec: &&RuleSpec| match spec.access {
            Access::Deny => spec.origin.layer != Layer::Mandatory && !breaks(&spec.path),
            _ => true,
        };
        self.files.paths.extend(inner.files.paths.iter().filter(fits).cloned());
        self.files.globs = inner.files.globs.clone();
        self.files.policy_files.extend(inner.files.policy_files.iter().cloned());
        self.files.links = Links::Refused;
        self.files.has_guarded_commands = inner.is_guarded();
        // The inner jails keep their records of repositories there.
        let records = inner.provenance_dir();
        if self.files.has_guarded_commands && crate::sandbox::provenance::make_dir(&records).is_ok() {
            self.files.paths.push(RuleSpec::new(records, Access::Write, &ENGINE, RuleKind::Optional));
            self.environment.pass.insert("XDG_STATE_HOME".into());
        }

        let own = self.network.hosts.allow.iter().filter_map(|rule| Host::with_port(&rule.to_string()));
        let own: Vec<_> = own.map(|(host, port)| (host, port.unwrap_or(443))).collect();
        let harmless = hosts.deny.iter().filter(|rule| {
            let alone = Hosts { allow: Vec::new(), deny: vec![(*rule).clone()] };
            own.iter().all(|(host, port)| alone.decide(host, *port).rule.is_none())
        });
        self.network.hosts.deny.extend(harmless.cloned());
        self.network.hosts.allow.extend(hosts.allow.iter().cloned());

        if inner.switches.unix_sockets != UnixSockets::None {
            self.switches.unix_sockets = UnixSockets::Visible;
        }
        self.limits = inner.limits;
        if !self.limits.tasks.required {
            self.limits.tasks.value.0 += SPARE_TASKS;
        }
    }

    /// Shows `dir` writable, with nothing of what it holds now but the entries that `keeps` names.
    pub(crate) fn open_emptied(&mut self, dir: &Path, keeps: impl Fn(&str) -> bool) {
        self.add(dir, Access::Write);
        let is_granted = |path: &Path| {
            let users =
                self.files.paths.iter().filter(|spec| {
                    (spec.origin.is_user_supplied() || spec.origin.is_file()) && spec.access.is_visible()
                });
            users.map(|spec| &*spec.path).chain([self.workspace()]).any(|granted| granted.starts_with(path))
        };
        let entries = dir.read_dir().into_iter().flatten().flatten();
        let others = entries.filter(|entry| !keeps(&entry.file_name().to_string_lossy()) && !is_granted(&entry.path()));
        let others: Vec<_> = others.filter_map(|entry| Some((entry.path(), entry.file_type().ok()?))).collect();
        for (path, kind) in others {
            if kind.is_symlink() {
                // What it leads to is elsewhere, and shows only if that place does. Neither may change.
                self.files.paths.push(RuleSpec::new(path, Access::Protect, &ENGINE, RuleKind::Narrowing));
            } else {
                self.files.paths.retain(|spec| spec.kind != RuleKind::Narrowing || spec.path != path);
                self.add(path, if kind.is_dir() { Access::Private } else { Access::Deny });
            }
        }
    }

    /// Adds a rule for `path`, where that exists.
    pub(crate) fn add(&mut self, path: impl Into<PathBuf>, access: Access) {
        self.files.paths.push(RuleSpec::new(path, access, &ENGINE, RuleKind::Offered));
    }

    /// Adds a file that exists only in the jail.
    pub(crate) fn add_file(&mut self, path: impl Into<PathBuf>, content: impl Into<Vec<u8>>) {
        self.files.paths.push(RuleSpec::made(path, content, &ENGINE));
    }

    pub(crate) fn set(&mut self, name: impl Into<OsString>, value: impl Into<OsString>) {
        self.environment.set.insert(name.into(), value.into());
    }
}
