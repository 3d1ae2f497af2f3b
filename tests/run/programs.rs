//! Real programs do their work.

use crate::support::*;

#[test]
fn git_commits_and_make_builds() {
    as_each_user(|host| {
        host.repository("work")
            .file("work/main.c", "int main(void) { return 42; }\n")
            .file("work/Makefile", "main: main.c\n");
        host.jail(&[]).sh("git add -A && git commit -m x && make").stdout();
        assert_eq!(
            host.sh("git log -1 --format='%an %ae %s'; ./main; echo $?").stdout(),
            "Test test@example.org x\n42"
        );
    });
}

#[test]
fn git_gets_the_users_name_and_none_of_their_credentials() {
    as_each_user(|host| {
        let config = format!(
            "[user]\nname = \"Zoë \\\"Z\\\"\"\nemail = home@example.org\n[http]\nextraHeader = decoy\n[includeIf \"gitdir:{}/\"]\npath = job\n",
            host.at("work")
        );
        host.file("home/.gitconfig", config).file("home/job", "[user]\nemail = job@example.org\n");
        assert_eq!(host.jail(&[]).sh("git config --list").stdout(), "user.name=Zoë \"Z\"\nuser.email=job@example.org");
    });
}

#[test]
fn git_ignores_what_the_user_ignores_everywhere() {
    let host = Machine::new();
    host.repository("work").file("home/.config/git/ignore", "*.local").file("work/keys.local", "").file("work/new", "");
    assert_eq!(host.jail(&[]).sh("git status --porcelain").stdout(), "?? new");
}

#[test]
fn python_has_what_it_counts_on() {
    let program = "import asyncio, getpass, multiprocessing, os, pty, pwd, ssl
asyncio.run(asyncio.sleep(0))
with multiprocessing.Pool(2) as pool: print(pool.map(abs, [-1, -2]))
print(os.ttyname(pty.openpty()[1]), getpass.getuser() == pwd.getpwuid(os.getuid()).pw_name)
os.setsid()";
    as_each_user(|host| assert_eq!(host.jail(&[]).python(program).stdout(), "[1, 2]\n/dev/pts/0 True"));
}

#[test]
fn the_usual_tools_work() {
    as_each_user(|host| {
        host.file("work/file", "text").sh("tar --owner 7 --group 7 -cf archive.tar file && rm file").stdout();
        let ran = host
            .jail(&[])
            .sh("tar xf archive.tar && awk 1 file && whoami && nproc && free && ps && df . && date && umask");
        assert_eq!((ran.stdout().lines().last(), &*ran.err), (Some(host.sh("umask").stdout()), ""));
    });
}
