//! `execve`, with its arrays built beforehand.

use std::ffi::{CStr, CString, c_char};

use rustix::io::Errno;

/// Strings as `execve` takes them. Making one allocates.
#[derive(Debug)]
pub struct Strings {
    /// What `pointers` points into.
    _owned: Vec<CString>,
    pointers: Vec<*const c_char>,
}

impl Strings {
    pub fn new(owned: Vec<CString>) -> Self {
        let pointers = owned.iter().map(|string| string.as_ptr()).chain([std::ptr::null()]).collect();
        Self { _owned: owned, pointers }
    }
}

/// Returns only if it fails. As in a shell, `/bin/sh` runs a file that has no known format.
pub fn execute(program: &CStr, arguments: &Strings, environment: &Strings) -> Errno {
    // SAFETY: both arrays end in null and point to strings that they own. `program` has a slash,
    // so `execvpe` searches nothing, and it keeps the fallback's arguments on the stack.
    let result = unsafe { libc::execvpe(program.as_ptr(), arguments.pointers.as_ptr(), environment.pointers.as_ptr()) };
    super::check(result).err().unwrap_or(Errno::INVAL)
}
