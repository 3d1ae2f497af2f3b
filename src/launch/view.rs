//! The jail's filesystem: the rules, turned into steps on a root that starts empty.

use std::collections::BTreeSet;
use std::ffi::{CString, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use caps::Capability;
use rustix::mount::MountAttrFlags;

use crate::error::{Context, Error, Result};
use crate::policy::{Links, Policy, RESERVED_ID};
use crate::rules::{Access, Enforcement, Glob, Node, Rule, Rules, is_within};
use crate::sandbox::spec::{
    Action, BindSource, FilesystemSpec, HostTree, NO_DEVICES, READ_ONLY, RootSpec, Step, c_string,
};
use crate::sys::kernel::has_capability;

/// A mount that the view ends up with.
#[derive(Debug, Clone)]
pub(crate) struct ViewMount {
    pub path: PathBuf,
    pub access: Access,
    pub node: Node,
    pub devices: bool,
    idmapped: bool,
}

/// The steps, and the mounts that they come to.
pub(super) fn build(policy: &Policy, rules: &Rules) -> Result<(RootSpec, Vec<ViewMount>)> {
    let size = c_string(policy.limits().memory.value.0.to_string())?;
    let root =
        RootSpec { size, is_sealed: true, restores_links: policy.links() == Links::Restored, ..RootSpec::default() };
    let can_mount = policy.account().chosen_by_root && has_capability(Capability::CAP_SYS_ADMIN);
    let mut builder = ViewBuilder {
        root,
        places: Vec::new(),
        policy,
        rules,
        can_mount,
        open: Vec::new(),
        made: BTreeSet::new(),
        late: Vec::new(),
    };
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

struct ViewBuilder<'a> {
    root: RootSpec,
    places: Vec<ViewMount>,
    policy: &'a Policy,
    rules: &'a Rules,
    /// We may copy and idmap the host's mounts.
    can_mount: bool,
    /// The places around the path at hand, outermost first.
    open: Vec<OpenMount>,
    /// The directories that are there so far.
    made: BTreeSet<OsString>,
    /// Steps for the very end.
    late: Vec<Step>,
}

struct OpenMount {
    place: ViewMount,
    /// Where its step stands, and the directories in it that must stay where they are.
    step: usize,
    pins: BTreeSet<PathBuf>,
}

impl ViewMount {
    fn is_hosts(&self) -> bool {
        self.access.is_visible()
    }

    /// The host's directory that its files go to, if the jail can write any.
    pub fn written_on_host(&self) -> Option<&Path> {
        match &self.node {
            Node::Cache(dir) => Some(dir),
            _ if self.access == Access::Write && !self.devices => Some(&self.path),
            _ => None,
        }
    }
}

impl ViewBuilder<'_> {
    fn add(&mut self, path: &Path, rule: &Rule) -> Result<()> {
        if self.rules.is_guarded && rule.enforcement != Enforcement::Mount {
            return Ok(());
        }
        self.close_until(path)?;
        let around = self.open.last().map(|open| open.place.clone());
        let around = around.as_ref();
        let in_host = around.is_some_and(ViewMount::is_hosts);
        // Its mount points are there already.
        let in_cache = around.is_some_and(|place| matches!(place.node, Node::Cache(_)));
        let in_writable = around.is_some_and(|place| place.access == Access::Write);
        let devices = rule.node == Node::Device
            || is_within(path, "/dev".as_ref())
                && matches!(rule.node, Node::Dir | Node::DevPts)
                && rule.access.is_visible();
        let idmapped = self.is_idmapped(path, rule, devices)
            || self.open.iter().any(|open| open.place.idmapped && open.place.access == Access::Write);
        let same_mount = in_host && around.is_some_and(|place| place.idmapped == idmapped && place.devices >= devices);
        let at = relative(path)?;
        // With no guard, nothing else keeps a denied file from being moved to where an exception holds.
        let is_by_name = |glob: &Glob| {
            glob.is_by_name() && (self.rules.is_guarded || self.rules.exceptions().iter().all(Glob::is_by_name))
        };
        if in_writable && rule.access != Access::Write && !rule.glob.as_ref().is_some_and(is_by_name) {
            self.pin_above(path);
        }
        let action = match (rule.access, &rule.node) {
            (_, Node::Missing) => return Ok(()),
            // What is not in the view needs no cover.
            (Access::Deny, _) if !in_host => return Ok(()),
            (Access::Deny, Node::Dir) if self.has_openings(path) => {
                self.late.push(Step::exact(at.clone(), Action::Seal));
                Action::BindScratch { mode: 0o111 }
            }
            (Access::Deny, Node::File | Node::Link(_)) if self.rules.reads_empty(path) => {
                Action::BindData { content: Vec::new(), mode: 0o644, flags: READ_ONLY }
            }
            (Access::Deny, _) => Action::Mask,
            (Access::Private, _) if in_cache => return Ok(()),
            (_, Node::Cache(dir)) if !in_host || path.is_dir() => self.bind_cache(dir)?,
            (Access::Private, _) if around.is_some_and(|place| place.access == Access::Private) => {
                return self.make_dir(path);
            }
            // There is nowhere to put it, and nothing to hide.
            (Access::Private, _) if in_host && !path.is_dir() => return Ok(()),
            (Access::Private, _) => {
                let mode = if path == self.policy.account().home { 0o700 } else { 0o1777 };
                Action::BindScratch { mode }
            }
            (_, Node::Synthetic(content)) if in_host || in_cache => {
                Action::BindData { content: content.clone(), mode: 0o644, flags: READ_ONLY }
            }
            (_, Node::Synthetic(content)) => return self.make_file(path, content.clone()),
            (_, Node::Edited(edit)) => Action::BindEdited(edit.clone()),
            (_, Node::Proc) => {
                self.root.has_own_proc = true;
                // The init is not traceable, so this option leaves no sign of it.
                Action::Mount(FilesystemSpec::proc((c"hidepid", c"ptraceable")))
            }
            // The machine has 4,096 terminals in all.
            (_, Node::DevPts) => Action::Mount(FilesystemSpec::devpts((c"max", c"256"))),
            (access, _) if same_mount && in_writable == (access == Access::Write) => return Ok(()),
            (Access::Read | Access::Protect, _) if same_mount => Action::BindReadOnly,
            _ => self.bind(path, rule, devices, idmapped)?,
        };
        match rule.node {
            _ if in_host || in_cache => drop(self.made.insert(path.into())),
            Node::File | Node::Device => self.make_file(path, Vec::new())?,
            _ => self.make_dir(path)?,
        }
        let place = ViewMount {
            path: path.to_owned(),
            access: rule.access,
            node: rule.node.clone(),
            devices: devices && rule.access.is_visible(),
            idmapped,
        };
        self.root.steps.push(Step::exact(at, action));
        self.places.push(place.clone());
        self.open.push(OpenMount { place, step: self.root.steps.len(), pins: BTreeSet::new() });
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

    fn bind(&mut self, path: &Path, rule: &Rule, devices: bool, idmapped: bool) -> Result<Action> {
        let mut flags = MountAttrFlags::MOUNT_ATTR_NOSUID;
        flags.set(MountAttrFlags::MOUNT_ATTR_NODEV, !devices);
        // A device is written without writing to its mount, and so its mode and owner stay safe.
        flags.set(MountAttrFlags::MOUNT_ATTR_RDONLY, rule.access != Access::Write || devices);
        let refuses_links = self.policy.links() == Links::Refused && rule.access == Access::Write;
        flags.set(MountAttrFlags::MOUNT_ATTR_NOSYMFOLLOW, refuses_links);
        if idmapped && !self.can_mount {
            return Err(Error::new(format_args!(
                "root needs CAP_SYS_ADMIN to idmap {} to an unprivileged user",
                path.display()
            ))
            .with_fix("give the workspace to another user, or name one that can write it with --user"));
        }
        if idmapped || self.can_mount && !rule.is_public() {
            self.root.trees.push(HostTree {
                path: c_string(path)?,
                flags,
                idmapped_to: idmapped.then_some(RESERVED_ID),
            });
            return Ok(Action::BindTree(self.root.trees.len() - 1));
        }
        let is_trusted = rule.is_public()
            && self.open.last().is_none_or(|open| !open.place.is_hosts() && open.place.written_on_host().is_none())
            && !path.starts_with("/opt");
        Ok(Action::Bind(BindSource { is_trusted, ..BindSource::new(path, rule.node == Node::Dir, flags)? }))
    }

    /// It belongs to the jail's user, and so needs no idmapping.
    fn bind_cache(&mut self, dir: &Path) -> Result<Action> {
        if !self.can_mount {
            return Ok(Action::Bind(BindSource::new(dir, true, NO_DEVICES)?));
        }
        self.root.trees.push(HostTree { path: c_string(dir)?, flags: NO_DEVICES, idmapped_to: None });
        Ok(Action::BindTree(self.root.trees.len() - 1))
    }

    /// Whether a narrower rule opens something beneath a denied directory.
    fn has_openings(&self, dir: &Path) -> bool {
        self.rules.beneath(dir).any(|(_, rule)| rule.access != Access::Deny && rule.exists())
    }

    /// Moving a directory would take a rule's path away from what the rule is about.
    fn pin_above(&mut self, path: &Path) {
        if let Some(OpenMount { place, pins, .. }) = self.open.last_mut() {
            pins.extend(path.ancestors().skip(1).take_while(|dir| *dir != place.path).map(Path::to_owned));
        }
    }

    /// Finishes the places that `path` is not in.
    fn close_until(&mut self, path: &Path) -> Result<()> {
        while let Some(OpenMount { place, step, pins }) = self.open.pop_if(|open| !is_within(path, &open.place.path)) {
            let dirs = pins.iter().rev().filter(|dir| dir.symlink_metadata().map_or(true, |found| found.is_dir()));
            let dirs: Vec<CString> = dirs.map(|dir| relative(dir)).collect::<Result<_>>()?;
            if !dirs.is_empty() {
                self.root.steps.insert(step, Step::exact(relative(&place.path)?, Action::Pin { dirs }));
            }
        }
        Ok(())
    }

    fn make_dir(&mut self, dir: &Path) -> Result<()> {
        if let Some(parent) = dir.parent().filter(|_| !self.made.contains(dir.as_os_str())) {
            self.make_dir(parent)?;
            self.root.steps.push(Step::exact(relative(dir)?, Action::Dir { mode: 0o755 }));
            self.made.insert(dir.into());
        }
        Ok(())
    }

    fn make_file(&mut self, path: &Path, content: Vec<u8>) -> Result<()> {
        self.make_dir(path.parent().unwrap_or(path))?;
        self.root.steps.push(Step::exact(relative(path)?, Action::File { content, mode: 0o644 }));
        Ok(())
    }

    /// Links come last, so that no other step can be led through one.
    fn finish(mut self, links: Vec<(PathBuf, PathBuf)>) -> Result<(RootSpec, Vec<ViewMount>)> {
        self.close_until(Path::new(""))?;
        for (link, target) in links {
            let around = self.places.iter().rev().find(|place| is_within(&link, &place.path));
            let ruled = self.rules.above(&link).next().is_some_and(|(at, _)| at == link);
            if !ruled && around.is_none_or(|place| !place.is_hosts()) {
                self.make_dir(link.parent().unwrap_or(&link))?;
                self.root.steps.push(Step::exact(relative(&link)?, Action::Link { target: c_string(target)? }));
            }
        }
        self.root.steps.append(&mut self.late);
        Ok((self.root, self.places))
    }
}

pub(super) fn relative(path: &Path) -> Result<CString> {
    c_string(OsStr::from_bytes(path.as_os_str().as_bytes().strip_prefix(b"/").unwrap_or_default()))
}
