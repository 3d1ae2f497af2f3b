//! Changes the mounts and the addresses of a jail that runs.
//!
//! A short-lived helper enters the jail's user namespace for each change. It stays in the host's pid namespace, so no
//! process of the jail can see it.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::SocketType;
use rustix::thread::{LinkNameSpaceType, UnshareFlags};

use super::ids;
use crate::error::{Context, Error, Result};
use crate::sandbox::child::{self, Addition};
use crate::sandbox::spec::{IdMap, Spec, TreeSpec};
use crate::sys::descriptors::becomes_readable;
use crate::sys::{net, process, users};
use crate::util::seqpacket::SeqPacket;

/// A filesystem may hang.
const TIMEOUT: Duration = Duration::from_secs(20);

/// Those of a jail that takes grants.
pub(crate) struct Namespaces {
    pub mount: Option<OwnedFd>,
    pub network: Option<OwnedFd>,
    ids: IdMap,
    /// What its loopback has.
    addresses: Vec<(IpAddr, u8)>,
}

impl Namespaces {
    pub fn new(spec: &Spec) -> Self {
        Self { mount: None, network: None, ids: spec.ids, addresses: spec.network.addresses.clone() }
    }

    /// Returns the tree with all its masks, so that the jail never sees it without them.
    pub fn build_tree(&self, spec: &TreeSpec) -> Result<OwnedFd> {
        let trees = ids::copy_trees(&spec.root.trees)?;
        ids::restrict_trees(&trees, &spec.root.trees)?;
        let built = self.in_helper(|namespace| {
            process::join_owner_of(namespace)?;
            process::unshare(UnshareFlags::NEWNS)?;
            self.become_jails_user()?;
            child::build_tree(spec, &trees).map(Some)
        });
        built.and_then(|tree| tree.ok_or(Errno::BADF)).cannot("bind-mount it")
    }

    pub fn add(&self, addition: &Addition) -> Result<()> {
        let added = self.in_helper(|namespace| {
            process::join(namespace, LinkNameSpaceType::Mount)?;
            self.become_jails_user()?;
            addition.carry_out().map(|()| None)
        });
        added.map(drop).cannot("mount it in the jail")
    }

    /// Returns a listener on `address` in the jail, whose loopback gets that address.
    pub fn listen(&mut self, address: SocketAddr) -> Result<OwnedFd> {
        let namespace = self.network.as_ref().ok_or_else(|| Error::new("the jail has no network of its own"))?;
        let single = (address.ip(), if address.is_ipv4() { 32 } else { 128 });
        let make = |addresses: &mut Vec<_>| {
            process::join(namespace, LinkNameSpaceType::Network)?;
            if !addresses.contains(&single) {
                let alias = addresses.len().try_into().or(Err(Errno::NOSPC))?;
                net::add_to_loopback(&net::socket_for(Ipv4Addr::LOCALHOST.into(), SocketType::DGRAM)?, alias, single)?;
                addresses.push(single);
            }
            net::listen(address, SocketType::STREAM)
        };
        // The helper must not allocate.
        self.addresses.reserve(1);
        let mut listener = Err(Errno::CHILD);
        let helped = process::in_helper(&mut || listener = make(&mut self.addresses));
        helped.and(listener).cannot(format_args!("listen on {address} in the jail"))
    }

    fn become_jails_user(&self) -> rustix::io::Result<()> {
        if let IdMap::Other((uid, gid)) = self.ids { users::switch_to(uid, gid) } else { Ok(()) }
    }

    /// Runs `work` in a copy of this thread, with the jail's mount namespace. Returns the descriptor that it gives.
    fn in_helper(
        &self,
        work: impl FnOnce(&OwnedFd) -> rustix::io::Result<Option<OwnedFd>>,
    ) -> rustix::io::Result<Option<OwnedFd>> {
        let namespace = self.mount.as_ref().ok_or(Errno::NOTSUP)?;
        let (results, theirs) = SeqPacket::pair()?;
        let _helper = process::fork(move |_| {
            let result = work(namespace);
            let errno = result.as_ref().err().map(|errno| errno.raw_os_error());
            theirs.send(&errno, result.iter().flatten().map(AsFd::as_fd)).is_err().into()
        })?;
        if !becomes_readable(&results, TIMEOUT) {
            return Err(Errno::TIMEDOUT);
        }
        match results.receive().ok_or(Errno::CHILD)? {
            (Some(errno), _) => Err(Errno::from_raw_os_error(errno)),
            (None, fd) => Ok(fd),
        }
    }
}
