//! Reads a secret's value. No error holds any of it.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use zeroize::Zeroizing;

use crate::error::{Context, Error, Result};
use crate::gateway::intercept::{MAX_SECRET_LEN, MIN_SECRET_LEN, SecretText};
use crate::policy::{Operation, Policy, SecretSource};
use crate::rules::symlinks::Resolver;
use crate::sys::descriptors::becomes_readable;
use crate::util::small_file;

/// A password manager may ask the user first.
const TIMEOUT: Duration = Duration::from_secs(60);

/// A source that can be read again, and that no jail with the policy can steer.
pub(super) enum Source {
    File {
        path: PathBuf,
        /// A jail could have made a link on the way.
        is_in_writable_place: bool,
    },
    Command {
        program: PathBuf,
        arguments: Vec<String>,
        variables: Vec<(OsString, OsString)>,
    },
}

/// Returns the value, and where a newer one would come from.
pub(super) fn read(name: &str, source: &SecretSource, policy: &Policy) -> Result<(SecretText, Option<Source>)> {
    let source = match source {
        SecretSource::Variable => {
            let value = policy.callers_variable(name).ok_or_else(|| {
                Error::new("no such variable is set")
                    .with_fix(format_args!("export it, or give `secrets.{name}.from` in a profile"))
            })?;
            return Ok((checked(value.as_encoded_bytes())?, None));
        }
        SecretSource::File(path) => {
            refuse_visible_links(path, policy)?;
            Source::File { path: path.clone(), is_in_writable_place: policy.could_control(path) }
        }
        SecretSource::Command(words) => command(words, policy)?,
    };
    Ok((source.read()?, Some(source)))
}

fn command(words: &[String], policy: &Policy) -> Result<Source> {
    let expand = |word: &String| if word.starts_with("~/") { policy.absolute(word.as_ref()) } else { Ok(word.into()) };
    let paths = words.iter().map(expand).collect::<Result<Vec<PathBuf>>>()?;
    if paths.iter().any(|path| names_writable_place(&path.to_string_lossy(), policy)) {
        return Err(Error::new("its command names a place which the jail can write")
            .with_fix("move that out of the workspace and the write grants"));
    }
    let Some((first, arguments)) = paths.split_first() else { return Err(Error::new("its command is empty")) };
    let program = match first.to_str() {
        _ if first.is_absolute() => Some(first.clone()),
        Some(name) if !name.contains('/') => policy.installed(name),
        _ => None,
    };
    let program = program.ok_or_else(|| {
        Error::new(format_args!("`{}` is not on PATH, in a place that the jail cannot write", first.display()))
            .with_fix("give the program's whole path")
    })?;
    if policy.could_control(&policy.caller().home) {
        return Err(Error::new("the jail can write your home, where its command finds its settings")
            .with_fix("grant less, or take the secret from a variable or a file"));
    }
    let mut variables = policy.caller().env.clone();
    // As PYTHONPATH does, it may have the program load what the jail has written.
    variables.retain(|_, value| !names_writable_place(&value.to_string_lossy(), policy));
    variables.insert("PATH".into(), std::env::join_paths(policy.safe_search_path()).unwrap_or_default());
    let arguments = arguments.iter().map(|word| word.to_string_lossy().into_owned()).collect();
    Ok(Source::Command { program, arguments, variables: variables.into_iter().collect() })
}

/// Whether `text` holds such a path, alone, in a list or among options.
fn names_writable_place(text: &str, policy: &Policy) -> bool {
    let items = text.split([':', '=', '"', '\'', ',', ';']);
    let mut paths =
        items.clone().chain(items.flat_map(str::split_whitespace)).filter_map(|item| item.get(item.find('/')?..));
    text.contains(&*policy.workspace().to_string_lossy()) || paths.any(|path| policy.could_control(path.as_ref()))
}

/// A link may be changed to lead to a new file, which no rule denies.
fn refuse_visible_links(file: &Path, policy: &Policy) -> Result<()> {
    let links = Resolver::default().resolve(file).links;
    if links.is_empty() {
        return Ok(());
    }
    let rules = policy.rules()?;
    let is_shown = |dir: &&Path| dir.parent().is_some() && rules.decide(Operation::Read, dir).allowed;
    match links.iter().filter_map(|link| link.path.parent()).find(is_shown) {
        Some(dir) => Err(Error::new(format_args!(
            "its file is reached through a link in {}, which the jail sees",
            dir.display()
        ))
        .with_fix("name the file itself, or deny that directory")),
        None => Ok(()),
    }
}

impl Source {
    pub fn read(&self) -> Result<SecretText> {
        // It never grows, so that no copy is left behind.
        let mut bytes = Zeroizing::new(Vec::with_capacity(2 * MAX_SECRET_LEN));
        match self {
            Self::File { path, is_in_writable_place } => read_file(path, *is_in_writable_place, &mut bytes)?,
            Self::Command { program, arguments, variables } => {
                let mut command = Command::new(program);
                command.args(arguments).env_clear().envs(variables.iter().cloned()).current_dir("/");
                run(&mut command, &mut bytes).map_err(|error| error.at(program.display()))?;
            }
        }
        checked(&bytes)
    }
}

fn read_file(path: &Path, refuses_links: bool, bytes: &mut Vec<u8>) -> Result<()> {
    let doing = format!("read {}", path.display());
    let file = small_file::open_if_present(path).cannot(&doing)?;
    let file = file.ok_or_else(|| Error::new(format_args!("{} is missing, or is no file", path.display())))?;
    if refuses_links && path.canonicalize().cannot(&doing)? != path {
        return Err(Error::new(format_args!("{} has a link in it, which a jail could have made", path.display()))
            .with_fix("name the file itself"));
    }
    file.take(MAX_SECRET_LEN as u64 + 1).read_to_end(bytes).cannot(&doing).map(drop)
}

/// What it writes on stderr may hold the value, and so is dropped.
fn run(command: &mut Command, bytes: &mut Vec<u8>) -> Result<()> {
    let mut child =
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().cannot("run it")?;
    let output = child.stdout.take().map(|output| File::from(OwnedFd::from(output)));
    let read = output.map_or(Ok(()), |output| read_until_timeout(output, bytes));
    if read.is_err() || bytes.len() > MAX_SECRET_LEN {
        let _ = child.kill();
    }
    let status = child.wait().cannot("wait for it")?;
    read.cannot("read its output")?;
    if !status.success() && bytes.len() <= MAX_SECRET_LEN {
        return Err(Error::new(format_args!("it failed with {status}")).with_fix("run it yourself to see why"));
    }
    Ok(())
}

fn read_until_timeout(mut output: File, bytes: &mut Vec<u8>) -> io::Result<()> {
    let (deadline, mut piece) = (Instant::now() + TIMEOUT, Zeroizing::new([0; 4096]));
    while bytes.len() <= MAX_SECRET_LEN {
        if !becomes_readable(&output, deadline.saturating_duration_since(Instant::now())) {
            return Err(io::ErrorKind::TimedOut.into());
        }
        match output.read(&mut *piece)? {
            0 => break,
            length => bytes.extend(piece.iter().take(length)),
        }
    }
    Ok(())
}

/// Without the space and the byte order mark that an editor leaves around it.
fn checked(bytes: &[u8]) -> Result<SecretText> {
    let value = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii();
    let text = str::from_utf8(value).ok().filter(|text| text.chars().all(|c| c == ' ' || c.is_ascii_graphic()));
    match text {
        _ if bytes.len() > MAX_SECRET_LEN => Err(Error::new("its value is longer than the limit of 16 KiB")),
        None => Err(Error::new("its value is not one line of ASCII, which a header needs")
            .with_fix("give the token alone, saved as UTF-8")),
        Some("") => Err(Error::new("its value is empty")),
        Some(text) if text.len() < MIN_SECRET_LEN => Err(Error::new(format_args!(
            "its value has fewer than {MIN_SECRET_LEN} characters, so it cannot be told from other text in a response"
        ))),
        Some(text) => Ok(Zeroizing::new(text.to_owned())),
    }
}
