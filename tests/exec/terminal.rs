//! On a terminal, driven through a real interactive shell.

use crate::*;

/// A new terminal, with `script` typed in as a command of `jail` and followed by `rest`.
fn typed(jail: &NamedJail, script: &str, rest: &str) -> Terminal {
    let mut terminal = Terminal::open(jail.host);
    terminal.keys(&format!("jail exec {} -- sh -c '{script}' {rest}\n", jail.name));
    terminal
}

#[test]
fn a_command_has_a_terminal_of_its_own() {
    as_each_user(|host| {
        let jail = start(host, &[]);
        let script = "echo $((1+1))a > /dev/stdout; echo $((1+2))b > /dev/tty; stty size; read x; echo got-$x";
        let mut terminals = [typed(&jail, script, ""), typed(&jail, script, "")];
        for terminal in &mut terminals {
            terminal.see("2a\r\n3b\r\n24 80\r\n");
        }
        for (terminal, word) in terminals.iter_mut().zip(["one", "two"]) {
            terminal.keys(&format!("{word}\r")).see(&format!("{word}\r\ngot-{word}\r\nprompt$ "));
            assert!(terminal.echoes());
        }
    });
}

#[test]
fn ctrl_c_interrupts_the_command_and_no_other() {
    as_each_user(|host| {
        let jail = start(host, &[]);
        let mut other = jail.cat();
        for pipeline in ["", "| cat"] {
            let mut terminal = typed(&jail, "sh -c \"echo $((1+1))up; exec sleep 99\"; echo survived", pipeline);
            assert!(!terminal.see("2up").keys("\x03").until("prompt$ ").contains("survived"));
            terminal.keys("echo status-$?\n").see("status-130");
            assert_echoes(&mut other);
        }
    });
}

#[test]
fn ctrl_z_stops_only_that_job_and_fg_resumes_it() {
    as_each_user(|host| {
        let jail = start(host, &[]);
        let mut other = jail.cat();
        for pipeline in ["", "| cat"] {
            let mut terminal = typed(&jail, "echo $((1+1))up; read x; echo got-$x", pipeline);
            terminal.see("2up").keys("\x1a").see("Stopped").see("prompt$ ");
            assert!(terminal.echoes());
            assert_echoes(&mut other);
            jail.assert_alive();
            terminal.keys("fg\n").see("jail exec").keys("late\n").see("got-late").see("prompt$ ");
            terminal.keys("echo status-$?\n").see("status-0");
        }
    });
}

#[test]
fn a_resize_reaches_the_command() {
    as_each_user(|host| {
        let jail = start(host, &[]);
        let mut terminal = typed(&jail, "trap \"stty size; exit\" WINCH; sleep 99 & echo $((1+1))up; wait", "");
        terminal.see("2up").resize(50, 132).see("50 132");
    });
}

#[test]
fn a_jail_outlives_the_terminal_that_started_it() {
    as_each_user(|host| {
        let jail = NamedJail::new(host);
        let mut terminal = Terminal::open(host);
        terminal.keys(&format!("jail start --name {}; echo status-$?\n", jail.name)).see("status-0").see("prompt$ ");
        terminal.keys("\x03").see("prompt$ ");
        drop(terminal);
        jail.assert_alive();
    });
}

#[test]
fn the_guard_protects_on_a_terminal_too() {
    as_each_user(|host| {
        host.repository("work").file("work/a.env", "decoy");
        let script = "cat a.env; touch .git/hooks/pre-commit; echo status-$?";
        let guarded = start(host, &["--deny", "*.env"]);
        let shown = typed(&guarded, script, "").until("prompt$ ");
        for text in [EACCES, EROFS, "refused to change .git/hooks/pre-commit", "status-1"] {
            assert!(shown.contains(text), "no `{text}` in {shown:?}");
        }
        assert!(!shown.contains("decoy") && !host.has("work/.git/hooks/pre-commit"));

        let open = start(host, &["--write", ".git/hooks"]);
        typed(&open, script, "").see("decoy").see("status-0");
    });
}

#[test]
fn terminals_are_not_limited_by_the_soft_limit_on_descriptors() {
    let host = Machine::new();
    let jail = NamedJail::new(&host);
    assert_eq!(host.sh(&format!("ulimit -Sn 64; jail start --name {}", jail.name)).status, 0);
    let mut terminals = Vec::new();
    for _ in 0..64 {
        let mut terminal = typed(&jail, "echo limit-$(ulimit -n); read x", "");
        terminal.see("limit-64");
        terminals.push(terminal);
    }
}
