//! What all of the interceptor's connections share.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex};

use rustls::crypto::CryptoProvider;
use rustls::pki_types::ServerName;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::sync::Semaphore;

use super::authority::{Authority, certificates_in};
use super::credentials::Credential;
use super::protocol::{InterceptorSetup, Vault};
use super::supervisor::SupervisorLink;
use crate::rules::{RequestMatcher, RequestRule};
use crate::util::sync::lock;

/// An entry such as `*.example.org` has any number of names.
const MAX_CERTIFICATES: usize = 256;
/// For all the bodies that are kept, so that their requests can be sent again.
const MAX_KEPT_BYTES: usize = 32 << 20;

pub(super) struct State {
    pub supervisor: SupervisorLink,
    pub rules: Vec<RequestMatcher>,
    pub credentials: Vec<Credential>,
    /// With no ALPN protocols.
    pub client: ClientConfig,
    /// A permit for each byte.
    pub room_for_bodies: Semaphore,
    authority: Authority,
    provider: Arc<CryptoProvider>,
    certificates: Mutex<BTreeMap<String, Arc<CertifiedKey>>>,
}

impl State {
    pub fn new(supervisor: SupervisorLink, setup: InterceptorSetup, vault: Vault) -> io::Result<Self> {
        #[expect(deprecated, reason = "it lacks post-quantum key exchange, as the threat model says")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates_in(setup.roots.as_bytes()));
        let client = ClientConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions();
        let rules = setup.rules.into_iter().map(RequestRule::compile).collect::<Result<_, _>>();
        let credentials = setup.credentials.into_iter().zip(vault.values).enumerate();
        Ok(Self {
            supervisor,
            rules: rules.map_err(io::Error::other)?,
            credentials: credentials.map(|(index, (spec, value))| Credential::new(index, spec, value)).collect(),
            client: client.map_err(io::Error::other)?.with_root_certificates(roots).with_no_client_auth(),
            room_for_bodies: Semaphore::new(MAX_KEPT_BYTES),
            authority: vault.authority,
            provider,
            certificates: Mutex::default(),
        })
    }

    /// For answering as `name`.
    pub fn server_config(&self, name: &ServerName) -> io::Result<ServerConfig> {
        let certificate = Arc::new(SingleCertAndKey::from(self.certificate(&name.to_str())?));
        let builder = ServerConfig::builder_with_provider(self.provider.clone()).with_safe_default_protocol_versions();
        let mut config = builder.map_err(io::Error::other)?.with_no_client_auth().with_cert_resolver(certificate);
        // No later connection has this config, so none could resume.
        config.send_tls13_tickets = 0;
        Ok(config)
    }

    fn certificate(&self, name: &str) -> io::Result<Arc<CertifiedKey>> {
        let mut certificates = lock(&self.certificates);
        if let Some(known) = certificates.get(name) {
            return Ok(known.clone());
        }
        if certificates.len() >= MAX_CERTIFICATES {
            certificates.clear();
        }
        let (certificate, key) = self.authority.issue(name).map_err(io::Error::other)?;
        let new = Arc::new(CertifiedKey::from_der(vec![certificate], key, &self.provider).map_err(io::Error::other)?);
        certificates.insert(name.into(), new.clone());
        Ok(new)
    }
}
