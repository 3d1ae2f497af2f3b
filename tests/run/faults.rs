//! Whichever call of a start fails, the command runs fully confined or not at all, and nothing stays.

use std::collections::BTreeMap;

use crate::support::*;

/// What the jail has and can do, as one text.
const STATE: &str = "grep -E '^(Uid|Gid|Groups|Cap|NoNewPrivs|Seccomp)' /proc/self/status; ls /proc/self/fd /proc/1
    cut -d' ' -f5,6 /proc/self/mountinfo | sort; cut -d: -f1 /proc/net/dev; cat ~/notes secret; touch .git/hooks/x; echo > /dev/stdin";

/// The calls by which a jail is built.
const CALLS: &str = "clone3 unshare close_range setgroups setresgid setresuid setsid prctl capset prlimit64 mount fsopen fsconfig fsmount \
    open_tree move_mount mount_setattr openat2 mkdirat mknodat symlinkat fchdir pivot_root umount2 dup2 bind ioctl \
    landlock_add_rule landlock_restrict_self seccomp chdir clone sendmsg recvmsg";

#[test]
#[ignore = "slow: it starts a jail for each call of a start"]
fn each_step_fails_in_turn() {
    as_each_user(|host| {
        host.repository("work")
            .file("home/notes", "decoy")
            .file("work/secret", "decoy")
            .file("in", "")
            .file("p.toml", "files.live = false");
        let traced = |options: &[&str]| {
            let mut command = host.command("strace");
            // It lets go of the command, so that only our own calls fail.
            command
                .args(["-f", "-b", "execve", "-qq", "-o", "../trace"])
                .args(options)
                .stdin(std::fs::File::open(host.path("in")).unwrap());
            command
                .args([
                    "jail",
                    "run",
                    "--profile",
                    "../p.toml",
                    "--deny",
                    "secret",
                    "--",
                    "sh",
                    "-c",
                    &format!("{{ {STATE}; }} 2>&1; true"),
                    &host.at("mark"),
                ])
                .ran()
        };
        let confined = traced(&[]).stdout().to_owned();
        assert!(!confined.contains("decoy") && confined.contains(EROFS));
        // Calls are counted for each process.
        let mut counts = BTreeMap::<(String, String), u32>::new();
        for (process, call) in host.read("trace").lines().filter_map(|line| line.split_once('(')?.0.split_once(' ')) {
            *counts.entry((call.trim().into(), process.into())).or_default() += 1;
        }
        let mut refused = 0;
        for call in CALLS.split_whitespace() {
            let max_count =
                counts.iter().filter(|((name, _), _)| name == call).map(|(_, count)| *count).max().unwrap_or(0);
            for turn in 1..=max_count {
                let ran = traced(&["-e", &format!("inject={call}:error=EIO:when={turn}")]);
                // A call that fails once the command runs ends the jail, part of the way through the text.
                let cut_short = ran.status != 0 && confined.starts_with(&ran.out);
                assert!(cut_short || ran.out == confined, "{call} {turn}: {} {}\n{}", ran.status, ran.err, ran.out);
                refused += u32::from(ran.status == 125);
            }
        }
        assert!(refused > 200 && processes_with(&host.at("mark")).is_empty(), "{refused}");
    });
}

#[test]
fn any_of_our_processes_can_be_killed_at_any_moment() {
    as_each_user(|host| {
        host.file("work/secret", "decoy");
        let script = format!("getent hosts x.test; cat secret 2>&1; read end; : {}", host.at("mark"));
        assert_eq!(host.jail(&[]).sh(&script).stdout(), "decoy");
        assert!(host.jail(&["--deny", "secret"]).sh(&script).stdout().contains(EACCES));
        let mut killed = 0;
        for turn in 0..66 {
            let mut jail = host.jail(&["--deny", "secret"]).start(&script);
            // The last turns wait for the command, however slow the start is.
            if turn < 60 {
                std::thread::sleep(std::time::Duration::from_millis(turn));
            } else {
                assert!(jail.line().contains(EACCES));
            }
            let ours = [vec![jail.child.id()], children(jail.child.id())].concat();
            let victim = rustix::process::Pid::from_raw(ours[turn as usize % ours.len()] as i32).unwrap();
            // By descriptor, and only if it still is one of these.
            if let Ok(held) = rustix::process::pidfd_open(victim, rustix::process::PidfdFlags::empty())
                && processes_with(&host.at("mark")).contains(&(victim.as_raw_nonzero().get() as u32))
            {
                let _ = rustix::process::pidfd_send_signal(held, rustix::process::Signal::KILL);
            }
            let ran = jail.finish();
            assert!(!ran.out.contains("decoy"));
            killed += u32::from(turn >= 60 && ran.status != 0);
        }
        assert!(killed > 0, "no kill ended a running command");
        eventually("no process is left", || processes_with(&host.at("mark")).is_empty());
    });
}
