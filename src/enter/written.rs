//! How many bytes the jail's processes have written to disks, and not taken back.

use std::mem::MaybeUninit;

use rustix::fs::{self, Mode, OFlags, RawDir};
use rustix::io::Result;

use crate::sys::process::written_by_reaped_children;

/// A process's count includes the children that it has waited for.
pub(super) fn total() -> Result<u64> {
    let flags = OFlags::RDONLY | OFlags::CLOEXEC;
    let processes = fs::open(c"/proc", flags, Mode::empty())?;
    let mut buffer = [MaybeUninit::uninit(); 4096];
    let (mut entries, mut total) = (RawDir::new(&processes, &mut buffer), written_by_reaped_children());
    while let Some(entry) = entries.next() {
        let mut text = [0; 512];
        let counters = fs::openat(
            &processes,
            entry?.file_name(),
            OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC,
            Mode::empty(),
        )
        .and_then(|process| fs::openat(process, c"io", flags, Mode::empty()))
        .and_then(|counters| rustix::io::read(counters, &mut text));
        let text = counters.ok().and_then(|length| str::from_utf8(text.get(..length)?).ok()).unwrap_or_default();
        let count = |name| text.lines().find_map(|line| line.strip_prefix(name)?.parse::<u64>().ok()).unwrap_or(0);
        total += count("write_bytes: ").saturating_sub(count("cancelled_write_bytes: "));
    }
    Ok(total)
}
