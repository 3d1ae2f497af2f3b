//! Decides what a running jail could be granted. An error says why it cannot be.

use std::net::IpAddr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::error::{Context, Error, Result, quoted};
use crate::gateway::is_in_names_range;
use crate::policy::{GRANTED, PathGrant, Policy};
use crate::rules::symlinks::{Resolver, lstat};
use crate::rules::{AddressClass, HostRule, Hosts, Node, Operation, Rules, git};
use crate::sandbox::PathUse;
use crate::sandbox::wanted::{EntryKind, WantedPath};
use crate::sys::net::own_addresses;

/// For an `entry` as in `network.allow`. It resolves no name: the gateway checks the address at each connection.
pub(super) fn host(entry: &str, hosts: &Hosts) -> Result<HostRule> {
    if entry.starts_with(':') {
        return Err(Error::new("a package index needs its settings from the start").with_fix("name its hosts"));
    }
    let rule = HostRule::parse(entry, &GRANTED)?;
    if let Some(deny) = hosts.deny.iter().find(|deny| deny.covers(&rule)) {
        return Err(Error::new(format_args!("it is under deny {deny} ({})", deny.origin)));
    }
    rule.addresses().iter().try_for_each(|address| check_address(*address))?;
    Ok(rule)
}

fn check_address(address: IpAddr) -> Result<()> {
    let error = match AddressClass::of(address, &own_addresses().cannot("list this machine's addresses")?) {
        AddressClass::Public if is_in_names_range(address) => {
            Error::new("the jail's resolver gives that address to names")
        }
        AddressClass::Public => return Ok(()),
        class => Error::new(format_args!("it is {class}")),
    };
    Err(error.with_fix("only the policy at the start can open such an address"))
}

/// The narrowest grant with which a call would succeed, as the host's files are now. Also returns the
/// resolved path that the call changes, if it changes one.
pub(super) fn for_call(wanted: &WantedPath) -> Result<(PathGrant, Option<PathBuf>)> {
    let WantedPath { path, how, makes } = wanted;
    if *how == PathUse::Unlink {
        let (dir, name) = path.parent().zip(path.file_name()).ok_or_else(|| Error::new("it has no directory"))?;
        let grant = resolve(dir, Operation::Write, None)?;
        let entry = grant.path.join(name);
        if !grant.is_dir || makes.is_none() && lstat(&entry) == Node::Missing {
            return Err(Error::new("it does not exist"));
        }
        return Ok((whole_repository(grant), Some(entry)));
    }
    let mut grant = resolve(path, how.operation(), *makes)?;
    // `mkdir -p` only passes a directory that is there.
    if *makes == Some(EntryKind::Dir) && !grant.is_new {
        grant.operation = Operation::Read;
    }
    let changed = (grant.operation == Operation::Write).then(|| grant.path.clone());
    Ok((whole_repository(grant), changed))
}

/// For a path that the user has typed, and so has not seen resolved.
pub(super) fn for_flag(path: &Path, operation: Operation, rules: &Rules) -> Result<PathGrant> {
    let grant = resolve(path, operation, None)?;
    if let Some(link) = grant.links.iter().find(|link| rules.writable_ancestor(&link.path).is_some()) {
        return Err(Error::new(format_args!("{} is a link, which the jail may have made", link.path.display()))
            .with_fix(format_args!("if you mean its target, name that: {}", quoted(grant.path.display()))));
    }
    if whole_repository(grant.clone()).path != grant.path {
        return Err(Error::new("it is a part of a git directory").with_fix("grant the whole repository"));
    }
    Ok(grant)
}

fn resolve(path: &Path, operation: Operation, makes: Option<EntryKind>) -> Result<PathGrant> {
    let resolved = Resolver::default().resolve(path);
    let has_dir = resolved.path.parent().is_some_and(|dir| lstat(dir) == Node::Dir);
    let (is_dir, is_new) = match (&resolved.node, makes) {
        (Node::Dir, _) => (true, false),
        (Node::File, _) if resolved.path.is_file() => (false, false),
        (Node::Missing, Some(kind)) if has_dir && lstat(&resolved.path) == Node::Missing => {
            (kind == EntryKind::Dir, true)
        }
        (Node::Missing, _) => return Err(Error::new("it does not exist")),
        (Node::Inaccessible, _) => return Err(Error::new("it lies in a directory that you cannot open")),
        _ => return Err(Error::new("it is neither a directory nor a regular file")),
    };
    Ok(PathGrant { path: resolved.path, operation, is_dir, is_new, links: resolved.links })
}

/// The guard checks a git directory only if it sees all of it, and the checkout too.
fn whole_repository(grant: PathGrant) -> PathGrant {
    if grant.operation == Operation::Read {
        return grant;
    }
    let mut path = grant.path.clone();
    while let Some(dir) = git::enclosing_git_dir(&path.join("HEAD"), Path::new("/")).map(Path::to_owned) {
        match dir.parent() {
            Some(top) if dir.ends_with(".git") => path = top.to_owned(),
            _ if dir == path => break,
            _ => path = dir,
        }
    }
    if path == grant.path { grant } else { PathGrant { path, is_dir: true, is_new: false, ..grant } }
}

/// Fails if the file's own permissions would refuse the jail. Root makes a new file only where the jail's user could.
pub(super) fn check_permissions(grant: &PathGrant, policy: &Policy) -> Result<()> {
    let (account, path) = (policy.account(), grant.path.parent().filter(|_| grant.is_new).unwrap_or(&grant.path));
    let needed =
        if grant.operation == Operation::Write { rustix::fs::Access::WRITE_OK } else { rustix::fs::Access::READ_OK };
    rustix::fs::access(path, needed).cannot(format_args!("{} {}", grant.operation, path.display()))?;
    // Root has passed that check. The jail's user has root's rights only on what is idmapped.
    let needed_bits = match grant.operation {
        Operation::Write if grant.is_new && !account.stands_in_for_root => 0o3,
        Operation::Read if !(account.stands_in_for_root && path.starts_with(&account.home)) => 0o4,
        _ => return Ok(()),
    };
    if account.chosen_by_root {
        let found = path.metadata().cannot(format_args!("use {}", path.display()))?;
        let shift = match (found.uid() == account.uid, found.gid() == account.gid) {
            (true, _) => 6,
            (_, true) => 3,
            _ => 0,
        };
        if found.mode() >> shift & needed_bits != needed_bits {
            return Err(Error::new(format_args!("the jail's user cannot {} {}", grant.operation, path.display())));
        }
    }
    Ok(())
}
