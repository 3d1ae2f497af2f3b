//! A jail's own certificate authority.

use std::net::IpAddr;

use rcgen::{
    BasicConstraints, CertificateParams, CidrSubnet, DistinguishedName, DnType, Error, ExtendedKeyUsagePurpose,
    GeneralSubtree, IsCa, Issuer, KeyPair, KeyUsagePurpose, NameConstraints,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::rules::{Intercepted, LOOPBACK};
use crate::util::digest::digest;

#[derive(Serialize, Deserialize)]
pub(in crate::gateway) struct Authority {
    name: String,
    /// In PKCS #8.
    key: Zeroizing<Vec<u8>>,
}

impl Authority {
    /// Returns it with its certificate, as PEM. That is valid only for `hosts`.
    pub fn generate(hosts: &Intercepted) -> Result<(Self, String), Error> {
        let key = Zeroizing::new(new_key()?);
        // A jail within a jail trusts two of them, which need different names.
        let name = format!("jail authority {}", digest(key.public_key_raw(), 8));
        let mut params = authority_params(&name);
        params.name_constraints = Some(constraints(hosts));
        let certificate = params.self_signed(&*key)?.pem();
        Ok((Self { name, key: Zeroizing::new(key.serialize_der()) }, certificate))
    }

    /// A server's certificate for a name or an address, and its key.
    pub(super) fn issue(&self, host: &str) -> Result<(CertificateDer<'static>, PrivateKeyDer<'static>), Error> {
        let issuer = Issuer::new(authority_params(&self.name), KeyPair::try_from(self.key.as_slice())?);
        let mut params = CertificateParams::new([host.to_owned()])?;
        params.distinguished_name = named("jail gateway");
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // Python 3.13 requires it.
        params.use_authority_key_identifier_extension = true;
        let key = new_key()?;
        Ok((params.signed_by(&key, &issuer)?.into(), PrivatePkcs8KeyDer::from(key.serialize_der()).into()))
    }
}

/// On the crate's default curve, the authority would add 2 ms to a start.
fn new_key() -> Result<KeyPair, Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

fn named(name: &str) -> DistinguishedName {
    let mut distinguished = DistinguishedName::new();
    distinguished.push(DnType::CommonName, name);
    distinguished
}

fn authority_params(name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = named(name);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    params
}

fn constraints(hosts: &Intercepted) -> NameConstraints {
    let entries = || hosts.with_rules.iter().chain(&hosts.with_secrets);
    let mut names: Vec<&str> = entries().filter_map(|entry| entry.domain()).collect();
    let mut addresses: Vec<IpAddr> = entries().flat_map(|entry| entry.addresses()).copied().collect();
    if addresses.iter().any(|address| LOOPBACK.contains(address)) {
        names.push("localhost");
    }
    // A kind of name with no subtree would have no limit. No server has either of these.
    if names.is_empty() {
        names.push("invalid");
    }
    if addresses.is_empty() {
        addresses.push([0, 0, 0, 0].into());
    }
    let single = |address: IpAddr| CidrSubnet::from_addr_prefix(address, if address.is_ipv4() { 32 } else { 128 });
    let names = names.into_iter().map(|name| GeneralSubtree::DnsName(name.into()));
    let addresses = addresses.into_iter().map(|address| GeneralSubtree::IpAddress(single(address)));
    NameConstraints { permitted_subtrees: names.chain(addresses).collect(), excluded_subtrees: Vec::new() }
}

pub(in crate::gateway) fn certificates_in(pem: &[u8]) -> impl Iterator<Item = CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem).flatten()
}
