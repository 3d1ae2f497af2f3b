//! What lives how long. bubblewrap must pass each of these too.

use crate::support::{Background, Machine, as_each_user, eventually, processes_with};
use crate::{BOTH, script, with};

fn for_both(test: impl Fn(&Machine, &str)) {
    as_each_user(|host| BOTH.iter().for_each(|program| test(host, program)));
}

fn start(host: &Machine, program: &str, text: &str) -> Background {
    Background::start(host.command("bash").args(["-c", &script(program, text)]))
}

#[test]
fn die_with_parent_takes_the_command_along() {
    for_both(|host, program| {
        for flags in ["", "--unshare-pid", "--unshare-pid --as-pid-1"] {
            // The mark is put together late, so that only the command has it.
            let command = "sh -c 'exec sh -c \"echo up; read x < /w/never\" $HOME-mark'";
            let text = format!("mkfifo never; $S {flags} --bind . /w --die-with-parent {command}; true");
            let (mut parent, mark) = (start(host, program, &text), host.at("home-mark"));
            assert_eq!(parent.line(), "up");
            assert_eq!(processes_with(&mark).len(), 1);
            drop(parent);
            eventually("the command dies", || processes_with(&mark).is_empty());
        }
    });
}

#[test]
fn what_the_command_left_running_lives_on_and_keeps_the_sync_fd_and_the_lock() {
    for_both(|host, program| {
        let is_locked = "python3 -c 'import fcntl; fcntl.lockf(open(\"lock\", \"w\"), fcntl.LOCK_EX | fcntl.LOCK_NB)' 2>/dev/null; echo $?";
        let text = format!(
            "rm -f go sync late; mkfifo go sync; touch lock; cat sync & reader=$!
             $S --unshare-pid --dev /dev --bind . /w --lock-file /w/lock --sync-fd 3 sh -c '(read x < /w/go; echo late > /w/late) & exit 5' 3>sync
             echo $?; {is_locked}; kill -0 $reader && echo open
             echo > go; wait $reader; cat late"
        );
        assert_eq!(with(host, program, &text).stdout(), "5\n1\nopen\nlate");
    });
}

#[test]
fn a_descriptor_closes_when_the_command_closes_it() {
    for_both(|host, program| {
        let text = "rm -f go pipe; mkfifo go pipe
                    $S --unshare-pid --bind . /w sh -c 'echo said >&7; exec 7>&-; read x < /w/go' 7>pipe &
                    cat pipe; echo > go; wait $!";
        assert_eq!(with(host, program, text).stdout(), "said");
    });
}

#[test]
fn the_init_does_not_give_away_a_cleared_environment() {
    as_each_user(|host| {
        let probe =
            "SECRET=decoy $S --unshare-all --cap-drop ALL --proc /proc --clearenv grep -c decoy /proc/1/environ";
        assert_eq!(with(host, "bwrap", probe).stdout(), "1");
        crate::ours(host, probe).fails(crate::support::EACCES);
    });
}
