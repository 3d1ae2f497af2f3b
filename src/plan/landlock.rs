//! Landlock repeats the view's grants, and so also covers what a descriptor leads to outside it.

use std::ffi::CString;

use super::c_string;
use super::host::Host;
use super::view::View;
use crate::error::{Context, Error, Result};
use crate::policy::{Access, Switches, UnixSockets};
use crate::rules::Node;
use crate::sys::landlock::*;

const READ: u64 = EXECUTE | READ_FILE | READ_DIR;
const WRITE_EXISTING: u64 = WRITE_FILE | TRUNCATE;
const WRITE_TREE: u64 = !(MAKE_CHAR | MAKE_BLOCK | IOCTL_DEV | RESOLVE_UNIX);

#[derive(Debug)]
pub(crate) struct Landlock {
    pub abi: u32,
    pub ruleset: Ruleset,
    /// Rights by path in the jail. The paths exist only once the view is built.
    pub grants: Vec<(CString, u64)>,
}

impl Landlock {
    pub(super) fn new(switches: &Switches, view: &View, host: &Host) -> Result<Option<Self>> {
        // Under ABI 1, any ruleset breaks renaming across directories. And any forbids the mounts
        // that an inner jail takes. The mounts then carry the policy alone.
        let Some(abi) = host.landlock_abi.filter(|abi| *abi >= 2 && !switches.nesting) else {
            return match view.places.iter().find(|place| place.devices && place.access != Access::Write) {
                None => Ok(None),
                Some(place) => {
                    Err(Error::new(format_args!("only Landlock 2 can keep {} read-only", place.path.display()))
                        .with_fix("grant it with --write, or use Linux 5.19 or later with Landlock on"))
                }
            };
        };
        // The root is the jail's own, so a rule on it covers the view and nothing of the host.
        let mut grants = vec![(
            c"/".to_owned(),
            if switches.unix_sockets == UnixSockets::Visible { READ | RESOLVE_UNIX } else { READ },
        )];
        for place in &view.places {
            let rights = match (&place.node, place.access) {
                (Node::Proc, _) => WRITE_EXISTING,
                (Node::Dir, Access::Write | Access::Private) => WRITE_TREE,
                (_, Access::Write) => WRITE_EXISTING,
                _ => 0,
            };
            let rights = if place.devices { rights | IOCTL_DEV } else { rights };
            if rights & file_rights(abi) != 0 {
                grants.push((c_string(&place.path)?, rights));
            }
        }
        let scoped = if abi >= 6 { SCOPE_SIGNAL | SCOPE_ABSTRACT_UNIX_SOCKET } else { 0 };
        let ruleset = Ruleset::new(file_rights(abi), scoped).cannot("make a Landlock ruleset")?;
        Ok(Some(Self { abi, ruleset, grants }))
    }
}
