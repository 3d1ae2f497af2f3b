//! Names the outputs, and puts all of them in the workspace or none.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, FileType, Mode, OFlags};
use rustix::io::Errno;

use super::error::{Code, ConvertError, Result};
use super::pipeline::Part;
use super::staging::Staged;
use super::workspace::{WorkspaceFiles, failure};
use super::{Conversion, Format};
use crate::policy::Operation;

pub(super) struct Destination<'a> {
    workspace: &'a WorkspaceFiles<'a>,
    /// From the workspace's root, with no link in it.
    dir: PathBuf,
    /// The name of a result that is one file.
    name: OsString,
    /// The caller gave that name, and so lets a file of that name go.
    replaces: bool,
}

impl<'a> Destination<'a> {
    /// Fails already where the output could not be written.
    pub fn choose(workspace: &'a WorkspaceFiles<'a>, conversion: &Conversion, stem: &OsStr) -> Result<Self> {
        let mut name = stem.to_owned();
        name.push(format!(".{}", conversion.to));
        let chosen = match &conversion.output {
            None => {
                let dir = workspace.resolve(Operation::Read, conversion.input.parent().unwrap_or(Path::new("")))?;
                Self { workspace, dir, name, replaces: false }
            }
            Some(output) => {
                let path = workspace.resolve(Operation::Write, output)?;
                let is_dir = output.as_os_str().as_encoded_bytes().ends_with(b"/")
                    || workspace.open_resolved(&path, OFlags::PATH | OFlags::DIRECTORY).is_ok();
                match path.parent().zip(path.file_name()).filter(|_| !is_dir) {
                    Some((dir, name)) => {
                        check_output(&workspace.resolve(Operation::Read, &conversion.input)?, &path, conversion.to)?;
                        Self { workspace, dir: dir.to_owned(), name: name.to_owned(), replaces: true }
                    }
                    None => Self { workspace, dir: path, name, replaces: false },
                }
            }
        };
        workspace.as_jails_user(|| {
            let dir = chosen.open_dir()?;
            // The names of pages and sheets are not known yet.
            match conversion.to {
                Format::Png | Format::Csv => Ok(()),
                _ => chosen.check(&dir, &chosen.name).map(drop),
            }
        })?;
        Ok(chosen)
    }

    /// Returns the absolute path of each part.
    pub fn publish(&self, parts: &[Part]) -> Result<Vec<PathBuf>> {
        let names = names(&self.name, parts);
        self.workspace.as_jails_user(|| {
            let dir = self.open_dir()?;
            let earlier = names.iter().map(|name| self.check(&dir, name)).collect::<Result<Vec<_>>>()?;
            for (index, ((name, part), earlier)) in names.iter().zip(parts).zip(earlier).enumerate() {
                let placed = Staged::write(&dir, &part.bytes, earlier).and_then(|staged| match earlier {
                    Some(_) => staged.replace(name),
                    None => staged.add(name),
                });
                if let Err(error) = placed {
                    for placed in names.iter().take(index) {
                        let _ = rustix::fs::unlinkat(&dir, placed, AtFlags::empty());
                    }
                    return Err(match error.kind() {
                        std::io::ErrorKind::AlreadyExists => self.already_exists(name),
                        _ => failure(error, format_args!("write {}", self.dir.join(name).display())),
                    });
                }
            }
            Ok(names.iter().map(|name| self.workspace.root().join(&self.dir).join(name)).collect())
        })
    }

    fn open_dir(&self) -> Result<OwnedFd> {
        self.workspace.open_resolved(&self.dir, OFlags::PATH | OFlags::DIRECTORY).map_err(|error| match error {
            Errno::NOENT | Errno::NOTDIR => Code::Missing
                .because(format_args!("there is no directory {} for the output", self.dir.display()))
                .with_fix("create it first"),
            _ => failure(error, format_args!("write in {}", self.dir.display())),
        })
    }

    /// Whether `name` may be written. Returns the mode of the file that it replaces.
    fn check(&self, dir: &OwnedFd, name: &OsStr) -> Result<Option<Mode>> {
        let path = self.dir.join(name);
        if self.workspace.resolve(Operation::Write, &path)? != path {
            return Err(self.already_exists(name));
        }
        match rustix::fs::statat(dir, name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => Ok(None),
            Err(error) => Err(failure(error, format_args!("write {}", path.display()))),
            Ok(found) if self.replaces && name == self.name && FileType::from_raw_mode(found.st_mode).is_file() => {
                Ok(Some(Mode::from_raw_mode(found.st_mode & 0o777)))
            }
            Ok(_) => Err(self.already_exists(name)),
        }
    }

    fn already_exists(&self, name: &OsStr) -> ConvertError {
        let fix = match name == self.name && !self.replaces {
            true => "to replace it, name it as the output; or name another output",
            false => "remove it, or name another output",
        };
        Code::Exists.because(format_args!("{} exists already", self.dir.join(name).display())).with_fix(fix)
    }
}

/// `report.png` for one part; `report-1.png` and so on for several.
pub(super) fn names(whole: &OsStr, parts: &[Part]) -> Vec<OsString> {
    if parts.len() == 1 {
        return vec![whole.to_owned()];
    }
    let (whole, mut taken) = (Path::new(whole), HashSet::new());
    let name = |part: &Part| {
        // The document chose it.
        let safe = |c: char| if c.is_control() || r#"/\:*?"<>|"#.contains(c) { '_' } else { c };
        let mut label: String = part.label.chars().take(40).map(safe).collect();
        while !taken.insert(label.to_lowercase()) {
            label.push('_');
        }
        let mut name = whole.file_stem().unwrap_or_default().to_owned();
        name.push(format!("-{label}"));
        name.extend(whole.extension().into_iter().flat_map(|extension| [OsStr::new("."), extension]));
        name
    };
    parts.iter().map(name).collect()
}

/// Refuses an output file that can only be a mistake: the input, or one named for another format.
/// It goes by the two names alone.
pub fn check_output(input: &Path, output: &Path, to: Format) -> Result<(), ConvertError> {
    if input == output {
        return Err(Code::Invalid.because("the output would replace the input").with_fix("name another output"));
    }
    match Format::of(output) {
        Some(named) if named != to => Err(Code::Invalid
            .because(format_args!("the output {} would hold {to}", output.display()))
            .with_fix(format_args!("end its name in .{to}, or convert to {named}"))),
        _ => Ok(()),
    }
}
