//! Java's store of trusted certificates, in the JKS format, which every Java reads whatever its default is.

use std::fs::File;
use std::io::{self, Read};

use sha1::{Digest, Sha1};

use crate::gateway::intercept::certificates_in;
use crate::rules::FileEdit;

/// The magic number, and version 2. The number of entries follows.
const MAGIC: [u8; 8] = [0xfe, 0xed, 0xfe, 0xed, 0, 0, 0, 2];
const HEADER_LEN: u64 = 12;
const TRUSTED_CERTIFICATE: u32 = 2;
const DIGEST_LEN: u64 = 20;
/// Every `cacerts` has this one.
const PASSWORD: &str = "changeit";
/// The format hashes this between the password and the content.
const DIGEST_SALT: &[u8] = b"Mighty Aphrodite";

/// Adds the certificates in `pem` to `store`. If that has another format, the `roots` take the place of its own.
pub(super) fn add_to(mut store: File, pem: &str, roots: impl FnOnce() -> String) -> io::Result<FileEdit> {
    let (mut magic, mut count) = ([0; 8], [0; 4]);
    store.read_exact(&mut magic)?;
    store.read_exact(&mut count)?;
    let (mut count, kept, pem) = if magic == MAGIC {
        (u32::from_be_bytes(count), HEADER_LEN..store.metadata()?.len().saturating_sub(DIGEST_LEN), pem.to_owned())
    } else {
        (0, 0..0, roots() + pem)
    };
    let mut tail = Vec::new();
    for certificate in certificates_in(pem.as_bytes()) {
        count = count.saturating_add(1);
        push_entry(&mut tail, &format!("jail-{count}"), &certificate);
    }
    let head = [&MAGIC[..], &count.to_be_bytes()].concat();
    let password: Vec<u8> = PASSWORD.encode_utf16().flat_map(u16::to_be_bytes).collect();
    let mut digest = Sha1::new().chain_update(password).chain_update(DIGEST_SALT).chain_update(&head);
    io::copy(&mut store.take(kept.end.saturating_sub(kept.start)), &mut digest)?;
    tail.extend(digest.chain_update(&tail).finalize());
    Ok(FileEdit { head, kept, tail })
}

fn push_entry(entries: &mut Vec<u8>, alias: &str, certificate: &[u8]) {
    let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
    entries.extend(TRUSTED_CERTIFICATE.to_be_bytes());
    entries.extend(text(alias));
    // When it was added.
    entries.extend(0u64.to_be_bytes());
    entries.extend(text("X.509"));
    entries.extend((certificate.len() as u32).to_be_bytes());
    entries.extend(certificate);
}
