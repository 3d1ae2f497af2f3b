//! A token's secret. Only its hash is kept.

use std::io::Read;
use std::path::PathBuf;

use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use crate::error::{Context, Error, Result};

const LENGTH: std::ops::RangeInclusive<usize> = 16..=4096;

#[derive(Clone)]
pub(in crate::serve) struct Secret([u8; 32]);

impl Secret {
    pub fn of(text: &[u8]) -> Self {
        Self(Sha256::digest(text).into())
    }

    /// No error quotes `env` or the text: either may be the secret itself.
    pub fn read(file: Option<PathBuf>, env: Option<&str>) -> Result<Self> {
        let mut text = String::new();
        match (file, env) {
            (Some(path), None) => {
                std::fs::File::open(&path)
                    .and_then(|file| file.take(2 * *LENGTH.end() as u64).read_to_string(&mut text))
                    .cannot(format_args!("read {}", path.display()))?;
            }
            (None, Some(name)) => {
                let unset = Error::new("the variable that `env` names is not set").with_fix("set it to the token");
                text = std::env::var(name).map_err(|_| unset)?;
            }
            _ => return Err(Error::new("a token has either `file` or `env`")),
        }
        let text = text.trim_start_matches('\u{feff}').trim();
        if !LENGTH.contains(&text.len()) || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Error::new("a token is 16 to 4,096 ASCII characters, with no space")
                .with_fix("make one with `head -c 24 /dev/urandom | base64`"));
        }
        Ok(Self::of(text.as_bytes()))
    }
}

/// In constant time.
impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        self.0.ct_eq(&other.0).into()
    }
}
