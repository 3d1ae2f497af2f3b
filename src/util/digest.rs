//! Short names for long things.

use sha2::{Digest, Sha256};

/// The first `length` bytes of the SHA-256 of `content`, in hexadecimal.
pub(crate) fn digest(content: impl AsRef<[u8]>, length: usize) -> String {
    Sha256::digest(content).iter().take(length).map(|byte| format!("{byte:02x}")).collect()
}
