//! A scratch machine with a decoy home and a workspace, and `jail` run on it as a user would.
#![allow(dead_code, reason = "each test program uses a part")]

mod cgroups;
mod named;
mod terminal;

use std::ffi::OsStr;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::{PermissionsExt, lchown, symlink};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

#[allow(unused_imports, reason = "as above")]
pub use {cgroups::*, named::*, terminal::Terminal};

/// The ordinary user of a run as root. No account has this id.
pub const ORDINARY: u32 = 61234;
pub const SYSTEM_PATH: &str = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin";

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// Starts a test that is marked `#[ignore = "needs root"]`.
#[track_caller]
pub fn require_root() {
    assert!(is_root(), "this test needs root");
}

/// What makes a new machine, for root and for an ordinary user. Without root, only for the one who runs the tests.
pub fn each_user() -> impl Iterator<Item = fn() -> Machine> {
    is_root().then_some(Machine::new as fn() -> Machine).into_iter().chain([Machine::ordinary as fn() -> Machine])
}

pub fn as_each_user(test: impl Fn(&Machine)) {
    for new_machine in each_user() {
        let host = new_machine();
        eprintln!("as uid {}", host.uid());
        test(&host);
    }
}

/// Holds `home/`, `work/` and `bin/jail`. Relative paths in its methods start here.
pub struct Machine {
    dir: tempfile::TempDir,
    /// Who runs `jail`, if not we ourselves.
    pub user: Option<u32>,
}

impl Machine {
    pub fn new() -> Self {
        Self::with(None)
    }

    pub fn ordinary() -> Self {
        Self::with(is_root().then_some(ORDINARY))
    }

    fn with(user: Option<u32>) -> Self {
        let host = Self { dir: tempfile::Builder::new().prefix("jail-test-").tempdir_in("/tmp").unwrap(), user };
        host.own(host.dir.path());
        host.mode("", 0o755).dir("home").dir("work").dir("bin");
        // The build directory may be closed to the ordinary user.
        let built = std::env::var("JAIL_BINARY").unwrap_or(env!("CARGO_BIN_EXE_jail").into());
        let own = host.path("bin/jail");
        if fs::hard_link(&built, &own).is_err() {
            assert!(Command::new("cp").arg(built).arg(own).status().unwrap().success());
        }
        host
    }

    pub fn uid(&self) -> u32 {
        self.user.unwrap_or(rustix::process::geteuid().as_raw())
    }

    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.dir.path().join(path).components().collect()
    }

    /// The absolute path, for an argument or a script.
    pub fn at(&self, path: &str) -> String {
        self.path(path).to_str().unwrap().to_owned()
    }

    pub fn own(&self, path: &Path) {
        lchown(path, self.user, self.user).unwrap();
    }

    pub fn dir(&self, path: impl AsRef<Path>) -> &Self {
        let path = self.path(path);
        if !path.exists() {
            self.dir(path.parent().unwrap());
            fs::create_dir(&path).unwrap();
            self.own(&path);
        }
        self
    }

    pub fn file(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> &Self {
        let path = self.path(path);
        self.dir(path.parent().unwrap());
        fs::write(&path, content).unwrap();
        self.own(&path);
        self
    }

    /// A link at `path` to the absolute path of `target`.
    pub fn link(&self, path: &str, target: &str) -> &Self {
        let path = self.path(path);
        self.dir(path.parent().unwrap());
        symlink(self.path(target), &path).unwrap();
        self.own(&path);
        self
    }

    pub fn mode(&self, path: &str, mode: u32) -> &Self {
        fs::set_permissions(self.path(path), fs::Permissions::from_mode(mode)).unwrap();
        self
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
    }

    pub fn json(&self, path: &str) -> serde_json::Value {
        serde_json::from_str(&self.read(path)).unwrap()
    }

    /// The lines of an audit log that have this `event`.
    pub fn events(&self, log: &str, event: &str) -> Vec<serde_json::Value> {
        let lines = self.read(log);
        let all = lines.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
        all.filter(|line| line["event"] == event).collect()
    }

    pub fn has(&self, path: &str) -> bool {
        self.path(path).symlink_metadata().is_ok()
    }

    /// `program` on the host, in the workspace, as this machine's user and with its home.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().current_dir(self.path("work")).stdin(Stdio::null());
        command.env("PATH", format!("{}:{SYSTEM_PATH}", self.at("bin"))).env("HOME", self.path("home"));
        command.env("LANG", "C.UTF-8").env("GIT_CONFIG_SYSTEM", "/dev/null");
        command.envs(
            ["XDG_RUNTIME_DIR"]
                .iter()
                .filter(|_| self.user.is_none())
                .filter_map(|name| Some((name, std::env::var_os(name)?))),
        );
        if let Some(user) = self.user {
            command.uid(user).gid(user);
        }
        command
    }

    /// A shell script on the host, where `jail` is on the path.
    pub fn sh(&self, script: &str) -> Finished {
        self.command("sh").args(["-c", script]).ran()
    }

    /// A shell script in which a system call gets another answer: `fault` is as in strace's `inject=`.
    pub fn with_fault(&self, fault: &str, script: &str) -> Finished {
        let call = fault.split(':').next().unwrap();
        let options =
            ["-f", "-qq", "-o", "/dev/null", "-e", &format!("trace={call}"), "-e", &format!("inject={fault}")];
        self.command("strace").args(options).args(["sh", "-c", script]).ran()
    }

    /// `jail` with these arguments.
    pub fn cli(&self, arguments: &[&str]) -> Command {
        let mut command = self.command(self.path("bin/jail"));
        command.args(arguments);
        command
    }

    /// `jail run` with these flags.
    pub fn jail(&self, flags: &[&str]) -> JailCommand {
        let mut command = self.cli(&["run"]);
        command.args(flags).arg("--");
        JailCommand(command)
    }

    /// A repository with one commit, and the user's git name.
    pub fn repository(&self, path: &str) -> &Self {
        self.file("home/.gitconfig", "[user]\nname = Test\nemail = test@example.org\n")
            .file(format!("{path}/README"), "text\n");
        self.sh(&format!("cd '{}' && git init -q -b main && git add -A && git commit -qm first", self.at(path)))
            .stdout();
        self
    }
}

/// Starts a jail, lets the host `change` something, and only then runs `script` in it.
pub fn after(host: &Machine, flags: &[&str], change: &str, script: &str) -> Finished {
    let mut jail = host.jail(flags).start(&format!("echo; read go; {script}"));
    jail.line();
    host.sh(change).stdout();
    jail.finish()
}

/// `jail run … --`, waiting for its command.
pub struct JailCommand(pub Command);

impl JailCommand {
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.0.env(name, value);
        self
    }

    pub fn command(mut self, words: &[&str]) -> Command {
        self.0.args(words);
        self.0
    }

    pub fn run(self, words: &[&str]) -> Finished {
        self.command(words).ran()
    }

    pub fn sh(self, script: &str) -> Finished {
        self.run(&["sh", "-c", script])
    }

    pub fn python(self, program: &str) -> Finished {
        self.run(&["python3", "-c", program])
    }

    /// Starts a script with both pipes, to talk to while it runs.
    pub fn start(self, script: &str) -> Background {
        Background::start(&mut self.command(&["sh", "-c", script]))
    }
}

pub trait Run {
    fn ran(&mut self) -> Finished;
}

impl Run for Command {
    fn ran(&mut self) -> Finished {
        Finished::from(self.output().unwrap_or_else(|error| panic!("{self:?}: {error}")))
    }
}

/// A finished program. A signal that ended it shows as a negative status.
#[derive(Debug)]
pub struct Finished {
    pub status: i32,
    pub bytes: Vec<u8>,
    pub out: String,
    pub err: String,
}

impl From<std::process::Output> for Finished {
    fn from(output: std::process::Output) -> Self {
        let status = output.status.code().unwrap_or_else(|| -output.status.signal().unwrap());
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim_end().to_owned();
        Self { status, out: text(&output.stdout), err: text(&output.stderr), bytes: output.stdout }
    }
}

impl Finished {
    /// Its output, which it must have succeeded with.
    #[track_caller]
    pub fn stdout(&self) -> &str {
        assert_eq!(self.status, 0, "{}\n{}", self.out, self.err);
        &self.out
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.out).unwrap_or_else(|error| panic!("{error}: {}\n{}", self.out, self.err))
    }

    /// It ended with `status`, and said all of `words` on stderr.
    #[track_caller]
    pub fn ends(&self, status: i32, words: &[&str]) -> &Self {
        assert_eq!(self.status, status, "{}\n{}", self.out, self.err);
        words.iter().for_each(|word| assert!(self.err.contains(word), "no `{word}` in: {}", self.err));
        self
    }

    /// The jail started, and the command in it failed with `reason` and printed no decoy.
    #[track_caller]
    pub fn fails(&self, reason: &str) {
        assert!(![0, 125].contains(&self.status), "status {}: {}\n{}", self.status, self.out, self.err);
        assert!(self.err.contains(reason), "no `{reason}` in: {}", self.err);
        assert!(!self.out.contains("decoy"), "leaked: {}", self.out);
    }

    /// As `fails`, for a write to a read grant: root's files refuse the jail's user even before the mount does.
    #[track_caller]
    pub fn cannot_write(&self) {
        self.fails(if self.err.contains(EACCES) { EACCES } else { EROFS });
    }
}

pub const ENOENT: &str = "No such file";
pub const EACCES: &str = "Permission denied";
pub const EPERM: &str = "Operation not permitted";
pub const EROFS: &str = "Read-only file system";
pub const EBUSY: &str = "resource busy";

/// A running program. Dropping it kills it.
pub struct Background {
    pub child: Child,
    lines: BufReader<std::process::ChildStdout>,
}

impl Background {
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        Self { lines: BufReader::new(child.stdout.take().unwrap()), child }
    }

    #[track_caller]
    pub fn line(&mut self) -> String {
        let mut line = String::new();
        if self.lines.read_line(&mut line).unwrap() == 0 {
            panic!("no more output: {:?}", self.finish());
        }
        line.trim_end().to_owned()
    }

    pub fn say(&mut self, line: &str) {
        self.child.stdin.as_ref().unwrap().write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    pub fn signal(&self, signal: rustix::process::Signal) {
        rustix::process::kill_process(rustix::process::Pid::from_child(&self.child), signal).unwrap();
    }

    /// Closes its input, and waits for the rest.
    pub fn finish(&mut self) -> Finished {
        drop(self.child.stdin.take());
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        std::io::copy(&mut self.lines, &mut stdout).unwrap();
        std::io::copy(self.child.stderr.as_mut().unwrap(), &mut stderr).unwrap();
        Finished::from(std::process::Output { status: self.child.wait().unwrap(), stdout, stderr })
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Waits for something that happens by itself. The limit only keeps a failure from hanging.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(60), "never happened: {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// The live processes that have `mark` in their command line.
pub fn processes_with(mark: &str) -> Vec<u32> {
    let all = fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    all.filter(|pid| {
        fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|line| String::from_utf8_lossy(&line).contains(mark))
    })
    .collect()
}
