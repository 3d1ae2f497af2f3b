//! Lists which secret goes where.

use std::fmt::{self, Display};

use crate::indexes::ResolvedAllowlist;
use crate::policy::{HostRule, Policy};

/// A host that gets a secret, or the login of a package index.
#[derive(Debug, Clone)]
pub struct SecretRoute {
    /// The secret's variable, or the index's alias.
    pub name: String,
    pub host: HostRule,
    /// Where the value comes from, in words.
    pub source: String,
}

impl Display for SecretRoute {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} to {}, from {}", self.name, self.host, self.source)
    }
}

/// Those of a policy. It runs no secret's command.
pub fn secret_routes(policy: &Policy) -> Vec<SecretRoute> {
    let mut routes = Vec::new();
    for (name, secret) in &policy.network().secrets {
        for host in &secret.hosts {
            routes.push(SecretRoute { name: name.clone(), host: host.clone(), source: secret.source.to_string() });
        }
    }
    for login in ResolvedAllowlist::at_start(policy).logins {
        let source = format!("your tool's settings, for downloads from {}", login.path);
        routes.push(SecretRoute { name: login.name.into(), host: login.host, source });
    }
    routes
}
