//! `--audit` and `jail learn` see what is refused.

use serde_json::Value;

use crate::*;

fn refusals(host: &Machine) -> Vec<Value> {
    host.read("audit")
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap())
        .filter(|event| event["event"] == "refused")
        .collect()
}

#[test]
fn each_refusal_is_recorded_once_with_its_rule() {
    as_each_user(|host| {
        host.file("work/a.env", "decoy").file("home/notes", "decoy");
        let script = "for i in 1 2 3; do cat a.env ~/notes ~/nothing; unshare -U true; done; true";
        host.jail(&["--deny", "*.env", "--audit", "../audit"]).sh(script).ends(0, &[EACCES, ENOENT, EPERM]);
        let rules = |key: &str, value: &str| {
            refusals(host)
                .iter()
                .filter(|event| event[key] == value)
                .map(|event| event["rule"].to_string())
                .collect::<Vec<_>>()
        };
        assert_eq!(rules("path", &host.at("work/a.env")), ["\"deny *.env (profile, --deny)\""]);
        assert_eq!(
            (rules("path", &host.at("home/notes")).len(), rules("path", &host.at("home/nothing")).len()),
            (1, 0)
        );
        assert_eq!(rules("syscall", "unshare").len(), 1);
    });
}

#[test]
fn a_jail_cannot_flood_the_log() {
    let host = Machine::new();
    let program = "import os\nfor n in range(3000):\n  try: os.mkdir(f'{n}.env')\n  except OSError: pass";
    host.jail(&["--deny", "*.env", "--audit", "../audit"]).python(program).ends(0, &["the rest are not recorded"]);
    assert!((1000..1010).contains(&refusals(&host).len()));
}

#[test]
fn a_program_works_with_what_learn_proposes() {
    let program = "import os, socket, sys
def attempt(action):
    try: action(); return True
    except OSError: return False
top = os.path.dirname(os.getcwd())
attempt(lambda: open(top + '/home/.ssh/id').read()); attempt(lambda: open(top + '/data/link').read()); attempt(lambda: open('.mcp.json', 'w'))
needs = [lambda: open(top + '/data/in').read(), lambda: open(top + '/out/result', 'w'), lambda: socket.gethostbyname('example.org')]
sys.exit(not all([attempt(need) for need in needs]))";
    as_each_user(|host| {
        host.file("data/in", "text")
            .dir("out")
            .file("home/.ssh/id", "decoy")
            .link("data/link", "home/.ssh/id")
            .file("work/program.py", program);
        let ran = host.cli(&["learn", "--", "python3", "program.py"]).ran();
        assert!(ran.err.contains("status 1") && !host.has("out/result"));
        let profile: toml::Table = ran.stdout().parse().unwrap();
        let own = |key| {
            profile["files"][key]
                .as_array()
                .unwrap()
                .iter()
                .filter_map(|path| path.as_str())
                .filter(|path| !path.starts_with("/etc"))
                .collect::<Vec<_>>()
        };
        assert_eq!((own("read"), own("write")), (vec![&*host.at("data/in")], vec![&*host.at("out")]));
        assert_eq!(profile["network"]["allow"], vec!["example.org"].into());
        host.file("learnt.toml", &ran.out)
            .jail(&["--profile", "../learnt.toml"])
            .run(&["python3", "program.py"])
            .stdout();
    });
}
