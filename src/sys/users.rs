//! The user and group databases. Everything here allocates.

use std::ffi::{CStr, CString, OsStr, c_char};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

#[derive(Debug, Clone)]
pub struct User {
    pub name: String,
    pub uid: u32,
    pub gid: u32,
    pub home: PathBuf,
}

/// Calls one of the `get…_r` functions with a buffer that is large enough, and converts its entry.
fn look_up<Entry, T>(
    call: impl Fn(*mut Entry, *mut c_char, usize, *mut *mut Entry) -> i32,
    convert: impl Fn(&Entry) -> T,
) -> Option<T> {
    for size in [1 << 10, 1 << 16, 1 << 22] {
        let (mut entry, mut buffer, mut found) = (MaybeUninit::uninit(), vec![0; size], std::ptr::null_mut());
        if call(entry.as_mut_ptr(), buffer.as_mut_ptr(), size, &raw mut found) != libc::ERANGE {
            // SAFETY: `found` is null, or points to `entry`, which the call has filled.
            return unsafe { found.as_ref() }.map(convert);
        }
    }
    None
}

fn user(entry: &libc::passwd) -> User {
    // SAFETY: a filled entry points to C strings in the buffer, which is still there.
    let (name, home) = unsafe { (CStr::from_ptr(entry.pw_name), CStr::from_ptr(entry.pw_dir)) };
    let home = OsStr::from_bytes(home.to_bytes()).into();
    User { name: name.to_string_lossy().into_owned(), uid: entry.pw_uid, gid: entry.pw_gid, home }
}

pub fn by_uid(uid: u32) -> Option<User> {
    // SAFETY: `look_up` passes an entry, a buffer with its size, and a place for the result.
    look_up(|entry, buffer, size, found| unsafe { libc::getpwuid_r(uid, entry, buffer, size, found) }, user)
}

pub fn by_name(name: &str) -> Option<User> {
    let name = CString::new(name).ok()?;
    // SAFETY: as in `by_uid`, with a C string.
    look_up(|entry, buffer, size, found| unsafe { libc::getpwnam_r(name.as_ptr(), entry, buffer, size, found) }, user)
}

pub fn group_name(gid: u32) -> Option<String> {
    // SAFETY: as in `user`.
    let name = |entry: &libc::group| unsafe { CStr::from_ptr(entry.gr_name) }.to_string_lossy().into_owned();
    // SAFETY: as in `by_uid`.
    look_up(|entry, buffer, size, found| unsafe { libc::getgrgid_r(gid, entry, buffer, size, found) }, name)
}

/// The groups that a login of `name` would have.
pub fn groups_of(name: &str, primary: u32) -> Vec<u32> {
    let (mut groups, mut count) = (vec![0; 1 << 16], 1 << 16);
    let name = CString::new(name).unwrap_or_default();
    // SAFETY: `groups` has room for `count` ids, which is the kernel's limit.
    unsafe { libc::getgrouplist(name.as_ptr(), primary, groups.as_mut_ptr(), &raw mut count) };
    groups.truncate(count as usize);
    groups
}

/// The name of `uid` in `/etc/passwd` alone. A miss in `by_uid` would load every other source.
pub fn in_passwd_file(uid: u32) -> Option<String> {
    let (file, uid) = (std::fs::read("/etc/passwd").ok()?, uid.to_string());
    let file = String::from_utf8_lossy(&file);
    let line = file.lines().find(|line| line.split(':').nth(2) == Some(&uid))?;
    line.split(':').next().map(str::to_owned)
}

/// The ids that exist in our user namespace, from `uid_map` or `gid_map`: first, its id outside, count.
pub fn id_ranges(map: &str) -> Vec<[u32; 3]> {
    let text = std::fs::read_to_string(format!("/proc/self/{map}")).unwrap_or_default();
    let numbers: Vec<u32> = text.split_whitespace().filter_map(|number| number.parse().ok()).collect();
    numbers.as_chunks().0.to_vec()
}
