//! Parses the command line, and reads the descriptors that it names.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use rustix::mount::MountAttrFlags;
use rustix::thread::UnshareFlags;

use super::capabilities::Changes;
use super::flags;
use crate::error::{Context, Error, Result};
use crate::sandbox::spec::{ProcessOptions, c_string, set_variable};
use crate::sys::inherited;
use crate::sys::seccomp::Instruction;

pub(super) enum Parsed {
    Help,
    Version,
    Run(Box<Options>, CallerFds),
}

/// What a flag asks to have at a destination.
pub(super) enum MountKind {
    Bind { source: PathBuf, flags: MountAttrFlags, optional: bool },
    BindOpen { source: OwnedFd, flags: MountAttrFlags },
    Proc,
    Devices,
    Queues,
    Tmpfs { size: Option<u64> },
    Dir,
    Link(OsString),
    File(Vec<u8>),
    Data { content: Vec<u8>, flags: MountAttrFlags },
    Seal,
    Chmod(u32),
}

pub(super) struct MountOption {
    pub kind: MountKind,
    pub path: PathBuf,
    /// From `--perms`.
    pub mode: Option<u32>,
}

pub(super) struct Options {
    pub namespaces: UnshareFlags,
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    pub mounts: Vec<MountOption>,
    pub launch: Launch,
    pub capabilities: Changes,
    pub process: ProcessOptions,
    pub as_pid_1: bool,
}

/// The command, and what it starts with.
#[derive(Default)]
pub(super) struct Launch {
    pub words: Vec<OsString>,
    pub name: Option<OsString>,
    pub directory: Option<OsString>,
    pub variables: Vec<(OsString, OsString)>,
}

/// The descriptors that flags name, and that stay in use.
#[derive(Default)]
pub(super) struct CallerFds {
    /// The caller maps the ids, and says on this when it has.
    pub mapper: Option<File>,
    pub sync: Option<OwnedFd>,
    pub block: Option<OwnedFd>,
    pub info: Option<File>,
    pub status: Option<File>,
}

const ALL: UnshareFlags = UnshareFlags::NEWUSER
    .union(UnshareFlags::NEWIPC)
    .union(UnshareFlags::NEWPID)
    .union(UnshareFlags::NEWNET)
    .union(UnshareFlags::NEWUTS)
    .union(UnshareFlags::NEWCGROUP);

type Words = std::iter::Peekable<std::vec::IntoIter<OsString>>;

struct Parser {
    options: Options,
    fds: CallerFds,
    /// `--perms` and `--size`, until the flag that they are for.
    mode: Option<u32>,
    size: Option<u64>,
    /// `--unshare-user` itself was given.
    names_user: bool,
    /// The filters are from `--seccomp`.
    single_filter: bool,
    answer: Option<Parsed>,
}

pub(super) fn parse(words: Vec<OsString>) -> Result<Parsed> {
    let options = Options {
        namespaces: UnshareFlags::empty(),
        uid: None,
        gid: None,
        mounts: Vec::new(),
        launch: Launch { variables: std::env::vars_os().collect(), ..Launch::default() },
        capabilities: Changes::default(),
        process: ProcessOptions::default(),
        as_pid_1: false,
    };
    let mut parser = Parser {
        options,
        fds: CallerFds::default(),
        mode: None,
        size: None,
        names_user: false,
        single_filter: false,
        answer: None,
    };
    let mut words = words.into_iter().peekable();
    parser.flags(&mut words, false)?;
    parser.options.launch.words = words.collect();
    parser.answer.take().map_or_else(|| parser.finish(), Ok)
}

impl Parser {
    /// Takes the words up to the command.
    fn flags(&mut self, words: &mut Words, from_file: bool) -> Result<()> {
        while let Some(flag) = words.next_if(|word| word.as_bytes().starts_with(b"-")) {
            let flag = flag.to_string_lossy();
            let mut values = Values { flag: &flag, words };
            match &*flag {
                "--" => {}
                "--help" => self.answer = Some(Parsed::Help),
                "--version" => self.answer = Some(Parsed::Version),
                "--args" if from_file => return Err(Error::new("--args cannot come from another --args")),
                "--args" => self.flags(&mut split(&values.content()?), true)?,
                "--perms" | "--size" => self.modifier(&mut values)?,
                _ => self.flag(&mut values)?,
            }
            if flag == "--" || self.answer.is_some() {
                break;
            }
        }
        Ok(())
    }

    fn modifier(&mut self, values: &mut Values) -> Result<()> {
        let is_repeated = match values.flag {
            "--perms" => self.mode.replace(values.mode()?).is_some(),
            _ => self.size.replace(values.number(10, 1..=u64::MAX >> 1, "a number of bytes above 0")?).is_some(),
        };
        if is_repeated { Err(Error::new(format_args!("{} is given twice for one flag", values.flag))) } else { Ok(()) }
    }

    fn flag(&mut self, values: &mut Values) -> Result<()> {
        match self.kind(values)? {
            Some(kind) => {
                let has_mode = matches!(
                    kind,
                    MountKind::Tmpfs { .. } | MountKind::Dir | MountKind::File(_) | MountKind::Data { .. }
                );
                let mode = self.mode.take_if(|_| has_mode);
                self.options.mounts.push(MountOption { kind, path: values.word()?.into(), mode });
            }
            None => self.setting(values)?,
        }
        match (self.mode, self.size) {
            (Some(_), _) => Err(Error::new(format_args!("--perms does not apply to {}", values.flag))
                .with_fix("put it right before --dir, --file, --tmpfs, --bind-data or --ro-bind-data")),
            (_, Some(_)) => Err(Error::new(format_args!("--size does not apply to {}", values.flag))
                .with_fix("put it right before --tmpfs")),
            _ => Ok(()),
        }
    }

    /// For a flag about the filesystem: all of it but the destination.
    fn kind(&mut self, values: &mut Values) -> Result<Option<MountKind>> {
        let flag = values.flag;
        let mut flags = MountAttrFlags::MOUNT_ATTR_NOSUID;
        flags.set(MountAttrFlags::MOUNT_ATTR_NODEV, !flag.starts_with("--dev-"));
        flags.set(MountAttrFlags::MOUNT_ATTR_RDONLY, flag.starts_with("--ro-"));
        Ok(Some(match flag {
            "--bind" | "--ro-bind" | "--dev-bind" | "--bind-try" | "--ro-bind-try" | "--dev-bind-try" => {
                MountKind::Bind { source: values.word()?.into(), flags, optional: flag.ends_with("-try") }
            }
            "--bind-fd" | "--ro-bind-fd" => MountKind::BindOpen { source: values.descriptor()?, flags },
            "--bind-data" | "--ro-bind-data" => MountKind::Data { content: values.content()?, flags },
            "--proc" => MountKind::Proc,
            "--dev" => MountKind::Devices,
            "--mqueue" => MountKind::Queues,
            "--tmpfs" => MountKind::Tmpfs { size: self.size.take() },
            "--dir" => MountKind::Dir,
            "--symlink" => MountKind::Link(values.word()?),
            "--file" => MountKind::File(values.content()?),
            "--remount-ro" => MountKind::Seal,
            "--chmod" => MountKind::Chmod(values.mode()?),
            _ => return Ok(None),
        }))
    }

    fn setting(&mut self, values: &mut Values) -> Result<()> {
        let Options { namespaces, uid, gid, launch, capabilities, process, as_pid_1, .. } = &mut self.options;
        let fds = &mut self.fds;
        self.names_user |= values.flag == "--unshare-user";
        match values.flag {
            "--unshare-all" => *namespaces |= ALL,
            "--unshare-user" | "--unshare-user-try" => *namespaces |= UnshareFlags::NEWUSER,
            "--unshare-ipc" => *namespaces |= UnshareFlags::NEWIPC,
            "--unshare-pid" => *namespaces |= UnshareFlags::NEWPID,
            "--unshare-net" => *namespaces |= UnshareFlags::NEWNET,
            "--unshare-uts" => *namespaces |= UnshareFlags::NEWUTS,
            "--unshare-cgroup" | "--unshare-cgroup-try" => *namespaces |= UnshareFlags::NEWCGROUP,
            "--share-net" => *namespaces -= UnshareFlags::NEWNET,
            "--uid" => *uid = Some(values.id()?),
            "--gid" => *gid = Some(values.id()?),
            "--userns-block-fd" => fds.mapper = Some(values.descriptor()?.into()),
            "--hostname" => process.hostname = Some(values.word()?),
            "--chdir" => launch.directory = Some(values.word()?),
            "--argv0" => launch.name = Some(values.word()?),
            "--clearenv" => launch.variables.clear(),
            "--setenv" => set_variable(&mut launch.variables, values.variable()?, values.word()?),
            "--unsetenv" => values.variable().map(|name| launch.variables.retain(|(other, _)| *other != name))?,
            "--cap-add" => capabilities.add(&values.word()?)?,
            "--cap-drop" => capabilities.remove(&values.word()?)?,
            "--disable-userns" => process.disables_userns = true,
            "--assert-userns-disabled" => process.asserts_no_userns = true,
            "--new-session" => process.new_session = true,
            "--die-with-parent" => process.dies_with_parent = true,
            "--as-pid-1" => *as_pid_1 = true,
            "--lock-file" => process.locks.push(c_string(values.word()?)?),
            "--sync-fd" => fds.sync = Some(values.descriptor()?),
            "--block-fd" => fds.block = Some(values.descriptor()?),
            "--info-fd" => fds.info = Some(values.descriptor()?.into()),
            "--json-status-fd" => fds.status = Some(values.descriptor()?.into()),
            "--seccomp" | "--add-seccomp-fd" => {
                let is_single = values.flag == "--seccomp";
                if std::mem::replace(&mut self.single_filter, is_single) != is_single && !process.filters.is_empty() {
                    return Err(Error::new("--seccomp and --add-seccomp-fd do not go together")
                        .with_fix("use --add-seccomp-fd for each filter"));
                }
                process.filters.retain(|_| !is_single);
                process.filters.push(values.filter()?);
            }
            other => return Err(flags::refusal(other)),
        }
        Ok(())
    }

    fn finish(mut self) -> Result<Parsed> {
        let options = &mut self.options;
        options.namespaces.set(
            UnshareFlags::NEWUSER,
            options.namespaces.contains(UnshareFlags::NEWUSER) || !rustix::process::getuid().is_root(),
        );
        let (has, process) = (|namespace| options.namespaces.contains(namespace), &options.process);
        let needs = [
            (options.uid.is_some() && !has(UnshareFlags::NEWUSER), "--uid requires --unshare-user"),
            (options.gid.is_some() && !has(UnshareFlags::NEWUSER), "--gid requires --unshare-user"),
            (process.disables_userns && !self.names_user, "--disable-userns requires --unshare-user"),
            (self.fds.mapper.is_some() && !self.names_user, "--userns-block-fd requires --unshare-user"),
            (self.fds.mapper.is_some() && self.fds.info.is_none(), "--userns-block-fd requires --info-fd"),
            (self.fds.mapper.is_some() && process.disables_userns, "--userns-block-fd rules out --disable-userns"),
            (process.hostname.is_some() && !has(UnshareFlags::NEWUTS), "--hostname requires --unshare-uts"),
            (options.as_pid_1 && !has(UnshareFlags::NEWPID), "--as-pid-1 requires --unshare-pid"),
            (options.as_pid_1 && !process.locks.is_empty(), "--as-pid-1 leaves no init to hold a --lock-file"),
        ];
        match needs.into_iter().find(|(is_unmet, _)| *is_unmet) {
            Some((_, cause)) => Err(Error::new(cause)),
            None if options.launch.words.is_empty() => Err(Error::new("there is no command").with_fix(flags::USAGE)),
            None => Ok(Parsed::Run(Box::new(self.options), self.fds)),
        }
    }
}

fn split(content: &[u8]) -> Words {
    let words = content.split_inclusive(|byte| *byte == 0).map(|word| word.strip_suffix(b"\0").unwrap_or(word));
    words.map(|word| OsStr::from_bytes(word).to_owned()).collect::<Vec<_>>().into_iter().peekable()
}

/// The words after a flag.
struct Values<'a> {
    flag: &'a str,
    words: &'a mut Words,
}

impl Values<'_> {
    fn word(&mut self) -> Result<OsString> {
        self.words.next().ok_or_else(|| flags::incomplete(self.flag))
    }

    fn unfit(&self, word: &OsStr, expected: &str) -> Error {
        Error::new(format_args!("{} takes {expected}, not `{}`", self.flag, word.display()))
    }

    fn number(&mut self, radix: u32, range: std::ops::RangeInclusive<u64>, expected: &str) -> Result<u64> {
        let word = self.word()?;
        let number = word.to_str().and_then(|digits| u64::from_str_radix(digits, radix).ok());
        number.filter(|number| range.contains(number)).ok_or_else(|| self.unfit(&word, expected))
    }

    fn mode(&mut self) -> Result<u32> {
        self.number(8, 0..=0o7777, "an octal mode up to 7777").map(|mode| mode as u32)
    }

    fn id(&mut self) -> Result<u32> {
        self.number(10, 0..=u64::from(u32::MAX - 1), "a numeric id").map(|id| id as u32)
    }

    fn variable(&mut self) -> Result<OsString> {
        let name = self.word()?;
        if name.is_empty() || name.as_bytes().contains(&b'=') { Err(self.unfit(&name, "a name")) } else { Ok(name) }
    }

    fn descriptor(&mut self) -> Result<OwnedFd> {
        let number = self.number(10, 0..=i32::MAX as u64, "a descriptor's number")?;
        inherited::take(number as i32).cannot(format_args!("use descriptor {number} for {}", self.flag))
    }

    fn content(&mut self) -> Result<Vec<u8>> {
        let mut content = Vec::new();
        File::from(self.descriptor()?).read_to_end(&mut content).cannot(format_args!("read for {}", self.flag))?;
        Ok(content)
    }

    fn filter(&mut self) -> Result<Vec<Instruction>> {
        let content = self.content()?;
        let instruction = |&[c0, c1, jt, jf, k @ ..]: &[u8; 8]| Instruction {
            code: u16::from_ne_bytes([c0, c1]),
            jt,
            jf,
            k: u32::from_ne_bytes(k),
        };
        match content.as_chunks() {
            (all, []) if (1..=libc::BPF_MAXINSNS as usize).contains(&all.len()) => {
                Ok(all.iter().map(instruction).collect())
            }
            _ => Err(Error::new(format_args!("{}: {} bytes are no filter", self.flag, content.len()))
                .with_fix("give 1 to 4,096 instructions of classic BPF, 8 bytes each")),
        }
    }
}
