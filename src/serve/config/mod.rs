//! Reads the server's config, and works out what holds for each endpoint.

mod format;
mod secret;
mod settings;

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub(super) use format::{Rate, Token};
pub(super) use secret::Secret;
pub(super) use settings::EndpointSettings;

use super::endpoint::Endpoint;
use crate::error::{Context, Error, Result};
use crate::policy::format::{Document, Key};
use crate::policy::{Access, Request, is_profile_file};

/// A config file whose words are all known. Reading it touches no token and no workspace.
#[derive(Debug)]
pub struct Config {
    document: Arc<Document>,
    path: PathBuf,
    written: format::ConfigFile,
    pub(super) settings: BTreeMap<Endpoint, EndpointSettings>,
}

impl Config {
    /// Reads a TOML or JSON file. Relative paths to the host's files start at its directory.
    pub fn read(path: &Path) -> Result<Self> {
        let document = Document::read(path, &mut 0)?;
        let written = document.parse()?;
        let path = std::path::absolute(path).cannot(format_args!("find {}", path.display()))?;
        let mut config = Self { document: Arc::new(document), path, written, settings: BTreeMap::new() };
        if config.written.tokens.is_empty() {
            return Err(Error::new("there is no token, and the server never listens without one")
                .at(&config.document.name)
                .with_fix(r#"add tokens.NAME = { file = "NAME.token", workspace = "DIR" }"#));
        }
        config.settings = settings::merge(&config.written).map_err(|(key, error)| config.annotate(&[&key], error))?;
        Ok(config)
    }

    /// Where to listen: on loopback, unless the file says otherwise.
    pub fn listen(&self) -> SocketAddr {
        self.written.listen.unwrap_or(([127, 0, 0, 1], 8700).into())
    }

    pub(super) fn audit(&self) -> Option<PathBuf> {
        self.written.audit.as_deref().map(|path| self.host_path(path))
    }

    pub(super) fn tokens(&self) -> &BTreeMap<String, Token> {
        &self.written.tokens
    }

    /// Reads each token's secret.
    pub(super) fn secrets(&self) -> Result<BTreeMap<&str, Secret>> {
        let mut secrets = BTreeMap::new();
        for (name, token) in self.tokens() {
            let annotate = |error| self.annotate(&["tokens", name], error);
            let file = token.file.as_ref().map(|file| self.host_path(file));
            let secret = Secret::read(file, token.env.as_deref()).map_err(annotate)?;
            if let Some((other_name, _)) = secrets.iter().find(|(_, other)| **other == secret) {
                let error = Error::new(format_args!("`{other_name}` has the same secret"));
                return Err(annotate(error.with_fix("give each token its own")));
            }
            secrets.insert(&**name, secret);
        }
        Ok(secrets)
    }

    pub(super) fn token_files(&self) -> impl Iterator<Item = PathBuf> {
        self.tokens().values().filter_map(|token| Some(self.host_path(token.file.as_ref()?)))
    }

    /// What a token's jails start from.
    pub(super) fn request(&self, token: &Token) -> Request {
        let profile = |name: &String| if is_profile_file(name) { self.host_path(name) } else { name.into() };
        Request {
            profiles: token.profile.0.iter().map(profile).collect(),
            sites: self.written.sites.iter().map(|site| self.host_path(site)).collect(),
            workspace: Some(self.host_path(&token.workspace)),
            user: token.user.clone(),
            ..Request::default()
        }
    }

    /// The files that no jail may get at, each with the most that it may have of them.
    pub(super) fn own_files(&self) -> Vec<(PathBuf, Access)> {
        let tokens = self.tokens().values();
        let hidden = self.token_files().chain(self.audit()).chain([self.path.clone()]);
        let profiles = tokens.flat_map(|token| self.request(token).profiles).filter(|profile| profile.is_absolute());
        hidden.map(|path| (path, Access::Deny)).chain(profiles.map(|path| (path, Access::Protect))).collect()
    }

    pub(super) fn scopes(&self, name: &str, token: &Token) -> Result<BTreeSet<Endpoint>> {
        match &token.scopes {
            Some(scopes) => {
                Endpoint::select_all(scopes).map_err(|error| self.annotate(&["tokens", name, "scopes"], error))
            }
            None => Ok(Endpoint::ALL.iter().copied().collect()),
        }
    }

    fn host_path(&self, written: &str) -> PathBuf {
        match Path::new(written).strip_prefix("~").ok().zip(std::env::home_dir()) {
            Some((rest, home)) => home.join(rest),
            None => self.path.parent().unwrap_or(&self.path).join(written).components().collect(),
        }
    }

    /// Puts file, line and key on an error, which ends the start.
    pub(super) fn annotate(&self, key: &[&str], error: Error) -> Error {
        error.at(Key::new(&self.document, key.join(".").leak()))
    }
}
