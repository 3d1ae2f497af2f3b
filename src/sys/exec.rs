//! `execve`, with its arrays built beforehand.

use std::ffi::{CStr, CString, c_char};

use rustix::io::Errno;

/// Strings as `execve` takes them.
#[derive(Debug)]
pub struct Strings {
    /// What `pointers` points into.
    owned: Vec<CString>,
    pointers: Vec<*const c_char>,
}

impl Strings {
    pub fn new(owned: Vec<CString>) -> Self {
        let pointers = owned.iter().map(|string| string.as_ptr()).chain([std::ptr::null()]).collect();
        Self { owned, pointers }
    }

    pub fn count(&self) -> usize {
        self.owned.len()
    }
}

/// Returns only if it fails. As in a shell, `/bin/sh` runs a file that has no known format.
pub fn execute(program: &CStr, arguments: &Strings, environment: &Strings) -> Errno {
    // SAFETY: both arrays end in null and point to strings that they own. `program` has a slash,
    // so `execvpe` searches nothing, and it keeps the fallback's arguments on the stack.
    let result = unsafe { libc::execvpe(program.as_ptr(), arguments.pointers.as_ptr(), environment.pointers.as_ptr()) };
    super::result::check(result).err().unwrap_or(Errno::INVAL)
}

/// Has `$main` run in place of `main` in any program that links this library, if `$variable` is set. That
/// lets the library start a process of its own from `/proc/self/exe`.
macro_rules! run_instead_of_main {
    ($variable:expr, $main:path) => {
        #[used]
        #[allow(unsafe_code, reason = "the C library calls what this section lists, once it is ready itself")]
        #[unsafe(link_section = ".init_array")]
        static BEFORE_MAIN: extern "C" fn() = {
            extern "C" fn before_main() {
                if std::env::var_os($variable).is_some() && !$crate::sys::exec::has_gained_privileges() {
                    $crate::sys::process::exit($main());
                }
            }
            before_main
        };
    };
}
pub(crate) use run_instead_of_main;

/// Whether this is a setuid program, or the like, whose environment is not to be trusted.
pub fn has_gained_privileges() -> bool {
    // SAFETY: no pointers.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}
