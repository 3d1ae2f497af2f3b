//! Turns what a command was refused into the smallest profile that adds it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::policy::Operation;
use crate::{Event, Policy, Refusal, Request, Subject};

/// The refusals of one or more runs.
#[derive(Debug, Default)]
pub struct ProfileSuggestion {
    read: BTreeSet<PathBuf>,
    write: BTreeSet<PathBuf>,
    hosts: BTreeSet<String>,
    /// What no grant should or could open, in words.
    withheld: BTreeSet<String>,
}

impl ProfileSuggestion {
    pub fn note(&mut self, refusal: &Refusal) {
        match &refusal.subject {
            Subject::Host { entry: Some(entry), .. } => self.hosts.insert(entry.clone()),
            Subject::Path { path, operation: Operation::Read } if refusal.fix.is_some() => {
                self.read.insert(path.clone())
            }
            // Creating something takes its directory.
            Subject::Path { path, .. } if refusal.fix.is_some() => {
                self.write.insert(path.ancestors().find(|dir| dir.exists()).unwrap_or(path).to_owned())
            }
            // Every C program tries a Unix socket, for a name service cache.
            Subject::SystemCall { .. } => false,
            _ => self.withheld.insert(Event::Refused(refusal.clone()).to_string()),
        };
    }

    /// The profile, in TOML, to add to the `request` that gave `policy`.
    pub fn profile(&self, policy: &Policy, request: &Request) -> String {
        let mut withheld = self.withheld.clone();
        let mut grantable = |path: &&PathBuf| {
            // Trying it finds a mandatory deny behind a link, too.
            let tried = Policy::load(&Request { read: vec![path.to_path_buf()], ..request.clone() })
                .and_then(|policy| policy.rules());
            let problem = match tried {
                _ if policy.account().home.starts_with(path) => "it holds a whole home".to_owned(),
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
        let shown = |path: &&Path| policy.abbreviate(path).display().to_string();
        let writes = write.iter().filter(|path| !is_within(path, &write)).map(shown).collect();
        let reads = read
            .iter()
            .filter(|path| !is_within(path, &read) && !is_within(path, &write) && !write.contains(*path))
            .map(shown)
            .collect();

        let mut profile = toml::Table::new();
        for (table, key, entries) in [
            ("files", "read", reads),
            ("files", "write", writes),
            ("network", "allow", Vec::from_iter(self.hosts.clone())),
        ] {
            if !entries.is_empty() {
                let table = profile.entry(table).or_insert_with(|| toml::Table::new().into());
                table.as_table_mut().map(|table| table.insert(key.into(), entries.into()));
            }
        }
        let mut text = String::from(
            "# What the command asked for and was refused. The command chose these: read them before you grant them.\n",
        );
        text.extend(withheld.iter().map(|line| format!("# {line}\n")));
        text + toml::to_string_pretty(&profile).unwrap_or_default().trim_end()
    }
}
