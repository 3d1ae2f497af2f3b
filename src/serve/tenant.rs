//! One token: its workspace, its jails' policies, and the answer to "may it do this?".

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::config::{Config, EndpointSettings, Secret, Token};
use super::confinement::{for_endpoint, for_token};
use super::endpoint::Endpoint;
use super::failure::{ApiResult, Code, Failure};
use super::path_filter::{self, PathFilter, PathFilters};
use super::process::ProcessTable;
use super::throttle::Throttle;
use super::worker::Worker;
use crate::error::{Error, Result};
use crate::policy::Policy;
use crate::rules::Operation;

pub(super) struct Tenant {
    pub name: String,
    pub secret: Secret,
    pub scopes: BTreeSet<Endpoint>,
    /// The token's profile, before any endpoint narrows it.
    pub policy: Policy,
    pub endpoints: BTreeMap<Endpoint, TenantEndpoint>,
    pub processes: ProcessTable,
}

/// One endpoint, as one token has it.
pub(super) struct TenantEndpoint {
    pub settings: EndpointSettings,
    pub throttle: Throttle,
    /// For an endpoint that starts a jail: its policy, and that policy's filter as of the start.
    pub jail: Option<(Arc<Policy>, PathFilter)>,
}

/// A call to ask about, without making it.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Question {
    pub endpoint: Endpoint,
    /// The path that it acts on; for `move` and `convert`, the source.
    pub path: Option<String>,
    /// The target of `move` or `convert`.
    pub to: Option<String>,
    /// The program and its arguments.
    pub command: Option<Vec<String>>,
}

/// Whether the policy allows a call. What lies in the workspace may still make it fail.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Verdict {
    pub allowed: bool,
    /// The code that the call would be refused with.
    pub code: Option<Code>,
    pub reason: String,
}

/// The two paths that a call can have.
#[derive(Clone, Copy)]
pub(super) enum PathRole {
    Source,
    Target,
}

/// The endpoints whose path rules hold for one path of a call, the call's own first.
fn governing_endpoints(endpoint: Endpoint, role: PathRole) -> Vec<Endpoint> {
    use Endpoint::*;
    match (endpoint, role) {
        (Move, PathRole::Source) => vec![Move, Delete],
        (Move | Convert, PathRole::Target) => vec![endpoint, Upload],
        // They show what files hold.
        (Search | Archive, _) => vec![endpoint, Download],
        _ => vec![endpoint],
    }
}

impl Tenant {
    pub fn new(
        config: &Config,
        name: &str,
        token: &Token,
        secrets: &BTreeMap<&str, Secret>,
        worker: &Worker,
    ) -> Result<Self> {
        let annotate = |error| config.annotate(&["tokens", name], error);
        let (secret, scopes) = (secrets[name].clone(), config.scopes(name, token)?);
        if token.workspace.is_empty() {
            return Err(annotate(Error::new("`workspace` is empty")));
        }
        let policy = for_token(config, &config.request(token), secrets, worker).map_err(annotate)?;
        if policy.workspace().to_str().is_none() {
            return Err(annotate(Error::new("the workspace's path is not UTF-8")));
        }
        let mut endpoints = BTreeMap::new();
        for (&endpoint, settings) in &config.settings {
            let jail = || {
                let policy = for_endpoint(&policy, endpoint, settings, worker)?;
                let filter = PathFilter::new(policy.rules()?, policy.workspace(), settings.allow.as_deref())?;
                Ok((Arc::new(policy), filter))
            };
            let in_endpoint = |error: Error| annotate(error.at(format_args!("for `{endpoint}`")));
            let jail = if endpoint.starts_jail() { Some(jail().map_err(in_endpoint)?) } else { None };
            endpoints.insert(
                endpoint,
                TenantEndpoint { throttle: Throttle::new(settings), settings: settings.clone(), jail },
            );
        }
        Ok(Self { name: name.to_owned(), secret, scopes, policy, endpoints, processes: ProcessTable::default() })
    }

    pub fn workspace(&self) -> &Path {
        self.policy.workspace()
    }

    pub fn endpoint(&self, endpoint: Endpoint) -> &TenantEndpoint {
        &self.endpoints[&endpoint]
    }

    /// Whether the token may call `endpoint` at all.
    pub fn admit(&self, endpoint: Endpoint) -> ApiResult<()> {
        let settings = &self.endpoint(endpoint).settings;
        if !settings.enabled {
            Err(Code::EndpointDisabled.because(format_args!("`{endpoint}` is not enabled on this server")))
        } else if !self.scopes.contains(&endpoint) {
            Err(Code::MissingScope.because(format_args!("this token lacks the scope `{endpoint}`")))
        } else if settings.read_only && endpoint.changes_files() {
            Err(Code::ReadOnly.because(format_args!("`{endpoint}` changes files, and is set to read-only")))
        } else if endpoint == Endpoint::Convert && self.endpoint(Endpoint::Upload).settings.read_only {
            Err(Code::ReadOnly.because("`convert` writes where `upload` may, and that is set to read-only"))
        } else if endpoint == Endpoint::Move {
            let needed = self.admit(Endpoint::Delete).and_then(|()| self.admit(Endpoint::Upload));
            needed.map_err(|why| why.code.because(format_args!("a move needs `delete` and `upload`: {}", why.message)))
        } else {
            Ok(())
        }
    }

    /// The endpoints that the token can call.
    pub fn offered(&self) -> impl Iterator<Item = Endpoint> {
        Endpoint::ALL.iter().copied().filter(|endpoint| self.admit(*endpoint).is_ok())
    }

    /// The filters for one path of a call, its own endpoint's first.
    pub fn filters(&self, endpoint: Endpoint, role: PathRole) -> PathFilters {
        let endpoints = governing_endpoints(endpoint, role);
        PathFilters(endpoints.into_iter().filter_map(|governing| self.filter(governing).cloned()).collect())
    }

    pub fn filter(&self, endpoint: Endpoint) -> Option<&PathFilter> {
        self.endpoint(endpoint).jail.as_ref().map(|(_, filter)| filter)
    }

    /// Why the policy refuses an absolute `path`, if it does.
    pub fn denial_reason(&self, endpoint: Endpoint, role: PathRole, path: &Path) -> Option<String> {
        use Endpoint::*;
        let operation = match (endpoint, role) {
            (Upload | Move | Delete, _) | (_, PathRole::Target) => Operation::Write,
            _ => Operation::Read,
        };
        let walks = matches!(endpoint, List | Search | Archive | Watch);
        governing_endpoints(endpoint, role).into_iter().find_map(|governing| {
            let filter = self.filter(governing)?;
            let why = filter.denial_reason(operation, path).filter(|_| !(walks && filter.can_list(path)))?;
            Some(format!("for `{governing}`, {} {why}", path_filter::relative(self.workspace(), path)))
        })
    }

    pub fn admit_command(&self, endpoint: Endpoint, command: &[String]) -> ApiResult<()> {
        let Some(program) = command.first().filter(|program| !program.is_empty()) else {
            return Err(Code::BadRequest.because("`command` names no program"));
        };
        if command.iter().any(|word| word.contains('\0')) {
            return Err(Code::BadRequest.because("`command` holds a NUL"));
        }
        // The kernel's limits on one argument, and the least that it allows for all.
        let bytes: usize = command.iter().map(|word| word.len() + 9).sum();
        if command.iter().any(|word| word.len() >= 128 << 10) || bytes > 1 << 20 {
            return Err(Code::RequestTooLarge.because("`command` is limited to 128 KiB a word and 1 MiB in all"));
        }
        match &self.endpoint(endpoint).settings.commands {
            Some(commands) if !commands.contains(program) => {
                Err(Code::CommandDenied.because(format_args!("`{program}` is not among the allowed commands")))
            }
            _ => Ok(()),
        }
    }

    /// Touches no file. It fails only if the question is malformed.
    pub fn decide(&self, question: &Question) -> ApiResult<Verdict> {
        match self.refusal(question) {
            Ok(()) => Ok(Verdict { allowed: true, code: None, reason: "the policy allows it".into() }),
            Err(Failure { code, message, .. }) if code.status() == 403 => {
                Ok(Verdict { allowed: false, code: Some(code), reason: message })
            }
            Err(failure) => Err(failure),
        }
    }

    fn refusal(&self, Question { endpoint, path, to, command }: &Question) -> ApiResult<()> {
        let unused = [
            ("path", path.is_some() && !endpoint.takes_paths()),
            ("to", to.is_some() && !matches!(endpoint, Endpoint::Move | Endpoint::Convert)),
            ("command", command.is_some() && !endpoint.takes_command()),
        ];
        if let Some((key, _)) = unused.iter().find(|(_, unused)| *unused) {
            return Err(Code::BadRequest.because(format_args!("`{endpoint}` takes no `{key}`")));
        }
        self.admit(*endpoint)?;
        for (role, written) in [(PathRole::Source, path), (PathRole::Target, to)] {
            let Some(written) = written else { continue };
            if let Some(why) = self.denial_reason(*endpoint, role, &path_filter::absolute(self.workspace(), written)?) {
                return Err(Code::PathDenied.because(why));
            }
        }
        command.as_ref().map_or(Ok(()), |command| self.admit_command(*endpoint, command))
    }
}
