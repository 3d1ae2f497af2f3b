//! The user and group databases.
//!
//! A static binary cannot load the C library's modules for LDAP and the like, so what the files in
//! `/etc` lack is asked of the system's `getent`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::Command;

use rustix::process::{Gid, Uid};

#[derive(Debug, Clone)]
pub struct User {
    pub name: String,
    pub uid: u32,
    pub gid: u32,
    pub home: PathBuf,
}

const NAME: usize = 0;
const ID: usize = 2;

fn line_in(text: &[u8], field: usize, key: &str) -> Option<Vec<Vec<u8>>> {
    let has_key = |line: &&[u8]| line.split(|byte| *byte == b':').nth(field) == Some(key.as_bytes());
    Some(text.split(|byte| *byte == b'\n').find(has_key)?.split(|byte| *byte == b':').map(<[u8]>::to_vec).collect())
}

fn in_file(database: &str, field: usize, key: &str) -> Option<Vec<Vec<u8>>> {
    line_in(&std::fs::read(format!("/etc/{database}")).ok()?, field, key)
}

fn getent(database: &str, key: &str) -> Option<Vec<u8>> {
    let mut command = Command::new("getent");
    command.env_clear().env("PATH", "/usr/bin:/bin:/run/current-system/sw/bin").current_dir("/");
    Some(command.args(["--", database, key]).output().ok()?.stdout)
}

/// The fields of the entry that has `key` in `field`.
fn look_up(database: &str, field: usize, key: &str) -> Option<Vec<Vec<u8>>> {
    in_file(database, field, key).or_else(|| line_in(&getent(database, key)?, field, key))
}

fn number(field: &[u8]) -> Option<u32> {
    str::from_utf8(field).ok()?.parse().ok()
}

fn name(fields: Vec<Vec<u8>>) -> Option<String> {
    Some(String::from_utf8_lossy(fields.first()?).into_owned())
}

fn user(fields: Vec<Vec<u8>>) -> Option<User> {
    let [_, _, uid, gid, _, home, ..] = &fields[..] else { return None };
    Some(User { uid: number(uid)?, gid: number(gid)?, home: OsStr::from_bytes(home).into(), name: name(fields)? })
}

/// The homes in `/etc/passwd` of people, and of the services that can log in.
pub fn homes_of_logins() -> Vec<PathBuf> {
    const PEOPLE: std::ops::Range<u32> = 1000..65534;
    let text = std::fs::read("/etc/passwd").unwrap_or_default();
    let homes = text.split(|byte| *byte == b'\n').filter_map(|line| {
        let user = user(line.split(|byte| *byte == b':').map(<[u8]>::to_vec).collect())?;
        let has_shell = !line.ends_with(b"/nologin") && !line.ends_with(b"/false");
        (has_shell || PEOPLE.contains(&user.uid) || user.uid > 65535).then_some(user.home)
    });
    homes.collect()
}

pub fn by_uid(uid: u32) -> Option<User> {
    user(look_up("passwd", ID, &uid.to_string())?)
}

pub fn by_name(name: &str) -> Option<User> {
    user(look_up("passwd", NAME, name)?)
}

pub fn group_name(gid: u32) -> Option<String> {
    name(look_up("group", ID, &gid.to_string())?)
}

/// The groups that a login of `name` would have.
pub fn groups_of(name: &str, primary: u32) -> Vec<u32> {
    let line = getent("initgroups", name).unwrap_or_default();
    line.split(u8::is_ascii_whitespace).skip(1).filter_map(number).chain([primary]).collect()
}

/// The name of `uid` in `/etc/passwd` alone, for an id that is expected to have none.
pub fn in_passwd_file(uid: u32) -> Option<String> {
    name(in_file("passwd", ID, &uid.to_string())?)
}

/// The ids that exist in our user namespace, from `uid_map` or `gid_map`: first, its id outside, count.
pub fn id_ranges(map: &str) -> Vec<[u32; 3]> {
    let text = std::fs::read_to_string(format!("/proc/self/{map}")).unwrap_or_default();
    let numbers: Vec<u32> = text.split_whitespace().filter_map(|number| number.parse().ok()).collect();
    numbers.as_chunks().0.to_vec()
}

/// For this thread alone. It also drops the supplementary groups.
pub fn switch_to(uid: u32, gid: u32) -> rustix::io::Result<()> {
    let (uid, gid) = (Uid::from_raw(uid), Gid::from_raw(gid));
    rustix::thread::set_thread_groups(&[])?;
    rustix::thread::set_thread_res_gid(gid, gid, gid)?;
    rustix::thread::set_thread_res_uid(uid, uid, uid)
}

/// Our effective uid and gid.
pub fn own_ids() -> (u32, u32) {
    (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw())
}
