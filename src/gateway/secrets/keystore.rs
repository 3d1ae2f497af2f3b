//! Java's store of trusted certificates, in the JKS format, which every Java reads whatever its default is.

use rustls::pki_types::CertificateDer;
use sha1::{Digest, Sha1};

/// The magic number, and version 2.
const HEADER: [u8; 8] = [0xfe, 0xed, 0xfe, 0xed, 0, 0, 0, 2];
const TRUSTED_CERTIFICATE: u32 = 2;
const DIGEST_LEN: usize = 20;
/// Every `cacerts` has this one.
const PASSWORD: &str = "changeit";
/// The format hashes this between the password and the content.
const DIGEST_SALT: &[u8] = b"Mighty Aphrodite";

pub(super) struct Keystore(Vec<u8>);

impl Keystore {
    pub fn empty() -> Self {
        Self([&HEADER[..], &[0; 4]].concat())
    }

    /// `None` if it has another format.
    pub fn parse(mut bytes: Vec<u8>) -> Option<Self> {
        bytes.truncate(bytes.len().checked_sub(DIGEST_LEN)?);
        (bytes.starts_with(&HEADER) && bytes.len() >= HEADER.len() + 4).then_some(Self(bytes))
    }

    pub fn add(&mut self, certificate: &CertificateDer) {
        let Some(count) = self.0.get_mut(HEADER.len()..).and_then(<[u8]>::first_chunk_mut) else { return };
        let number = u32::from_be_bytes(*count).saturating_add(1);
        *count = number.to_be_bytes();
        self.0.extend(TRUSTED_CERTIFICATE.to_be_bytes());
        self.push_text(&format!("jail-{number}"));
        // When it was added.
        self.0.extend(0u64.to_be_bytes());
        self.push_text("X.509");
        self.0.extend((certificate.len() as u32).to_be_bytes());
        self.0.extend(certificate.iter());
    }

    fn push_text(&mut self, text: &str) {
        self.0.extend((text.len() as u16).to_be_bytes());
        self.0.extend(text.bytes());
    }

    pub fn into_bytes(mut self) -> Vec<u8> {
        let password: Vec<u8> = PASSWORD.encode_utf16().flat_map(u16::to_be_bytes).collect();
        let digest = Sha1::new().chain_update(password).chain_update(DIGEST_SALT).chain_update(&self.0).finalize();
        self.0.extend(digest);
        self.0
    }
}
