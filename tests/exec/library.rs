//! `jail::Sandbox`, called from a threaded program.

use jail::{Outcome, Output, Policy, Request, Sandbox};

use crate::support::*;

fn start(host: &Machine) -> Sandbox {
    let policy = Policy::load(&Request { workspace: Some(host.path("work")), ..Request::default() }).unwrap();
    Sandbox::start(&policy).unwrap()
}

fn sh(sandbox: &Sandbox, script: &str) -> Output {
    sandbox.exec("sh").args(["-c", script]).output().unwrap()
}

/// Leaves a process in the background, and returns a word of its command line. On SIGTERM it makes `asked`.
fn start_daemon(host: &Machine, sandbox: &Sandbox) -> String {
    let mark = host.at("mark");
    host.file("work/daemon", "trap 'echo > asked; exit' TERM; touch ready; while :; do sleep 999 & wait; done");
    sh(sandbox, &format!("sh daemon {mark} > /dev/null 2>&1 &"));
    eventually("its trap is set", || host.has("work/ready"));
    assert!(!processes_with(&mark).is_empty());
    mark
}

#[test]
fn commands_share_the_sandbox_and_have_their_own_results() {
    let host = Machine::new();
    let sandbox = start(&host);
    let output = sh(&sandbox, "echo text > /tmp/note; echo out; echo err >&2; exit 3");
    assert_eq!((output.stdout, output.stderr), (b"out\n".to_vec(), b"err\n".to_vec()));
    assert_eq!(output.report.exit_code, Some(3));
    assert_eq!(sh(&sandbox, "cat /tmp/note").stdout, b"text\n");
    assert_eq!(sh(&start(&host), "cat /tmp/note").report.exit_code, Some(1));

    let report = sandbox.exec("sh").args(["-c", "kill -TERM $$"]).run().unwrap();
    assert_eq!((report.outcome, report.signal), (Outcome::Signaled, Some(libc::SIGTERM)));
}

#[test]
fn a_sandbox_outlives_the_thread_that_started_it() {
    let host = Machine::new();
    let in_thread = || {
        let sandbox = start(&host);
        sh(&sandbox, "echo text > /tmp/note");
        (sandbox, rustix::thread::gettid().as_raw_nonzero())
    };
    let (sandbox, thread) = std::thread::scope(|scope| scope.spawn(in_thread).join().unwrap());
    // A parent-death signal is sent after the join returns, but before the thread leaves /proc.
    eventually("the thread is gone", || !std::fs::exists(format!("/proc/self/task/{thread}")).unwrap());
    let output = std::thread::spawn(move || sh(&sandbox, "cat /tmp/note").stdout).join().unwrap();
    assert_eq!(output, b"text\n");
}

#[test]
fn dropping_a_sandbox_ends_it() {
    let host = Machine::new();
    let sandbox = start(&host);
    let mark = start_daemon(&host, &sandbox);
    drop(sandbox);
    assert!(processes_with(&mark).is_empty());
}

#[test]
fn stop_sends_sigterm_and_waits() {
    let host = Machine::new();
    let sandbox = start(&host);
    let mark = start_daemon(&host, &sandbox);
    sandbox.stop().unwrap();
    assert!(host.has("work/asked") && processes_with(&mark).is_empty());
}
