//! The library, called from a threaded program.

use jail::{Command, ErrorKind, Outcome, Policy, Request};

use crate::support::*;

fn policy(host: &Machine) -> Policy {
    Policy::load(&Request { workspace: Some(host.path("work")), ..Request::default() }).unwrap()
}

#[test]
fn many_threads_start_jails_at_once() {
    let host = Machine::new();
    let policy = policy(&host);
    std::thread::scope(|scope| {
        for thread in 0..8 {
            let policy = &policy;
            scope.spawn(move || {
                for turn in 0..10 {
                    let output = Command::new(policy, "sh")
                        .args(["-c", &format!("echo {thread}; echo {turn} >&2; exit 3")])
                        .output()
                        .unwrap();
                    assert_eq!(
                        (output.stdout, output.stderr),
                        (format!("{thread}\n").into(), format!("{turn}\n").into())
                    );
                    assert_eq!(output.report.exit_code, Some(3));
                }
            });
        }
    });
}

#[test]
fn another_thread_can_end_a_jail() {
    let host = Machine::new();
    let jail = Command::new(&policy(&host), "sleep").arg("100").spawn().unwrap();
    let remote = jail.remote();
    std::thread::spawn(move || remote.signal(libc::SIGTERM));
    let report = jail.wait().unwrap();
    assert_eq!((report.outcome, report.signal), (Outcome::Signaled, Some(libc::SIGTERM)));
}

#[test]
fn dropping_a_jail_ends_it() {
    let host = Machine::new();
    let jail = Command::new(&policy(&host), "sh").args(["-c", "sleep 100; :", &host.at("mark")]).spawn().unwrap();
    eventually("it runs", || !processes_with(&host.at("mark")).is_empty());
    drop(jail);
    assert!(processes_with(&host.at("mark")).is_empty());
}

#[test]
fn a_missing_program_is_an_error_of_its_own_kind() {
    assert_eq!(
        Command::new(&policy(&Machine::new()), "no-such-program").run().unwrap_err().kind(),
        ErrorKind::NotFound
    );
}
