//! Honest work is unharmed under the guard.

use crate::*;

#[test]
fn file_calls_give_what_they_give_with_no_guard() {
    as_each_user(|host| {
        let results = |flags| host.jail(flags).python(include_str!("calls.py")).stdout().to_owned();
        host.file("static.toml", "files.live = false");
        let native = results(&["--profile", "../static.toml"][..]);
        assert!(native.lines().count() > 60);
        for flags in [&GUARDED[..], &[]] {
            results(flags).lines().zip(native.lines()).for_each(|(guarded, native)| assert_eq!(guarded, native));
        }
    });
}

#[test]
fn git_and_a_parallel_make() {
    as_each_user(|host| {
        host.repository("work").file("work/.gitignore", "*.env").file("work/secret.env", "decoy");
        for number in 0..12 {
            host.file(format!("work/p{number}.c"), "#include <stdio.h>\nint main(void) { return puts(\"ran\") < 0; }");
        }
        host.file(
            "work/Makefile",
            "all: $(patsubst %.c,%.out,$(wildcard *.c))\n%.out: %.c\n\tcc -o $* $< && ./$* > $@",
        );
        host.jail(&GUARDED)
            .sh("make -j6 && git add -A && git commit -qm x && git mv README moved && git stash -q && git gc -q")
            .stdout();
        assert_eq!(host.sh("cat *.out | wc -l; git fsck; git ls-files '*.env'").stdout(), "12");
    });
}

#[test]
fn git_adds_everything_else_with_a_denied_file_that_it_does_not_ignore() {
    as_each_user(|host| {
        host.repository("work").file("work/old.env", "decoy").file("work/file", "text");
        after(host, &GUARDED, "echo decoy > late.env", "git add -A && git commit -qm x").stdout();
        assert_eq!(host.sh("git ls-files").stdout(), "README\nfile");
    });
}

#[test]
fn cargo_and_npm() {
    let host = Machine::new();
    host.file("home/.config/jail/site.toml", "indexes = { npm = [], cargo = [] }")
        .file("work/lib/package.json", r#"{"name": "lib", "version": "1.0.0"}"#);
    let sysroot = std::process::Command::new("rustc").args(["--print", "sysroot"]).ran();
    let jail = host
        .jail(&[&GUARDED[..], &["--profile", "rust", "--profile", "node"]].concat())
        .env("PATH", format!("{}/bin:{SYSTEM_PATH}", sysroot.stdout()));
    let script = "cargo init -q --vcs none && cargo run -q && npm init -y && npm install --offline ./$(npm pack ./lib) && ls node_modules/lib";
    let ran = jail.sh(script);
    assert!(ran.stdout().starts_with("Hello") && ran.out.ends_with("package.json"));
}

#[test]
fn a_program_that_takes_many_signals() {
    let program = "import os, signal
signal.signal(signal.SIGALRM, lambda *_: None); signal.siginterrupt(signal.SIGALRM, False)
signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
for n in range(1000):
    os.mkdir('d'); os.close(os.open('d/f', os.O_CREAT | os.O_EXCL | os.O_WRONLY)); os.rename('d/f', 'd/g'); os.unlink('d/g'); os.rmdir('d')
signal.setitimer(signal.ITIMER_REAL, 0)";
    as_each_user(|host| assert_eq!(host.jail(&GUARDED).python(program).stdout(), ""));
}

#[test]
fn sqlite_shared_with_the_host_loses_no_commit() {
    let program = "import sqlite3
db = sqlite3.connect('db', timeout=100); db.execute('pragma synchronous = off')
for n in range(100):
    with db: db.execute('insert into t values (1)')";
    as_each_user(|host| {
        let sql = |statement: &str| {
            host.sh(&format!("python3 -c \"import sqlite3; print(*sqlite3.connect('db').execute('{statement}'))\""))
        };
        sql("create table t (x)").stdout();
        host.file("work/add.py", program)
            .sh("jail run --deny '*.env' -- python3 add.py & python3 add.py && wait $!")
            .stdout();
        assert_eq!(sql("select count(*) from t").stdout(), "(200,)");
    });
}

#[test]
fn fifos_and_the_standard_streams() {
    as_each_user(|host| {
        let jail = || host.jail(&GUARDED);
        assert_eq!(jail().sh("mkfifo f; cat f & sleep 0.1; echo one > f; wait; echo two > f & sleep 0.1; cat f; cat f & : > f; wait").stdout(), "one\ntwo");
        assert_eq!(jail().run(&["bash", "-c", "cat <(echo x) > /dev/stdout"]).stdout(), "x");
        jail()
            .python("import signal; signal.signal(14, signal.default_int_handler); signal.setitimer(0, 0.2); open('f')")
            .fails("KeyboardInterrupt");
        host.sh("jail run --deny '*.env' -- sh -c 'echo x > /dev/stdout' > ../out; grep x ../out").stdout();
        assert_ne!(
            host.file("in", "text").sh("jail run --deny '*.env' -- sh -c 'echo x > /dev/stdin' < ../in").status,
            0
        );
    });
}

#[test]
fn dev_tty_is_the_callers_own() {
    as_each_user(|host| {
        let inner = "import pty; pty.spawn(['sh', '-c', 'tty > /dev/tty'])";
        host.file("work/inner.py", inner).jail(&GUARDED).sh("echo > /dev/tty").fails("No such device");
        let ran = host.sh(
            "script -qec \"jail run --deny '*.env' -- sh -c 'tty > /dev/tty; python3 inner.py < /dev/null'\" /dev/null",
        );
        assert!(ran.stdout().contains("/dev/pts/0") && ran.out.contains("/dev/pts/1"), "{ran:?}");
    });
}
