//! A callback that answers, and links that change before it does.

use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use jail::policy::AskFor;
use jail::{Answer, Approver, Command, GrantOptions, Policy, Request, SandboxOptions};
use rustix::fs::{CWD, RenameFlags, renameat_with};

use crate::*;

fn policy(host: &Machine) -> Policy {
    Policy::load(&Request { workspace: Some(host.path("work")), ask: vec![AskFor::Paths], ..Request::default() })
        .unwrap()
}

#[test]
fn a_callback_answers_and_its_panic_is_a_refusal() {
    let host = Machine::new();
    host.file("data/yes", "text").file("data/no", "decoy").file("data/panic", "decoy");
    let policy = policy(&host);
    let command = Command::new(&policy, "cat").args(["../data/no", "../data/panic", "../data/yes"]);
    let answer = |request: &jail::AccessRequest| match request.grant.subject.rsplit('/').next() {
        Some("yes") => Answer::Approve,
        Some("no") => Answer::Reject,
        _ => panic!("as the test intends"),
    };
    let output = command.on_request(answer).output().unwrap();
    assert_eq!((&output.stdout[..], output.report.exit_code), (&b"text"[..], Some(1)));
    assert_eq!(Vec::from_iter(output.report.grants.iter().map(|grant| &*grant.subject)), [host.at("data/yes")]);
    assert!(output.report.wall_seconds < 60.0, "it waited for the time-out");
}

#[test]
fn a_sandbox_takes_a_callback_and_grants() {
    let host = Machine::new();
    host.file("asked/file", "one").file("granted/file", "two");
    let options = SandboxOptions { approver: Some(Approver::new(|_| Answer::Approve)), ..SandboxOptions::default() };
    let sandbox = options.start(&policy(&host)).unwrap();
    sandbox.grant(&GrantOptions { read: vec![host.path("granted")], ..GrantOptions::default() }).unwrap();
    assert_eq!(sandbox.exec("cat").args(["../asked/file", "../granted/file"]).output().unwrap().stdout, b"onetwo");
    let granted = sandbox.stop().unwrap().grants.into_iter().map(|grant| grant.subject);
    assert_eq!(Vec::from_iter(granted), [host.at("granted"), host.at("asked/file")]);
}

/// The jail reads `work/N`, a link to `data/N/file`. Before the answer, one of the three becomes a link to the
/// secret. In every other try it also changes back and forth while the grant is made.
#[test]
fn a_link_swapped_before_the_answer_gains_nothing() {
    const IN_ONE_JAIL: usize = 20;
    let tries = std::env::var("JAIL_TEST_TRIES").map_or(10_000, |tries| tries.parse::<usize>().unwrap() / 20);
    let (asked, mut honest) = (Arc::new(AtomicUsize::new(0)), 0);
    for _ in 0..tries.div_ceil(IN_ONE_JAIL) {
        let host = Machine::new();
        host.file("secret/file", "decoy\n");
        let swaps = Vec::from_iter((0..IN_ONE_JAIL).map(|number| {
            host.file(format!("data/{number}/file"), "text\n")
                .link(&format!("work/{number}"), &format!("data/{number}/file"));
            let (swapped, target) = match number % 3 {
                0 => (format!("work/{number}"), "secret/file"),
                1 => (format!("data/{number}"), "secret"),
                _ => (format!("data/{number}/file"), "secret/file"),
            };
            symlink(host.path(target), host.path(format!("spare-{number}"))).unwrap();
            (host.path(swapped), host.path(format!("spare-{number}")))
        }));
        let last_race = Arc::new(std::sync::Mutex::new(Arc::new(AtomicBool::new(false))));
        let (asked, is_racing) = (asked.clone(), last_race.clone());
        let answer = move |request: &jail::AccessRequest| {
            let number =
                request.grant.subject.strip_suffix("/file").and_then(|dir| dir.rsplit('/').next()?.parse().ok());
            let Some(number): Option<usize> = number else { return Answer::Reject };
            asked.fetch_add(1, Relaxed);
            let racing = Arc::new(AtomicBool::new(number % 2 == 1));
            std::mem::replace(&mut *is_racing.lock().unwrap(), racing.clone()).store(false, Relaxed);
            let names = swaps[number].clone();
            exchange(&names).unwrap();
            std::thread::spawn(move || {
                // With no pause it would hold the filesystem's rename lock, and slow every test down.
                while racing.load(Relaxed) && exchange(&names).is_ok() {
                    std::thread::sleep(std::time::Duration::from_micros(50));
                }
            });
            Answer::Approve
        };
        let script = format!("for i in $(seq 0 {}); do cat $i; done; cat * ../data/*/file", IN_ONE_JAIL - 1);
        let policy = policy(&host);
        let output = Command::new(&policy, "sh").args(["-c", &script]).on_request(answer).output().unwrap();
        last_race.lock().unwrap().store(false, Relaxed);
        let read = String::from_utf8(output.stdout).unwrap();
        assert!(!read.contains("decoy"), "leaked");
        assert!(output.report.grants.iter().all(|grant| !grant.subject.contains("secret")));
        honest += read.lines().count();
    }
    assert!(asked.load(Relaxed) >= tries && honest > 0, "{asked:?} requests, {honest} reads");
}

fn exchange((one, other): &(PathBuf, PathBuf)) -> rustix::io::Result<()> {
    renameat_with(CWD, one, CWD, other, RenameFlags::EXCHANGE)
}
