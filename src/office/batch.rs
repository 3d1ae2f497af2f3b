//! Converts many files in parallel.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use super::{Cancel, Conversion, ConvertError, Converted, convert_as};
use crate::Policy;

/// Converts each file, as many at once as there are processors, and goes on after a failure.
/// `done` gets each one's index and result, on the thread that converted it.
///
/// Inputs whose outputs would have one name keep their extension in it: `a.docx.pdf`, `a.xlsx.pdf`.
pub fn convert_all(
    policy: &Policy,
    conversions: &[Conversion],
    cancel: &Cancel,
    done: impl Fn(usize, Result<Converted, ConvertError>) + Sync,
) {
    let (stems, next) = (distinct_stems(policy, conversions), AtomicUsize::new(0));
    let work = || {
        loop {
            let index = next.fetch_add(1, Ordering::Relaxed);
            let Some((conversion, stem)) = conversions.get(index).zip(stems.get(index)) else { break };
            done(index, convert_as(policy, conversion, stem, cancel));
        }
    };
    thread::scope(|scope| {
        for _ in 1..max_parallel().min(conversions.len()) {
            // With fewer threads the batch only takes longer.
            let _ = thread::Builder::new().spawn_scoped(scope, work);
        }
        work();
    });
}

/// How many conversions to run at a time. More would only spend each other's time limits.
pub(super) fn max_parallel() -> usize {
    thread::available_parallelism().map_or(1, usize::from).min(16)
}

fn distinct_stems(policy: &Policy, conversions: &[Conversion]) -> Vec<OsString> {
    let place = |conversion: &Conversion, stem: &OsString| {
        let dir = conversion.output.as_deref().or(conversion.input.parent());
        (dir.map(|dir| policy.workspace().join(dir)), stem.clone(), conversion.to.extension())
    };
    let mut users = HashMap::<_, usize>::new();
    for conversion in conversions {
        *users.entry(place(conversion, &conversion.stem().into())).or_default() += 1;
    }
    let mut taken: HashSet<_> = users.keys().cloned().collect();
    let choose = |conversion: &Conversion| {
        let mut stem = conversion.stem().to_owned();
        if users.get(&place(conversion, &stem)) == Some(&1) {
            return stem;
        }
        let name = conversion.input.file_name().unwrap_or_default();
        stem = name.to_owned();
        for number in 2.. {
            if taken.insert(place(conversion, &stem)) {
                break;
            }
            stem = name.to_owned();
            stem.push(format!(".{number}"));
        }
        stem
    };
    conversions.iter().map(choose).collect()
}
