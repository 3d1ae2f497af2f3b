//! Installing a seccomp filter.

use rustix::io::Result;

/// One instruction of classic BPF.
pub type Instruction = libc::sock_filter;

/// Filters this thread and its future children.
pub fn install(filter: &[Instruction]) -> Result<()> {
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut() };
    // Before Linux 5.16 a filter also turns on speculation barriers that slow all code down.
    let flags = libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    // SAFETY: the kernel only reads `len` instructions.
    super::check(unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program) })
        .map(drop)
}
