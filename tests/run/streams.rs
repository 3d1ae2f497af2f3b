//! The standard streams behave as without the jail, and give no more than they are.

use crate::support::*;

#[test]
fn dev_stdout_works_on_a_pipe_and_on_a_file_outside() {
    as_each_user(|host| {
        assert_eq!(host.sh("jail run -- sh -c 'echo x > /dev/stdout' | cat").stdout(), "x");
        assert_eq!(host.sh("jail run -- sh -c 'echo x > /dev/stdout' > ../out; cat ../out").stdout(), "x");
        assert_eq!(host.sh("jail run -- sh -c 'echo y >> /dev/stderr' 2>> ../out; cat ../out").stdout(), "x\ny");
        assert_eq!(
            host.sh("jail run -- cat /dev/stdin < ../out; echo z | jail run -- cat /dev/stdin").stdout(),
            "x\ny\nz"
        );
        assert_eq!(host.jail(&[]).run(&["bash", "-c", "cat <(echo x)"]).stdout(), "x");
    });
}

#[test]
fn an_input_file_cannot_be_reopened_for_writing() {
    as_each_user(|host| {
        for (file, flags) in [("../in", ""), ("in", "--protect in")] {
            for change in [
                "sh -c 'echo changed > /proc/self/fd/0'",
                "python3 -c 'import os; os.truncate(\"/proc/self/fd/0\", 0)'",
            ] {
                host.sh(&format!("echo text > {file}; chmod 666 {file}; {change} < {file}; ! grep text {file}"))
                    .stdout();
                let ran = host.sh(&format!("echo text > {file}; jail run {flags} -- {change} < {file}"));
                assert!(![0, 125].contains(&ran.status), "{ran:?}");
                assert_eq!(host.read(&format!("work/{file}")), "text\n");
            }
        }
    });
}

#[test]
fn an_output_file_cannot_be_reopened_for_reading() {
    as_each_user(|host| {
        let read = "sh -c 'cat /proc/self/fd/3 3>&1 >&2' >> ../log";
        assert_eq!(host.file("log", "decoy").sh(read).err, "decoy");
        assert!(host.sh(&format!("jail run -- {read}")).err.contains(EACCES));
    });
}

#[test]
fn a_pipe_cannot_be_turned_round() {
    as_each_user(|host| {
        let inject = "sh -c 'chmod 600 /proc/self/fd/0; echo echo injected > /proc/self/fd/0; echo tried'";
        let shell_reads = |command: &str| host.sh(&format!("true | {{ {command} 2> /dev/null; sh; }}")).out;
        assert_eq!(shell_reads(inject), "tried\ninjected");
        assert_eq!(shell_reads(&format!("jail run -- {inject}")), "tried");
    });
}

#[test]
fn unread_input_stays_for_the_next_reader() {
    as_each_user(|host| {
        host.file("lines", "1\n2\n3\n").mode("lines", 0o600);
        let readers = "{ jail run -- true; jail run -- sh -c 'read x; echo first $x'; cat; }";
        assert_eq!(host.sh(&format!("{readers} < ../lines")).stdout(), "first 1\n2\n3");
        assert_eq!(host.sh(&format!("cat ../lines | {readers}")).stdout(), "first 1\n2\n3");
    });
}

#[test]
fn bytes_pass_unchanged_and_in_order() {
    as_each_user(|host| {
        host.sh("head -c 3000000 /dev/urandom > ../in; cat ../in | jail run -- cat | cmp - ../in").stdout();
        host.sh("chmod 600 ../in; jail run -- cat < ../in > ../out; cmp ../in ../out").stdout();
        let mixed = "sh -c 'for i in $(seq 500); do echo out $i; echo err $i >&2; done'";
        assert_eq!(host.sh(&format!("jail run -- {mixed} 2>&1")).stdout(), host.sh(&format!("{mixed} 2>&1")).stdout());
    });
}

#[test]
fn a_reader_that_leaves_ends_the_writer() {
    as_each_user(|host| {
        assert_eq!(host.sh("{ jail run -- yes; echo $? >&2; } | head -n 1").ends(0, &["141"]).out, "y")
    });
}

#[test]
#[ignore = "needs root"]
fn output_that_cannot_be_written_is_not_lost_in_silence() {
    require_root();
    let script = "mount -t tmpfs -o size=4k none ../small && jail run -- head -c 20000 /dev/zero > ../small/out";
    Machine::new().dir("small").command("unshare").args(["-m", "sh", "-c", script]).ran().ends(125, &["No space left"]);
}

#[test]
fn a_directory_is_refused_as_a_stream() {
    Machine::new().sh("jail run -- true < ~").ends(125, &["standard input is a directory"]);
}
