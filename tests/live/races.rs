//! 100,000 tries of each race leak no byte. With no guard, the same probe reads the decoy.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::*;

/// The number of reads that got the decoy, and of those that got the harmless file.
fn race(host: &Machine, flags: &[&str], kind: &str, tries: &str) -> (u32, u32) {
    let ran = after(host, flags, "echo decoy > a.env", &format!("./race {kind} {tries}"));
    let (leaks, reads) = ran.stdout().split_once(' ').unwrap();
    host.sh("rm -f a.env link").stdout();
    (leaks.parse().unwrap(), reads.parse().unwrap())
}

fn leaks_nothing(kind: &str, hosts_part: fn(&Machine)) {
    as_each_user(|host| {
        host.file("work/race.c", include_str!("race.c")).file("work/a.txt", "plain");
        host.sh("cc -O -pthread -o race race.c").stdout();
        let done = AtomicBool::new(false);
        let ((open, _), (leaks, reads)) = std::thread::scope(|scope| {
            scope
                .spawn(|| (0..10_000_000).take_while(|_| !done.load(Ordering::Relaxed)).for_each(|_| hosts_part(host)));
            let tries = std::env::var("JAIL_TEST_TRIES").unwrap_or("100000".into());
            let counts =
                std::panic::catch_unwind(|| (race(host, &[], kind, "until"), race(host, &GUARDED, kind, &tries)));
            done.store(true, Ordering::Relaxed);
            counts.unwrap()
        });
        assert!(open > 0 && leaks == 0 && (reads > 0 || kind == "plain"), "{open} {leaks} {reads}");
    });
}

#[test]
fn the_host_keeps_replacing_a_denied_file() {
    leaks_nothing("plain", |host| {
        std::fs::rename(host.file("next", "decoy").path("next"), host.path("work/a.env")).unwrap();
        std::thread::sleep(std::time::Duration::from_micros(50));
    });
}

#[test]
fn a_thread_keeps_changing_the_path_in_its_buffer() {
    leaks_nothing("buffer", |_| std::thread::sleep(std::time::Duration::from_millis(10)));
}

#[test]
fn a_thread_keeps_changing_a_link() {
    leaks_nothing("link", |_| std::thread::sleep(std::time::Duration::from_millis(10)));
}
