//! Who the command is.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::caller::Caller;
use super::files::system;
use crate::error::{Context, Error, Result};
use crate::sys::users::{self, User};

/// The uid and gid of a command that would otherwise be root's. Debian reserves it, systemd leaves
/// it alone, and it fits a container that has only 65,536 ids.
pub const RESERVED_ID: u32 = 65529;

/// The user that the command runs as, on the host and inside alike.
#[derive(Debug, Clone)]
pub struct Account {
    pub uid: u32,
    pub gid: u32,
    pub name: String,
    /// `HOME` inside the jail.
    pub home: PathBuf,
    /// The home in the user database, if the account is in it.
    pub(crate) listed_home: Option<PathBuf>,
    /// The caller is root, and so can give the command other ids than its own.
    pub(crate) chosen_by_root: bool,
    /// The command stands in for root, so root's grants are idmapped to it.
    pub stands_in_for_root: bool,
}

impl Account {
    /// An ordinary caller itself. For root: `user`, else the owner of `workspace`, and never root.
    pub(crate) fn choose(caller: &Caller, user: Option<&str>, workspace: &Path) -> Result<Self> {
        let requested = user.map(look_up).transpose()?;
        if !is_root(caller) {
            if requested.is_some_and(|(uid, _)| uid != caller.uid) {
                return Err(Error::new("--user: only root can run a command as another user")
                    .with_fix("leave --user out, or start jail as root"));
            }
            return Ok(Self::of(caller));
        }
        let owner = workspace.metadata().cannot(format_args!("use the workspace {}", workspace.display()))?;
        let (uid, listed) = requested.unwrap_or_else(|| match owner.uid() {
            0 => (0, None),
            uid => (uid, users::by_uid(uid)),
        });
        if uid == 0 {
            return Self::reserved(caller);
        }
        let gid = match &listed {
            // The jail has one group. If another's workspace is shared with this user, it must be that one.
            Some(listed) if uid != owner.uid() && users::groups_of(&listed.name, listed.gid).contains(&owner.gid()) => {
                owner.gid()
            }
            Some(listed) => listed.gid,
            None if uid == owner.uid() => owner.gid(),
            None => uid,
        };
        let own_home = listed.as_ref().filter(|_| user.is_some()).map(|listed| listed.home.clone());
        let home = own_home.filter(|home| system::can_be_home(home)).unwrap_or_else(|| caller.home.clone());
        // Group 0 is one of root's rights.
        Ok(Self::new(uid, if gid == 0 { RESERVED_ID } else { gid }, listed, &home))
    }

    /// The caller itself.
    pub(crate) fn of(caller: &Caller) -> Self {
        Self { chosen_by_root: false, ..Self::new(caller.uid, caller.gid, caller.user.clone(), &caller.home) }
    }

    /// The caller's homes, and this account's in the user database.
    pub(crate) fn homes<'a>(&'a self, caller: &'a Caller) -> impl Iterator<Item = &'a Path> {
        caller.homes().chain(self.listed_home.as_deref())
    }

    fn reserved(caller: &Caller) -> Result<Self> {
        if let Some(user) = users::in_passwd_file(RESERVED_ID) {
            return Err(Error::new(format_args!("uid {RESERVED_ID}, which stands in for root, belongs to `{user}`"))
                .with_fix("name an unprivileged user with --user"));
        }
        Ok(Self { stands_in_for_root: true, ..Self::new(RESERVED_ID, RESERVED_ID, None, &caller.home) })
    }

    fn new(uid: u32, gid: u32, listed: Option<User>, home: &Path) -> Self {
        let home = if system::can_be_home(home) { home } else { Path::new("/tmp") };
        let (name, listed_home) = listed.map_or(("jail".to_owned(), None), |user| (user.name, Some(user.home)));
        Self { uid, gid, name, home: home.to_owned(), listed_home, chosen_by_root: true, stands_in_for_root: false }
    }
}

/// Under `unshare --map-root-user`, uid 0 is only another name for an ordinary user.
fn is_root(caller: &Caller) -> bool {
    caller.uid == 0 && !matches!(users::id_ranges("uid_map")[..], [[0, _, 1]])
}

/// A user by name or by number. A number need not be in the user database.
fn look_up(user: &str) -> Result<(u32, Option<User>)> {
    match (users::by_name(user), user.parse()) {
        (Some(listed), _) => Ok((listed.uid, Some(listed))),
        (None, Ok(uid)) if uid != u32::MAX => Ok((uid, users::by_uid(uid))),
        _ => Err(Error::new(format_args!("--user: there is no user `{user}`"))
            .with_fix("give a name from `getent passwd`, or a number")),
    }
}
