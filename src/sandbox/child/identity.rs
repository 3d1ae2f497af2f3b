//! Becoming the jail's user. The capabilities in the new user namespace stay.

use std::os::fd::OwnedFd;

use rustix::io::Errno;

use crate::sandbox::protocol::{During, Stage, StepError, StepResult, ToInit};
use crate::sandbox::spec::{IdMap, Ids};
use crate::sys::{procfs, users};
use crate::util::seqpacket::SeqPacket;

pub(super) fn assume(ids: IdMap, host_proc: &OwnedFd, channel: &SeqPacket) -> StepResult<()> {
    if let IdMap::Own { inside, outside } = ids {
        return map_own(inside, outside, host_proc).during(Stage::IdMap);
    }
    let Some((ToInit::IdsMapped, _)) = channel.receive() else {
        return Err(StepError::new(Stage::Identity, Errno::PIPE));
    };
    match ids {
        IdMap::Other((uid, gid)) => users::switch_to(uid, gid).during(Stage::Identity),
        _ => Ok(()),
    }
}

/// `outside` are the ids that the caller has.
fn map_own((uid, gid): Ids, outside: Ids, host_proc: &OwnedFd) -> rustix::io::Result<()> {
    procfs::write(host_proc, "self/uid_map", &format!("{uid} {} 1", outside.0))?;
    procfs::write(host_proc, "self/setgroups", "deny")?;
    procfs::write(host_proc, "self/gid_map", &format!("{gid} {} 1", outside.1))
}
