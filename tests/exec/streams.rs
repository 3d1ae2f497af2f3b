//! The standard streams are as under `jail run`.

use crate::*;

/// Runs `test` with the start of a command line: `jail exec NAME --`.
fn with_exec(test: impl Fn(&Machine, &str)) {
    as_each_user(|host| {
        let jail = start(host, &[]);
        test(host, &format!("jail exec {} --", jail.name));
    });
}

#[test]
fn bytes_pass_unchanged_and_in_order() {
    with_exec(|host, exec| {
        host.sh(&format!("head -c 3000000 /dev/urandom > ../in; cat ../in | {exec} cat | cmp - ../in")).stdout();
        host.sh(&format!("{exec} cat < ../in > ../out; cmp ../in ../out")).stdout();
        let mixed = "sh -c 'for i in $(seq 500); do echo out $i; echo err $i >&2; done'";
        assert_eq!(host.sh(&format!("{exec} {mixed} 2>&1")).stdout(), host.sh(&format!("{mixed} 2>&1")).stdout());
    });
}

#[test]
fn dev_stdout_works_on_a_pipe_and_on_a_file_outside() {
    with_exec(|host, exec| {
        assert_eq!(host.sh(&format!("{exec} sh -c 'echo x > /dev/stdout' | cat")).stdout(), "x");
        assert_eq!(host.sh(&format!("{exec} sh -c 'echo y > /dev/stdout' > ../out; cat ../out")).stdout(), "y");
        assert_eq!(host.sh(&format!("{exec} cat /dev/stdin < ../out")).stdout(), "y");
    });
}

#[test]
fn unread_input_stays_for_the_next_reader() {
    with_exec(|host, exec| {
        host.file("lines", "1\n2\n3\n");
        let readers = format!("{{ {exec} true; {exec} sh -c 'read x; echo first $x'; cat; }}");
        assert_eq!(host.sh(&format!("{readers} < ../lines")).stdout(), "first 1\n2\n3");
        assert_eq!(host.sh(&format!("cat ../lines | {readers}")).stdout(), "first 1\n2\n3");
    });
}

#[test]
fn a_reader_that_leaves_ends_the_writer() {
    with_exec(|host, exec| {
        assert_eq!(host.sh(&format!("{{ {exec} yes; echo $? >&2; }} | head -n 1")).ends(0, &["141"]).out, "y");
    });
}

#[test]
fn an_input_file_cannot_be_reopened_for_writing() {
    with_exec(|host, exec| {
        for (prefix, content) in [("", "changed\n"), (exec, "text\n")] {
            host.file("in", "text\n").mode("in", 0o666);
            let ran = host.sh(&format!("{prefix} sh -c 'echo changed > /proc/self/fd/0; echo tried' < ../in"));
            assert_eq!((ran.stdout(), host.read("in").as_str()), ("tried", content));
        }
    });
}

#[test]
fn a_pipe_cannot_be_turned_round() {
    with_exec(|host, exec| {
        let inject = "sh -c 'chmod 600 /proc/self/fd/0; echo echo injected > /proc/self/fd/0; echo tried'";
        let shell_reads = |prefix: &str| host.sh(&format!("true | {{ {prefix} {inject} 2> /dev/null; sh; }}")).out;
        assert_eq!(shell_reads(""), "tried\ninjected");
        assert_eq!(shell_reads(exec), "tried");
    });
}

#[test]
fn a_directory_is_refused_as_a_stream() {
    with_exec(|host, exec| {
        host.sh(&format!("{exec} true < ~")).ends(125, &["standard input is a directory"]);
    });
}

#[test]
fn only_the_three_streams_are_open_while_other_commands_run() {
    as_each_user(|host| {
        let jail = start(host, &[]);
        let _other = jail.cat();
        assert!(host.sh("ls /proc/self/fd 7< ~").stdout().contains('7'));
        // 3 is the listing's own.
        assert_eq!(host.sh(&format!("jail exec {} -- ls /proc/self/fd 7< ~", jail.name)).stdout(), "0\n1\n2\n3");
    });
}
