//! The jail's filesystem: the rules, turned into steps on a root that starts empty.
//!
//! All that is the jail's own lies on one tmpfs, the stage, so one size bounds it.

use std::collections::BTreeSet;
use std::ffi::{CString, OsStr, OsString};
use std::fmt::{self, Display};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::mount::MountAttrFlags;

use super::c_string;
use super::host::Host;
use crate::error::{Context, Error, Result};
use crate::policy::{Access, Links, Policy, Rule, Rules};
use crate::rules::{Enforcement, Node, is_within};

/// One change to the new root. A `path` is relative to that.
#[derive(Debug)]
pub(crate) enum Step {
    Dir {
        path: CString,
    },
    File {
        path: CString,
        content: Vec<u8>,
    },
    Link {
        path: CString,
        target: CString,
    },
    /// Shows the host's.
    Bind {
        path: CString,
        source: Source,
    },
    /// Mounts a new directory of the stage, which is called `name` there.
    Scratch {
        path: CString,
        name: CString,
        mode: u32,
    },
    /// Mounts a new file of the stage over the host's, read-only.
    Replace {
        path: CString,
        name: CString,
        content: Vec<u8>,
    },
    /// Makes a part of a writable mount read-only.
    Narrow {
        path: CString,
    },
    /// Covers a part of a mount with something that cannot be opened.
    Mask {
        path: CString,
    },
    /// Keeps `dirs`, deepest first, from being moved or removed in the writable mount at `path`.
    Pin {
        path: CString,
        dirs: Vec<CString>,
    },
    /// Makes a scratch directory read-only once its mount points are there.
    Seal {
        path: CString,
    },
    Processes {
        path: CString,
    },
    Terminals {
        path: CString,
    },
}

#[derive(Debug)]
pub(crate) enum Source {
    /// The init opens it, with the rights of the jail's user.
    Path(CString, MountAttrFlags),
    /// As `Path`, where no jail can have put a link on the way to either end.
    System(CString, MountAttrFlags),
    /// An index into [`View::trees`].
    Tree(usize),
}

/// A part of the host that root opens for the init, which could not reach or idmap it.
#[derive(Debug)]
pub(crate) struct HostTree {
    pub path: CString,
    pub flags: MountAttrFlags,
    pub idmapped: bool,
}

/// A mount that the view ends up with.
#[derive(Debug, Clone)]
pub(crate) struct Place {
    pub path: PathBuf,
    pub access: Access,
    pub node: Node,
    pub devices: bool,
    idmapped: bool,
}

#[derive(Debug, Default)]
pub(crate) struct View {
    /// The stage's size option.
    pub size: CString,
    pub steps: Vec<Step>,
    pub trees: Vec<HostTree>,
    pub places: Vec<Place>,
    /// Links work again where the enclosing jail follows none.
    pub restores_links: bool,
}

impl View {
    pub(super) fn new(policy: &Policy, rules: &Rules, host: &Host) -> Result<Self> {
        let size = c_string(policy.limits().memory.value.0.to_string())?;
        let view = Self { size, restores_links: policy.links() == Links::Restored, ..Self::default() };
        let mut builder =
            Builder { view, policy, rules, host, open: Vec::new(), made: BTreeSet::new(), late: Vec::new() };
        let mut links: Vec<(PathBuf, PathBuf)> = rules.links().map(|(at, to)| (at.to_owned(), to.to_owned())).collect();
        let top = top_level(rules, &mut links)?;
        let mut all: Vec<(&Path, &Rule)> = rules.iter().filter(|(path, _)| path.parent().is_some()).collect();
        if !top.is_empty() {
            all.extend(top.iter().map(|(path, rule)| (path.as_path(), rule)));
            all.sort_by_key(|(path, _)| *path);
        }
        for (path, rule) in all {
            builder.add(path, rule)?;
        }
        builder.finish(links)
    }
}

/// The root is always the jail's own, so a grant of `/` stands for each thing in it.
fn top_level(rules: &Rules, links: &mut Vec<(PathBuf, PathBuf)>) -> Result<Vec<(PathBuf, Rule)>> {
    let Some((root, rule)) = rules.above(Path::new("/")).find(|(_, rule)| rule.access.is_visible()) else {
        return Ok(Vec::new());
    };
    let mut top = Vec::new();
    for entry in root.read_dir().cannot("list /")? {
        let path = entry.cannot("list /")?.path();
        // Never the host's devices by so wide a grant: among them are its terminals and disks.
        if rules.above(&path).next().is_some_and(|(at, _)| at == root) && path != Path::new("/dev") {
            match path.read_link() {
                Ok(target) if links.iter().all(|(link, _)| *link != path) => links.push((path, target)),
                Ok(_) => {}
                Err(_) => top.push((path.clone(), rule.for_node(if path.is_dir() { Node::Dir } else { Node::File }))),
            }
        }
    }
    Ok(top)
}

struct Builder<'a> {
    view: View,
    policy: &'a Policy,
    rules: &'a Rules,
    host: &'a Host,
    /// The places around the path at hand, outermost first.
    open: Vec<Open>,
    /// The directories that are there so far.
    made: BTreeSet<OsString>,
    /// Steps for the very end.
    late: Vec<Step>,
}

struct Open {
    place: Place,
    /// Where its step stands, and the directories in it that must stay where they are.
    step: usize,
    pins: BTreeSet<PathBuf>,
}

impl Place {
    fn is_hosts(&self) -> bool {
        self.access.is_visible()
    }
}

impl Builder<'_> {
    fn add(&mut self, path: &Path, rule: &Rule) -> Result<()> {
        if self.rules.is_guarded && rule.enforcement != Enforcement::Mount {
            return Ok(());
        }
        self.close_until(path)?;
        let around = self.open.last().map(|open| open.place.clone());
        let around = around.as_ref();
        let in_host = around.is_some_and(Place::is_hosts);
        let in_writable = around.is_some_and(|place| place.access == Access::Write);
        let devices = rule.node == Node::Device
            || is_within(path, "/dev".as_ref())
                && matches!(rule.node, Node::Dir | Node::DevPts)
                && rule.access.is_visible();
        let idmapped = self.is_idmapped(path, rule, devices)
            || self.open.iter().any(|open| open.place.idmapped && open.place.access == Access::Write);
        let same_mount = in_host && around.is_some_and(|place| place.idmapped == idmapped && place.devices >= devices);
        let at = relative(path)?;
        if in_writable && rule.access != Access::Write && rule.glob.as_ref().is_none_or(|glob| !glob.is_by_name()) {
            self.pin_above(path);
        }
        let name = || c_string(self.view.places.len().to_string());
        let step = match (rule.access, &rule.node) {
            (_, Node::Missing) => return Ok(()),
            // What is not in the view needs no cover.
            (Access::Deny, _) if !in_host => return Ok(()),
            (Access::Deny, Node::Dir) if self.has_openings(path) => {
                self.late.push(Step::Seal { path: at.clone() });
                Step::Scratch { path: at, name: name()?, mode: 0o111 }
            }
            (Access::Deny, _) => Step::Mask { path: at },
            (Access::Private, _) if around.is_some_and(|place| place.access == Access::Private) => {
                return self.make_dir(path);
            }
            // There is nowhere to put it, and nothing to hide.
            (Access::Private, _) if in_host && !path.is_dir() => return Ok(()),
            (Access::Private, _) => {
                let mode = if path == self.policy.account().home { 0o700 } else { 0o1777 };
                Step::Scratch { path: at, name: name()?, mode }
            }
            (_, Node::Synthetic(content)) if in_host => {
                Step::Replace { path: at, name: name()?, content: content.clone() }
            }
            (_, Node::Synthetic(content)) => return self.make_file(path, content.clone()),
            (_, Node::Proc) => Step::Processes { path: at },
            (_, Node::DevPts) => Step::Terminals { path: at },
            (access, _) if same_mount && in_writable == (access == Access::Write) => return Ok(()),
            (Access::Read | Access::Protect, _) if same_mount => Step::Narrow { path: at },
            _ => Step::Bind { path: at, source: self.source(path, rule, devices, idmapped)? },
        };
        match rule.node {
            _ if in_host => drop(self.made.insert(path.into())),
            Node::File | Node::Device => self.make_file(path, Vec::new())?,
            _ => self.make_dir(path)?,
        }
        let place = Place {
            path: path.to_owned(),
            access: rule.access,
            node: rule.node.clone(),
            devices: devices && rule.access.is_visible(),
            idmapped,
        };
        self.view.steps.push(step);
        self.view.places.push(place.clone());
        self.open.push(Open { place, step: self.view.steps.len(), pins: BTreeSet::new() });
        Ok(())
    }

    /// For a root that works in its own workspace: that, the write grants, and the grants in its home.
    fn is_idmapped(&self, path: &Path, rule: &Rule, devices: bool) -> bool {
        let account = self.policy.account();
        let in_home = is_within(path, &account.home) && account.home != Path::new("/tmp");
        let granted = rule.access == Access::Write
            || rule.access.is_visible() && (in_home || is_within(path, self.policy.workspace()));
        account.stands_in_for_root && granted && !devices && !rule.is_jails_own()
    }

    fn source(&mut self, path: &Path, rule: &Rule, devices: bool, idmapped: bool) -> Result<Source> {
        let mut flags = MountAttrFlags::MOUNT_ATTR_NOSUID;
        flags.set(MountAttrFlags::MOUNT_ATTR_NODEV, !devices);
        // A device is written without writing to its mount, and so its mode and owner stay safe.
        flags.set(MountAttrFlags::MOUNT_ATTR_RDONLY, rule.access != Access::Write || devices);
        let refuses_links = self.policy.links() == Links::Refused && rule.access == Access::Write;
        flags.set(MountAttrFlags::MOUNT_ATTR_NOSYMFOLLOW, refuses_links);
        if idmapped && !self.host.can_mount {
            return Err(Error::new(format_args!(
                "root needs CAP_SYS_ADMIN to lend {} to an unprivileged user",
                path.display()
            ))
            .with_fix("give the workspace to another user, or name one that can write it with --user"));
        }
        if idmapped || self.host.can_mount && self.policy.account().chosen_by_root && !rule.is_public() {
            self.view.trees.push(HostTree { path: c_string(path)?, flags, idmapped });
            return Ok(Source::Tree(self.view.trees.len() - 1));
        }
        let is_fixed =
            rule.is_public() && self.open.last().is_none_or(|open| !open.place.is_hosts()) && !path.starts_with("/opt");
        Ok(if is_fixed { Source::System } else { Source::Path }(c_string(path)?, flags))
    }

    /// Whether a narrower rule opens something beneath a denied directory.
    fn has_openings(&self, dir: &Path) -> bool {
        self.rules.beneath(dir).any(|(_, rule)| rule.access != Access::Deny && rule.exists())
    }

    /// Moving a directory would take a rule's path away from what the rule is about.
    fn pin_above(&mut self, path: &Path) {
        if let Some(Open { place, pins, .. }) = self.open.last_mut() {
            pins.extend(path.ancestors().skip(1).take_while(|dir| *dir != place.path).map(Path::to_owned));
        }
    }

    /// Finishes the places that `path` is not in.
    fn close_until(&mut self, path: &Path) -> Result<()> {
        while let Some(Open { place, step, pins }) = self.open.pop_if(|open| !is_within(path, &open.place.path)) {
            let dirs = pins.iter().rev().filter(|dir| dir.symlink_metadata().map_or(true, |found| found.is_dir()));
            let dirs: Vec<CString> = dirs.map(|dir| relative(dir)).collect::<Result<_>>()?;
            if !dirs.is_empty() {
                self.view.steps.insert(step, Step::Pin { path: relative(&place.path)?, dirs });
            }
        }
        Ok(())
    }

    fn make_dir(&mut self, dir: &Path) -> Result<()> {
        if let Some(parent) = dir.parent().filter(|_| !self.made.contains(dir.as_os_str())) {
            self.make_dir(parent)?;
            self.view.steps.push(Step::Dir { path: relative(dir)? });
            self.made.insert(dir.into());
        }
        Ok(())
    }

    fn make_file(&mut self, path: &Path, content: Vec<u8>) -> Result<()> {
        self.make_dir(path.parent().unwrap_or(path))?;
        self.view.steps.push(Step::File { path: relative(path)?, content });
        Ok(())
    }

    /// Links come last, so that no other step can be led through one.
    fn finish(mut self, links: Vec<(PathBuf, PathBuf)>) -> Result<View> {
        self.close_until(Path::new(""))?;
        for (link, target) in links {
            let around = self.view.places.iter().rev().find(|place| is_within(&link, &place.path));
            let ruled = self.rules.above(&link).next().is_some_and(|(at, _)| at == link);
            if !ruled && around.is_none_or(|place| !place.is_hosts()) {
                self.make_dir(link.parent().unwrap_or(&link))?;
                self.view.steps.push(Step::Link { path: relative(&link)?, target: c_string(target)? });
            }
        }
        self.view.steps.append(&mut self.late);
        Ok(self.view)
    }
}

fn relative(path: &Path) -> Result<CString> {
    c_string(OsStr::from_bytes(path.as_os_str().as_bytes().strip_prefix(b"/").unwrap_or_default()))
}

/// What the step does, to follow "cannot".
impl Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (verb, path) = match self {
            Self::Dir { path } | Self::File { path, .. } | Self::Link { path, .. } => ("make", path),
            Self::Bind { path, .. } => ("show", path),
            Self::Scratch { path, .. } | Self::Processes { path } | Self::Terminals { path } => {
                ("mount a private", path)
            }
            Self::Replace { path, .. } => ("replace", path),
            Self::Narrow { path } | Self::Seal { path } => ("protect", path),
            Self::Mask { path } => ("hide", path),
            Self::Pin { path, .. } => ("hold the directories in", path),
        };
        write!(f, "{verb} /{}", path.to_string_lossy())
    }
}
