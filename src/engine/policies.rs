//! Fits the policy of an engine and that of its commands to each other.

use std::path::Path;

use super::wiring::JAIL;
use crate::policy::{
    Access, Hosts, Layer, Links, Operation, Origin, Policy, PolicyBuilder, RuleKind, RuleSpec, Rules, UnixSockets,
};
use crate::util::dir::entries;

pub(super) const ENGINE: Origin = Origin::named(Layer::Profile, "jail engine");
const API: Origin = Origin::named(Layer::Mandatory, "the engine's API");

/// What an engine may use beyond its commands' limits, so that they meet those before it does.
const SPARE_TASKS: u32 = 256;

/// The commands' policy as it applies inside the jail of `engine`, which has `rules` and runs `program`.
pub(super) fn for_commands(commands: &Policy, engine: &Policy, rules: &Rules, program: &Path) -> PolicyBuilder {
    let mut builder = PolicyBuilder::new(commands.clone(), ENGINE);
    builder.set_links(Links::Restored);
    builder.use_caches_of_outer_jail();
    for mut api in engine.network().hosts.allow.iter().cloned() {
        api.origin = API;
        builder.network().hosts.deny.push(api);
    }
    // They share the engine's `/tmp`, in place of a new one each.
    for spec in builder.rule_specs() {
        if spec.access == Access::Private && spec.path == Path::new("/tmp") {
            spec.access = Access::Write;
        }
    }
    // The engine runs this file with access to its login.
    builder.add(rules.decide(Operation::Read, JAIL.as_ref()).path, Access::Protect, RuleKind::PROTECT_ONLY);
    // Codex serves its commands with a program of its own, and Claude searches with one. An engine may
    // be installed in its login directory, which is denied, so an implicit grant would not do.
    for (path, rule) in rules.iter() {
        if rule.access == Access::Read && rule.origin.is_file() && !rule.is_jails_own() {
            builder.add(path, Access::Read, RuleKind::Optional);
        }
    }
    builder.add(program, Access::Read, RuleKind::Optional);
    builder
}

/// Adds all that `commands` grants, and of its denies those that leave the login and nesting intact.
pub(super) fn for_engine(engine: Policy, commands: &Policy, hosts: &Hosts, login_dir: &Path) -> PolicyBuilder {
    // It asks for nothing itself, but must have what its commands are granted.
    let ask = commands.switches().ask;
    let mut builder = PolicyBuilder::new(engine.taking_grants(ask.hosts, ask.paths), ENGINE);
    builder.switches().ask.timeout = ask.timeout;
    if ask.paths {
        let is_installation = |spec: &&RuleSpec| spec.access == Access::Read && spec.origin.is_file();
        for spec in Vec::from_iter(builder.policy().rule_specs().iter().filter(is_installation).cloned()) {
            builder.add(spec.path, Access::Protect, RuleKind::PROTECT_ONLY);
        }
    }
    let is_needed = |path: &Path| {
        login_dir.starts_with(path) || ["/proc", "/sys", "/dev", "/run"].iter().any(|dir| path.starts_with(dir))
    };
    builder.inherit(commands, |spec| {
        spec.access != Access::Deny || spec.origin.layer != Layer::Mandatory && !is_needed(&spec.path)
    });
    builder.set_links(Links::Refused);
    // The inner jails keep their records of repositories there.
    let records = commands.provenance_dir();
    if commands.is_guarded() && crate::sandbox::provenance::make_dir(&records).is_ok() {
        builder.add(records, Access::Write, RuleKind::Optional);
        builder.pass_variable("XDG_STATE_HOME");
    }

    let own = &mut builder.network().hosts;
    own.deny.extend(hosts.deny.iter().filter(|deny| !own.allow.iter().any(|api| deny.overrides(api))).cloned());
    own.allow.extend_from_slice(&hosts.allow);
    if commands.switches().unix_sockets != UnixSockets::None {
        builder.switches().unix_sockets = UnixSockets::Visible;
    }
    let limits = builder.limits();
    *limits = *commands.limits();
    if !limits.tasks.required {
        limits.tasks.value.0 += SPARE_TASKS;
    }
    builder
}

/// Shows `dir` writable, with nothing of what it holds now but the entries that `keeps` names.
pub(super) fn open_emptied(builder: &mut PolicyBuilder, dir: &Path, keeps: impl Fn(&str) -> bool) {
    builder.add(dir, Access::Write, RuleKind::Implicit);
    for entry in entries(dir) {
        let (path, Ok(kind)) = (entry.path(), entry.file_type()) else { continue };
        if keeps(&entry.file_name().to_string_lossy()) || holds_grant(builder.policy(), &path) {
            continue;
        }
        if kind.is_symlink() {
            // What it leads to is elsewhere, and shows only if that place does. Neither may change.
            builder.add(path, Access::Protect, RuleKind::PROTECT_ONLY);
        } else {
            builder.rule_specs().retain(|spec| spec.kind != RuleKind::PROTECT_ONLY || spec.path != path);
            builder.add(path, if kind.is_dir() { Access::Private } else { Access::Deny }, RuleKind::Implicit);
        }
    }
}

/// Whether the workspace, or what a profile or a flag grants, lies at `path` or beneath it.
fn holds_grant(policy: &Policy, path: &Path) -> bool {
    let mut written = policy.rule_specs().iter().filter(|spec| spec.origin.is_user_supplied() || spec.origin.is_file());
    policy.workspace().starts_with(path) || written.any(|spec| spec.access.is_visible() && spec.path.starts_with(path))
}
