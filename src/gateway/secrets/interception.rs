//! All that a jail with secrets or rules on requests needs, made before it starts.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fmt::Write;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::sync::Mutex;

use rustix::rand::{GetRandomFlags, getrandom};

use super::source::{self, Source};
use super::trust::certificate_files;
use crate::error::{Context, Error, Result};
use crate::gateway::intercept::{Authority, CredentialSpec, Renewal, SecretText, Vault};
use crate::policy::{HostRule, Policy, RequestRule, Trust};
use crate::rules::Intercepted;
use crate::util::sync::lock;
use crate::util::text::replace;

/// How a placeholder starts, if that leaves enough of it to be random.
const PREFIX: &str = "jail_";
const MIN_RANDOM_LEN: usize = 16;
/// GitHub's name for a token's user. The other forges take any.
const GIT_USER: &str = "x-access-token";

/// What the user's own tool sends to its package index.
#[derive(Clone)]
pub(crate) struct IndexLogin {
    /// The alias of the index.
    pub name: &'static str,
    pub host: HostRule,
    /// Of the index, with a `/` at its end.
    pub path: String,
    /// The value of the `Authorization` header.
    pub authorization: SecretText,
}

pub(crate) struct Interception {
    pub hosts: Intercepted,
    pub trust: Trust,
    pub(super) rules: Vec<RequestRule>,
    pub(super) credentials: Vec<CredentialSpec>,
    /// For each of those.
    pub(super) sources: Vec<Option<Source>>,
    /// The values and the authority's key, in a file in memory that no process has mapped.
    pub(super) vault: Mutex<OwnedFd>,
    /// Holds more of the host's roots.
    pub(super) certificate_dir: Option<PathBuf>,
}

/// The hosts for which the gateway ends TLS, if there are any.
pub(crate) fn intercepted(policy: &Policy, logins: &[IndexLogin]) -> Option<Intercepted> {
    let network = policy.network();
    let of_secrets = network.secrets.values().flat_map(|secret| &secret.hosts);
    let hosts = Intercepted {
        with_rules: network.rules.iter().map(|rule| rule.host.clone()).collect(),
        with_secrets: of_secrets.chain(logins.iter().map(|login| &login.host)).cloned().collect(),
    };
    (!hosts.with_rules.is_empty() || !hosts.with_secrets.is_empty()).then_some(hosts)
}

impl Interception {
    /// Reads the secrets. `certificates` are the files that the user's package tools trust.
    pub fn prepare(policy: &Policy, logins: Vec<IndexLogin>, certificates: &[PathBuf]) -> Result<Option<Self>> {
        let Some(hosts) = intercepted(policy, &logins) else { return Ok(None) };
        let (mut credentials, mut sources, mut values) = (Vec::new(), Vec::new(), Vec::new());
        for (name, secret) in &policy.network().secrets {
            let (value, source) = source::read(name, &secret.source, policy)
                .map_err(|error| secret.origin.annotate(error.at(format_args!("the secret {name}"))))?;
            let renewal = match source {
                None => Renewal::Never,
                Some(Source::File { .. }) => Renewal::File,
                Some(Source::Command { .. }) => Renewal::Command,
            };
            let (name, hosts, placeholder) = (name.clone(), secret.hosts.clone(), placeholder(value.len())?);
            credentials.push(CredentialSpec { name, hosts, placeholder, renewal, index_path: None });
            sources.push(source);
            values.push(value);
        }
        for login in logins {
            credentials.push(CredentialSpec {
                name: login.name.into(),
                hosts: vec![login.host],
                placeholder: placeholder(login.authorization.len())?,
                renewal: Renewal::Never,
                index_path: Some(login.path),
            });
            sources.push(None);
            values.push(login.authorization);
        }
        let (authority, certificate) = Authority::generate(&hosts)
            .map_err(|error| Error::new(format_args!("cannot make the jail's certificate authority: {error}")))?;
        Ok(Some(Self {
            hosts,
            trust: Trust { authority: certificate, files: certificate_files(policy, certificates) },
            rules: policy.network().rules.clone(),
            credentials,
            sources,
            vault: Vault { authority, values }.store().cannot("store the secrets")?.into(),
            certificate_dir: policy.caller().path("SSL_CERT_DIR").filter(|dir| !policy.could_control(dir)),
        }))
    }

    /// Keeps a credential's new `value`, for an interceptor that starts anew.
    pub(super) fn store(&self, credential: usize, value: &SecretText) -> std::io::Result<()> {
        let mut file = lock(&self.vault);
        let mut vault = Vault::load(&file)?;
        if let Some(old) = vault.values.get_mut(credential) {
            *old = value.clone();
        }
        *file = vault.store()?;
        Ok(())
    }

    fn secrets(&self) -> impl Iterator<Item = &CredentialSpec> {
        self.credentials.iter().filter(|credential| credential.is_secret())
    }

    /// Gives each secret's variable its placeholder, and has git use those.
    pub fn set_variables(&self, variables: &mut BTreeMap<OsString, OsString>) -> Result<()> {
        self.replace_values(variables.values_mut())?;
        let mut for_git = String::new();
        for CredentialSpec { name, hosts, placeholder, .. } in self.secrets() {
            variables.insert(name.into(), placeholder.into());
            for host in hosts {
                let has_own_port = host.ports().len() == 1 && host.ports() != [443];
                for scheme in if has_own_port { &["https", "http"][..] } else { &["https"] } {
                    let helper = format!("!f() {{ test $1 != get || echo password={placeholder}; }}; f");
                    let key = format!("credential.{scheme}://{host}");
                    let _ = write!(for_git, "'{key}.username={GIT_USER}' '{key}.helper={helper}' ");
                }
            }
        }
        if !for_git.is_empty() {
            // The user's own come last, and so count.
            let own = variables.remove(OsStr::new("GIT_CONFIG_PARAMETERS")).unwrap_or_default();
            let all = [for_git.as_bytes(), own.as_encoded_bytes()].concat();
            variables.insert("GIT_CONFIG_PARAMETERS".into(), OsString::from_vec(all.trim_ascii().to_vec()));
        }
        Ok(())
    }

    /// Puts its placeholder wherever one of `texts` holds a secret's value.
    pub fn replace_values<'a>(&self, texts: impl Iterator<Item = &'a mut OsString>) -> Result<()> {
        let vault = Vault::load(&lock(&self.vault)).cannot("read the secrets")?;
        for text in texts {
            for (secret, value) in self.secrets().zip(&vault.values) {
                // A rotated value may have another length.
                let placeholder: String = secret.placeholder.chars().cycle().take(value.len()).collect();
                if let Some(replaced) = replace(text.as_encoded_bytes(), value, &placeholder) {
                    *text = OsString::from_vec(replaced);
                }
            }
        }
        Ok(())
    }
}

/// It is as long as its value, so that replacing one by the other changes no length in any protocol.
fn placeholder(length: usize) -> Result<String> {
    const CHARACTERS: &[u8] = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
    let prefix = if length >= PREFIX.len() + MIN_RANDOM_LEN { PREFIX } else { "" };
    let mut random = vec![0; length - prefix.len()];
    // The kernel fills this many at once, whatever signal comes.
    for part in random.chunks_mut(256) {
        getrandom(part, GetRandomFlags::empty()).cannot("make a placeholder")?;
    }
    let characters = random.iter().map(|byte| char::from(CHARACTERS[usize::from(*byte) % CHARACTERS.len()]));
    Ok(prefix.chars().chain(characters).collect())
}
