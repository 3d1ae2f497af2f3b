//! A loaded config: every token with its policies, under one revision.

use std::path::PathBuf;
use std::sync::Arc;

use super::config::{Config, Secret};
use super::endpoint::Endpoint;
use super::failure::{ApiResult, Code};
use super::tenant::{Question, Tenant, Verdict};
use super::worker::Worker;
use crate::error::{Context, Error, Result, unknown};
use crate::util::digest::digest;

/// The server's policy, which is fixed once it is made.
pub struct Server {
    pub(super) tenants: Vec<Arc<Tenant>>,
    pub(super) worker: Worker,
    pub(super) audit: Option<PathBuf>,
    revision: String,
}

impl Server {
    /// Reads the tokens and loads their profiles.
    ///
    /// Commands start in the current directory if that lies in their workspace, so it should not.
    pub fn new(config: &Config, mut worker: Worker) -> Result<Self> {
        worker.program = worker.program.canonicalize().cannot(format_args!("find {}", worker.program.display()))?;
        let (secrets, mut tenants) = (config.secrets()?, Vec::new());
        let mut fields = format!("{:?}", config.settings);
        for (name, token) in config.tokens() {
            let tenant = Tenant::new(config, name, token, &secrets, &worker)?;
            let (uid, revision) = (tenant.policy.account().uid, tenant.policy.revision());
            fields.push_str(&format!("{name:?} {:?} {:?} {uid} {revision}\n", tenant.scopes, tenant.workspace()));
            tenants.push(tenant.into());
        }
        Ok(Self { tenants, worker, audit: config.audit(), revision: digest(fields, 16) })
    }

    /// Changes with any setting, scope, workspace or profile, and not with a token's secret.
    pub fn revision(&self) -> &str {
        &self.revision
    }

    /// Each token's name, and the endpoints that it can call.
    pub fn tokens(&self) -> impl Iterator<Item = (&str, Vec<Endpoint>)> {
        self.tenants.iter().map(|tenant| (&*tenant.name, tenant.offered().collect()))
    }

    /// Answers as `capabilities/check` would to the token of that name. The only one needs no naming.
    pub fn explain(&self, token: Option<&str>, question: &Question) -> Result<Verdict> {
        let tenant = match (token, &*self.tenants) {
            (None, [only]) => only,
            (None, _) => return Err(Error::new("there are several tokens").with_fix("name one with --token-name")),
            (Some(name), all) => {
                let missing = || unknown("token", name, all.iter().map(|tenant| &*tenant.name));
                all.iter().find(|tenant| tenant.name == name).ok_or_else(missing)?
            }
        };
        tenant.decide(question).map_err(|failure| Error::new(failure.message))
    }

    /// It compares with every token, so its time tells nothing of which came close.
    pub(super) fn authenticate(&self, offered: &Secret) -> ApiResult<&Arc<Tenant>> {
        let found =
            self.tenants.iter().fold(None, |found, tenant| (tenant.secret == *offered).then_some(tenant).or(found));
        found.ok_or_else(|| Code::Unauthorized.because("the token is not known"))
    }
}
