//! Requests for paths, their answers, and `jail grant`. Those for hosts are in `tests/network`.

#[path = "../support/mod.rs"]
mod support;

mod answers;
mod grant;
mod library;
mod limits;
mod paths;

use support::*;

const ASK: [&str; 2] = ["--ask", "paths"];

/// Starts `script` in a jail that asks for paths.
fn asking<'a>(host: &'a Machine, flags: &[&str], script: &str) -> (NamedJail<'a>, Background) {
    let jail = NamedJail::new(host);
    let running = jail.run(&[&ASK, flags].concat()).start(script);
    (jail, running)
}

/// Runs `script` in a jail where nobody answers, and returns the subjects of its requests.
fn unanswered(host: &Machine, flags: &[&str], script: &str) -> (Finished, Vec<String>) {
    host.file("brief.toml", "ask = { paths = true, timeout = '20ms' }").file("audit", "");
    let ran = host.jail(&[&["--profile", "../brief.toml", "--audit", "../audit"], flags].concat()).sh(script);
    let requests = host.events("audit", "request");
    (ran, requests.iter().map(|request| request["subject"].as_str().unwrap().to_owned()).collect())
}
