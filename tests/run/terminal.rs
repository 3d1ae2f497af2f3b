//! On a terminal, driven through a real interactive shell.

use crate::support::*;

#[test]
fn the_jail_has_a_terminal_of_its_own() {
    as_each_user(|host| {
        let mut terminal = Terminal::open(host);
        let script = "tty; ls /dev/pts | wc -l; echo $((1+1))a > /dev/stdout; echo $((1+2))b > /dev/tty; stty size; read x; echo got-$x";
        terminal.keys(&format!("jail run -- sh -c '{script}'\n")).see("/dev/pts/0\r\n2\r\n2a\r\n3b\r\n24 80\r\n");
        terminal.keys("typed\r").see("typed\r\ngot-typed\r\nprompt$ ");
        assert!(terminal.echoes());
    });
}

#[test]
fn ctrl_c_interrupts_the_command() {
    as_each_user(|host| {
        for pipeline in ["", "| cat"] {
            let mut terminal = Terminal::open(host);
            terminal
                .keys(&format!(
                    "jail run -- sh -c 'sh -c \"echo $((1+1))up; exec sleep 99\"; echo survived' {pipeline}\n"
                ))
                .see("2up");
            assert!(!terminal.keys("\x03").until("prompt$ ").contains("survived"));
            terminal.keys("echo status-$?\n").see("status-130");
        }
    });
}

#[test]
fn ctrl_z_stops_the_job_and_fg_resumes_it() {
    as_each_user(|host| {
        for pipeline in ["", "| cat"] {
            let mut terminal = Terminal::open(host);
            terminal.keys(&format!("jail run -- sh -c 'echo $((1+1))up; read x; echo got-$x' {pipeline}\n")).see("2up");
            terminal.keys("\x1a").see("Stopped").see("prompt$ ");
            assert!(terminal.echoes());
            terminal.keys("fg\n").see("jail run").keys("late\n").see("got-late").see("prompt$ ");
            terminal.keys("echo status-$?\n").see("status-0");
        }
    });
}

#[test]
fn a_jail_that_stops_its_supervisor_is_still_watched() {
    as_each_user(|host| {
        let mut terminal = Terminal::open(host);
        let child = "for i in $(seq 600); do test -e go && break; sleep 0.1; done; mkdir .claude; touch made";
        terminal.keys(&format!("jail run -- sh -c '({child}) & kill -STOP $$'\n")).see("Stopped").see("prompt$ ");
        host.file("work/go", "");
        eventually("it is set aside", || host.has("work/made") && !host.has("work/.claude"));
        terminal.keys("fg; echo status-$?\n").see("status-0");
    });
}

#[test]
fn a_job_in_the_background_leaves_the_keyboard_to_the_shell() {
    let host = Machine::new();
    let mut terminal = Terminal::open(&host);
    terminal.keys("jail run -- sh -c 'echo $((1+1))up; read x; echo got-$x' &\n").see("2up");
    terminal.keys("echo $((2+2))shell\n").see("4shell");
    terminal.keys("fg\n").see("jail run").keys("late\n").see("got-late");
}

#[test]
fn a_shell_inside_has_job_control() {
    let host = Machine::new();
    let mut terminal = Terminal::open(&host);
    terminal.keys("jail run --env 'PS1=in\\side$ ' -- bash --norc --noediting\n").see("inbashide$ ");
    terminal.keys("sh -c 'echo $((1+1))up; exec sleep 99'\r").see("2up").keys("\x1a").see("Stopped").see("inbashide$ ");
    terminal.keys("disown; exit 7\r").see("prompt$ ").keys("echo status-$?\n").see("status-7");
}

#[test]
fn a_resize_reaches_the_command() {
    let host = Machine::new();
    let mut terminal = Terminal::open(&host);
    terminal.keys("jail run -- sh -c 'trap \"stty size; exit\" WINCH; sleep 99 & echo $((1+1))up; wait'\n").see("2up");
    terminal.resize(50, 132).see("50 132");
}

#[test]
fn in_a_pipeline_lines_echo_once_and_passwords_never() {
    let host = Machine::new();
    let mut terminal = Terminal::open(&host);
    terminal.keys("jail run -- sh -c 'echo $((1+1))up; tr a-z A-Z' | cat\n").see("2up\r\n");
    assert_eq!(terminal.keys("one\ntwo\n\x04").until("prompt$ "), "one\r\ntwo\r\nONE\r\nTWO\r\n");

    terminal
        .keys("jail run -- python3 -c 'import getpass; print(getpass.getpass().upper())' | cat\n")
        .see("Password: ");
    assert!(!terminal.echoes());
    assert!(!terminal.keys("secret\n").until("SECRET").contains("secret"));
    assert!(terminal.see("prompt$ ").echoes());
}
