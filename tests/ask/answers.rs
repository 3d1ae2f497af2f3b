//! Who can answer, `--always`, and the records.

use serde_json::json;

use crate::*;

#[test]
fn always_saves_the_grant_for_the_workspace() {
    as_each_user(|host| {
        host.file("data/file", "text").cli(&["save", "--ask", "paths", "--env", "KEPT=yes"]).ran().stdout();
        let jail = NamedJail::new(host);
        let mut running = jail.run(&[]).start("cat ../data/file");
        jail.answer(&["approve", "--always"], "read", &host.at("data/file")).stdout();
        assert_eq!(running.finish().stdout(), "text");
        assert_eq!(host.jail(&[]).sh("cat ../data/file; echo $KEPT").stdout(), "textyes");
        host.jail(&["--no-saved"]).sh("cat ../data/file").fails(ENOENT);
        host.sh("rm ../data/file; jail run -- true").stdout();
        // A later jail that is granted the directory once could do this.
        host.file("other", "decoy").link("data/file", "other").file("no-asking.toml", "ask.paths = false");
        host.jail(&["--profile", "../no-asking.toml"]).sh("cat ../data/file ../other").fails(ENOENT);
    });
}

#[test]
fn always_is_a_refusal_if_the_profile_cannot_be_written() {
    as_each_user(|host| {
        host.file("data/file", "decoy").file("home/.config/jail/workspaces", "a file");
        for (script, access, path) in
            [("cat ../data/file", "read", "data/file"), ("echo > ../data/new", "write", "data/new")]
        {
            let (jail, mut running) = asking(host, &[], script);
            jail.answer(&["approve", "--always"], access, &host.at(path)).ends(1, &["is refused", "cannot save"]);
            running.finish().fails("cannot save");
        }
        assert!(!host.has("data/new"));
    });
}

#[test]
fn requests_answers_and_grants_are_recorded() {
    as_each_user(|host| {
        host.file("data/a", "").file("data/b", "");
        let (jail, mut running) =
            asking(host, &["--audit", "../audit", "--report", "../report"], "cat ../data/a ../data/b");
        jail.approve("read", &host.at("data/a"));
        jail.reject("read", &host.at("data/b"));
        running.finish().fails(ENOENT);
        let (requests, answers) = (host.events("audit", "request"), host.events("audit", "answer"));
        assert_eq!(Vec::from_iter(requests.iter().map(|request| &request["program"])), ["cat", "cat"]);
        for ((request, answer), is_approved) in requests.iter().zip(&answers).zip([true, false]) {
            assert_eq!((&answer["id"], &answer["approved"]), (&request["id"], &json!(is_approved)));
            assert_eq!((&answer["by"]["kind"], &answer["by"]["uid"]), (&json!("process"), &json!(host.uid())));
        }
        assert_eq!((answers.len(), host.events("audit", "grant").len()), (2, 1));
        let grant = json!({ "kind": "path", "subject": host.at("data/a"), "access": "read", "covers": "a file" });
        assert_eq!(host.json("report")["grants"], json!([grant]));
        host.cli(&["approve", requests[1]["id"].as_str().unwrap()]).ran().ends(1, &["no request", "jail requests"]);
    });
}

#[test]
fn no_jail_sees_or_answers_a_request() {
    as_each_user(|host| {
        // Such a jail reaches the supervisors' sockets.
        host.file("data/file", "text").file("open.toml", "network = { mode = 'host', unixSockets = 'visible' }");
        let flags = ["--profile", "../open.toml", "--read", "../bin"];
        let attempt = "jail requests --json; jail approve $id; jail grant $name --read ../data; echo tried";
        let (jail, mut running) = asking(host, &flags, &format!("cat ../data/file & read id name; {attempt}; wait"));
        let id = jail.request("read", &host.at("data/file"))["id"].as_str().unwrap().to_owned();
        running.say(&format!("{id} {}", jail.name));
        assert_eq!([running.line(), running.line()], ["[]", "tried"]);
        host.file("nesting.toml", "nesting = true");
        for more in [&[][..], &["--profile", "../nesting.toml"]] {
            let other = host.jail(&[&flags, more].concat()).sh(&format!("id={id} name={}; {attempt}", jail.name));
            assert_eq!(other.stdout(), "[]\ntried");
        }
        jail.approve("read", &host.at("data/file"));
        assert_eq!(running.finish().stdout(), "text");
    });
}

#[test]
fn the_jails_terminal_gives_no_answer() {
    let host = &Machine::new();
    host.file("data/file", "decoy");
    let (jail, mut running) = asking(host, &[], "cat ../data/file");
    let id = jail.request("read", &host.at("data/file"))["id"].as_str().unwrap().to_owned();
    running.say(&format!("y\nyes\njail approve {id}"));
    jail.reject("read", &host.at("data/file"));
    running.finish().fails(ENOENT);
}

#[test]
fn a_nesting_jail_answers_its_inner_jails_within_its_own_rights() {
    as_each_user(|host| {
        host.file("data/shown", "text").file("hidden/file", "decoy");
        host.file("nesting.toml", "nesting = true\nnetwork.unixSockets = 'visible'");
        let script = "jail run --ask paths -- sh -c 'cat ../hidden/file; echo > ../data/shown; cat ../data/shown' &
            until id=$(jail requests | awk 'NR == 2 { print $1 }'); [ -n \"$id\" ]; do sleep 0.02; done
            jail requests | tail -n +2; jail approve $id; wait $!";
        let ran = host.jail(&["--profile", "../nesting.toml", "--read", "../data"]).sh(script);
        assert!(ran.stdout().ends_with(&format!("read {} (a file)\ntext", host.at("data/shown"))), "{ran:?}");
        assert_eq!(host.read("data/shown"), "text");
    });
}
