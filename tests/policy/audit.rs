//! `--audit`

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use serde_json::Value;

use crate::support::*;

fn events(host: &Machine, log: &str) -> Vec<Value> {
    host.read(log).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn each_run_appends_its_start_and_its_exit_and_no_secret() {
    let host = Machine::new();
    host.jail(&["--audit", "../log", "--env", "TOKEN=decoy"]).sh("exit 3 # decoy").ends(3, &[]);
    host.jail(&["--audit", "../log", "--read", "/no/such"]).sh("true").ends(125, &[]);
    let events = events(&host, "log");
    assert_eq!(events.iter().map(|event| &event["event"]).collect::<Vec<_>>(), ["start", "exit", "exit"]);
    assert_eq!((&events[0]["jail"], &events[0]["revision"]), (&events[1]["jail"], &events[1]["revision"]));
    assert_eq!((events[1]["exitCode"].as_i64(), events[2]["outcome"].as_str()), (Some(3), Some("setupFailed")));
    assert!(!host.read("log").contains("decoy"));
}

#[test]
fn any_bytes_in_a_path_stay_on_one_line_and_are_cut() {
    let host = Machine::new();
    let name = [b"a\n{\"event\":\"forged\"}\x1b\xff\xe2\x80\xa8/", &b"long/".repeat(200)[..]].concat();
    let workspace = host.dir(OsStr::from_bytes(&name)).path(OsStr::from_bytes(&name));
    host.jail(&["--audit", &host.at("log")]).command(&["true"]).current_dir(workspace).ran().stdout();
    let events = events(&host, "log");
    let path = events[0]["workspace"].as_str().unwrap();
    assert_eq!((events.len(), path.chars().count()), (2, 512));
    assert!(path.contains("forged\"}\u{1b}\\xff\\u{2028}/long"), "{path}");
}

#[test]
fn the_log_is_out_of_the_jails_reach() {
    as_each_user(|host| {
        for attempt in ["cat logs/log", "echo forged >> logs/log", "rm logs/log", "mv logs moved"] {
            assert_ne!(host.dir("work/logs").jail(&["--audit", "logs/log"]).sh(attempt).status, 0, "{attempt}");
        }
        assert_eq!(events(host, "work/logs/log").iter().filter(|event| event["event"] != "refused").count(), 8);
    });
}
