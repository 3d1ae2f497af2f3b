//! Turns what a command was refused into the smallest profile that adds it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::indexes::index_of;
use crate::policy::{Operation, UnixSockets};
use crate::{Error, Event, Policy, Refusal, Request, Result, Subject};

/// The refusals of one or more runs.
#[derive(Debug, Default)]
pub struct ProfileSuggestion {
    read: BTreeSet<PathBuf>,
    write: BTreeSet<PathBuf>,
    hosts: BTreeSet<String>,
    needs_unix_sockets: bool,
    /// What no grant should or could open, in words.
    withheld: BTreeSet<String>,
}

impl ProfileSuggestion {
    pub fn note(&mut self, refusal: &Refusal) {
        match &refusal.subject {
            _ if refusal.is_minor => {}
            Subject::Host { entry: Some(entry), .. } => drop(self.hosts.insert(entry.clone())),
            Subject::Path { grant: Some(path), operation: Operation::Read, .. } => drop(self.read.insert(path.clone())),
            Subject::Path { grant: Some(path), .. } => drop(self.write.insert(path.clone())),
            Subject::UnixSocket => self.needs_unix_sockets = true,
            _ => drop(self.withheld.insert(Event::Refused(refusal.clone()).to_string())),
        }
    }

    /// One profile, in TOML, with what the `request` that gave `policy` says and what it lacked.
    pub fn profile(&self, policy: &Policy, request: &Request) -> Result<String> {
        let mut withheld = self.withheld.clone();
        let mut grantable = |path: &&PathBuf| {
            // Trying it finds a mandatory deny behind a link, too.
            let tried = Policy::load(&Request { read: vec![path.to_path_buf()], ..request.clone() })
                .and_then(|policy| policy.rules());
            let problem = match tried {
                Err(error) => error.cause().to_owned(),
                Ok(_) if path.to_str().is_none() => "its name is not UTF-8".to_owned(),
                Ok(_) => return true,
            };
            withheld.insert(crate::printable(&format!("left out {}: {problem}", path.display())));
            false
        };
        let (write, read): (BTreeSet<&Path>, BTreeSet<&Path>) = (
            self.write.iter().filter(&mut grantable).map(PathBuf::as_path).collect(),
            self.read.iter().filter(&mut grantable).map(PathBuf::as_path).collect(),
        );
        let is_within =
            |path: &Path, others: &BTreeSet<&Path>| path.ancestors().skip(1).any(|dir| others.contains(dir));
        let (mut whole, shown) = (request.clone(), |path: &&Path| policy.abbreviate(path));
        whole.write.extend(write.iter().filter(|path| !is_within(path, &write)).map(shown));
        whole.read.extend(
            read.iter()
                .filter(|path| !is_within(path, &read) && !is_within(path, &write) && !write.contains(*path))
                .map(shown),
        );
        for entry in &self.hosts {
            match index_of(entry.split(':').next().unwrap_or(entry), policy) {
                Some(index) => whole.profiles.push(index.add_on().into()),
                None => whole.allow_hosts.push(entry.clone()),
            }
        }
        if self.needs_unix_sockets {
            whole.unix_sockets = Some(UnixSockets::Private);
        }
        // A value may be a secret.
        whole.env.retain(|variable| !variable.as_encoded_bytes().contains(&b'='));
        let mut text = String::from(
            "# With what the command asked for and was refused. The command chose that: read it before you grant it.\n",
        );
        text.extend(withheld.iter().map(|line| format!("# {line}\n")));
        Ok(text + toml::to_string_pretty(&whole.to_profile(policy)?).map_err(Error::new)?.trim_end())
    }
}
