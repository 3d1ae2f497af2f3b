//! On random trees and policies, `explain` says what a probe in the jail finds.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::support::*;

const TOPS: [&str; 3] = ["work", "home", "data"];
const NAMES: [&str; 5] = ["a", "b", "x.env", ".ssh", ".claude"];
const FLAGS: [&str; 4] = ["--read", "--write", "--protect", "--deny"];
/// Built in, and from the site file.
const MANDATORY: [&str; 3] = ["home/.ssh/f", "home/.claude/.credentials.json", "data/b/f"];

/// Prints, for each path, whether it reads as the host's file, and whether it takes a write.
const PROBE: &str = r#"for f; do
    grep -qs host "$f" && printf r; printf /
    grep -qs host "$f" && (: >> "$f") 2> /dev/null && printf w; echo
done"#;

fn path(depth: std::ops::RangeInclusive<usize>) -> impl Strategy<Value = String> {
    let names = prop::collection::vec(prop::sample::select(&NAMES[..]), depth);
    (prop::sample::select(&TOPS[..]), names).prop_map(|(top, names)| [vec![top], names].concat().join("/"))
}

fn case(
    host: &Machine,
    dirs: &[String],
    links: &[(String, String)],
    rules: &[(&str, String, bool)],
    extras: &[&str],
) -> bool {
    let mut probes: Vec<String> = MANDATORY.map(String::from).to_vec();
    probes.extend(dirs.iter().map(String::as_str).chain(TOPS).map(|dir| format!("{dir}/f")));
    for file in &probes {
        host.file(file, "host");
    }
    for (link, target) in links {
        let parent = link.rsplit_once('/').unwrap().0;
        if !host.has(link) && host.path(parent).is_dir() {
            host.link(link, target);
        }
        probes.extend([format!("{link}/f"), format!("{link}/a/f"), format!("{link}/../f")]);
    }
    probes.retain(|probe| host.path(probe).is_file());
    host.file("site.toml", format!("deny = ['{}']", host.at("data/b")));
    let mut flags = vec!["--site".to_owned(), host.at("site.toml")];
    for (flag, path, whole) in rules {
        let path = if *whole { path.clone() } else { format!("{path}/f") };
        if host.path(&path).exists() {
            flags.extend([flag.to_string(), host.at(&path)]);
        }
    }
    flags.extend(extras.iter().map(|extra| extra.to_string()));
    let flags: Vec<&str> = flags.iter().map(String::as_str).collect();

    let ran =
        host.jail(&flags).command(&["sh", "-c", PROBE, "sh"]).args(probes.iter().map(|probe| host.path(probe))).ran();
    let explain =
        |question, probe: &str| host.cli(&[&["explain", question, &host.at(probe)], &flags[..]].concat()).ran();
    if ran.status == 125 {
        assert!(
            ["mandatory deny", "link out of", "denies the workspace"].iter().any(|why| ran.err.contains(why)),
            "{}",
            ran.err
        );
        assert_eq!(explain("read", "work").status, 2);
        return false;
    }
    assert_eq!(ran.stdout().lines().count(), probes.len());
    for (probe, found) in probes.iter().zip(ran.stdout().lines()) {
        let (read, write) = (explain("read", probe), explain("write", probe));
        assert_eq!(
            (read.status == 0, write.status == 0),
            (found.contains('r'), found.contains('w')),
            "{probe}: {}; {}",
            read.out,
            write.out
        );
        let real = host.path(probe).canonicalize().unwrap();
        assert!(found == "/" || !MANDATORY.iter().any(|secret| real == host.path(secret)), "{probe} is open");
    }
    true
}

#[test]
fn explain_agrees_with_the_kernel_and_nothing_opens_a_mandatory_deny() {
    let extras = [
        &[][..],
        &["--deny=*.env"],
        &["--deny=a/*"],
        &["--profile=hardened"],
        &["--read=/"],
        &["--write=.."],
        &["--profile=rust"],
    ];
    let cases = (
        prop::collection::vec(path(1..=3), 4..9),
        prop::collection::vec((path(1..=2), path(0..=2)), 0..5),
        prop::collection::vec((prop::sample::select(&FLAGS[..]), path(0..=2), prop::bool::weighted(0.8)), 0..8),
        prop::sample::select(extras.to_vec()),
        any::<bool>(),
    );
    let count = std::env::var("PROPTEST_CASES").map_or(60, |count| count.parse().unwrap());
    let config = Config {
        cases: count,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 100,
        ..Config::default()
    };
    let started = std::cell::Cell::new(0);
    let result = TestRunner::new(config).run(&cases, |(dirs, links, rules, extras, ordinary)| {
        let host = if ordinary { Machine::ordinary() } else { Machine::new() };
        started.set(started.get() + u32::from(case(&host, &dirs, &links, &rules, extras)));
        Ok(())
    });
    result.unwrap();
    assert!(started.get() > count / 2, "only {} of the policies were valid", started.get());
}
