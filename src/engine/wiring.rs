//! What ties an engine to its jail, and the places that both engines have there.

use std::ffi::OsString;
use std::fs;
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use crate::error::quoted;
use crate::policy::format::ENGINES;
use crate::util::digest::digest;
use crate::{Context, Error, Policy, Result};

/// A path in the directory that exists only in the engine's jail.
macro_rules! inside {
    ($path:literal) => {
        concat!("/run/jail/engine", $path)
    };
}
pub(super) use inside;

pub(super) const JAIL: &str = "/run/jail/bin/jail";
/// The engine's `HOME`. It has no start-up file that a shell could run outside a command's jail.
pub(super) const HOME: &str = inside!("/home");
/// First on the engine's `PATH`.
pub(super) const BIN: &str = inside!("/bin");
/// The policy of the commands.
pub(super) const POLICY: &str = inside!("/policy.json");

/// Where an engine has its login, and whom it talks to.
pub(super) struct EngineHome {
    pub dir: PathBuf,
    /// The engine's program.
    pub program: PathBuf,
    /// A scripted model, in place of the vendor's.
    pub model: Option<String>,
}

impl EngineHome {
    /// Where the caller has the login and the program of `engine`.
    pub fn find(policy: &Policy, engine: &str) -> Result<Self> {
        let files = ENGINES.all.iter().find(|files| files.name == engine).expect("it is built in");
        let dir = policy
            .callers_variable(&files.variable)
            .map_or_else(|| policy.account().home.join(&files.dir), PathBuf::from);
        let dir = policy.absolute(&dir)?;
        let Some(program) = policy.installed(engine) else {
            return Err(Error::new(format_args!("cannot find `{engine}` on PATH"))
                .with_kind(crate::ErrorKind::NotFound)
                .with_fix("install it outside the workspace and the write grants, where a command could replace it"));
        };
        make_dir(&dir)?;
        Ok(Self { dir: dir.canonicalize().cannot(format_args!("use {}", dir.display()))?, program, model: None })
    }

    /// The directory for what the engine keeps about this workspace alone.
    pub fn state(&self, policy: &Policy) -> PathBuf {
        self.dir.join("jail").join(digest(policy.workspace().as_os_str().as_encoded_bytes(), 12))
    }
}

#[derive(Default)]
pub(super) struct Wiring {
    /// They go before the user's.
    pub arguments: Vec<OsString>,
    pub variables: Vec<(String, OsString)>,
    /// The beginnings of the names of the variables that are the engine's, and never a command's.
    pub own_variables: Vec<String>,
    pub files: Vec<(&'static str, String)>,
    /// Shell scripts in [`BIN`], by name.
    pub scripts: Vec<(&'static str, String)>,
    /// Each link with its target.
    pub links: Vec<(PathBuf, PathBuf)>,
    /// The entries of the login directory that hold the login have one of these in their names.
    pub login: &'static [&'static str],
    /// The directories in the login directory that are this workspace's.
    pub kept: Vec<PathBuf>,
    /// Where its file tools may keep notes on the project.
    pub notes: Option<PathBuf>,
    /// Where else the engine would look for settings.
    pub hidden: Vec<PathBuf>,
    /// The addresses of an API other than the vendor's.
    pub urls: Vec<String>,
}

impl Wiring {
    pub fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.variables.push((name.into(), value.into()));
    }

    /// Gives the engine a variable of the caller's.
    pub fn pass(&mut self, name: &str, policy: &Policy) {
        self.own_variables.push(name.into());
        if let Some(value) = policy.callers_variable(name) {
            self.set(name, value);
        }
    }
}

/// Makes `dir` and those above it, each for the owner of the one that it lies in.
pub(super) fn make_dir(dir: &Path) -> Result<()> {
    let Some(parent) = dir.parent().filter(|_| !dir.is_dir()) else { return Ok(()) };
    make_dir(parent)?;
    let made = fs::DirBuilder::new().recursive(true).mode(0o700).create(dir);
    made.and_then(|()| give_to_owner(dir, parent)).cannot(format_args!("make {}", dir.display()))
}

/// Makes a setting that says nothing: a directory, or a file of the kind that its extension names.
pub(super) fn make_blank(path: &Path) -> Result<()> {
    let Some((extension, parent)) = path.extension().zip(path.parent()) else { return make_dir(path) };
    make_dir(parent)?;
    let made = match fs::File::create_new(path) {
        Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => return Ok(()),
        file => file.and_then(|mut file| file.write_all(if extension == "json" { b"{}\n" } else { b"" })),
    };
    made.and_then(|()| give_to_owner(path, parent)).cannot(format_args!("make {}", path.display()))
}

fn give_to_owner(path: &Path, of: &Path) -> std::io::Result<()> {
    if !rustix::process::geteuid().is_root() {
        return Ok(());
    }
    of.metadata().and_then(|owner| std::os::unix::fs::lchown(path, Some(owner.uid()), Some(owner.gid())))
}

/// The text of a settings file, which is empty if there is none.
pub(super) fn read_settings(file: &Path) -> Result<String> {
    match fs::read_to_string(file) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(String::new()),
        read => read.cannot(format_args!("read {}", file.display())),
    }
}

/// `path` as one word of a shell script.
pub(super) fn shell_quote(path: &Path) -> Result<String> {
    let text = path.to_str().ok_or_else(|| Error::new(format_args!("{} is not UTF-8", path.display())))?;
    Ok(quoted(text))
}
