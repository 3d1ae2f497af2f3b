//! What this host can enforce, found by starting a jail on it.

use serde::Serialize;

use crate::error::{Context, Error, Result};
use crate::launch::{Command, Report, cgroup_limits};
use crate::policy::{Policy, Request};
use crate::sandbox::cgroup::{Cgroup, Mechanism};
use crate::sys::kernel::landlock_abi;

/// The result of one check.
#[derive(Debug, Clone, Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub health: Health,
    pub detail: String,
    /// How to get the rest.
    pub fix: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    Ok,
    /// Jails start, with less than they could have.
    Limited,
    /// No jail starts.
    Broken,
}

impl Finding {
    pub fn ok(check: &'static str, detail: impl Into<String>) -> Self {
        Self { check, health: Health::Ok, detail: detail.into(), fix: None }
    }

    pub fn lacking(check: &'static str, health: Health, error: &Error) -> Self {
        Self { check, health, detail: error.cause().to_owned(), fix: error.fix().map(str::to_owned) }
    }
}

/// Examines the host for the calling user.
pub fn examine() -> Vec<Finding> {
    let system = rustix::system::uname();
    let kernel = format!("Linux {} on {}", system.release().to_string_lossy(), system.machine().to_string_lossy());
    let mut findings = vec![Finding::ok("kernel", kernel), landlock(landlock_abi())];
    let workspace = tempfile::tempdir().cannot("make a workspace to try");
    let request = |dir: &tempfile::TempDir| Request { workspace: Some(dir.path().to_owned()), ..Request::default() };
    let policy = match workspace.as_ref().map_err(Error::clone).and_then(|dir| Policy::load(&request(dir))) {
        Ok(policy) => policy,
        Err(error) => return [findings, vec![Finding::lacking("policy", Health::Broken, &error)]].concat(),
    };
    match run_shell(&policy, ":") {
        Ok(report) => {
            findings.push(Finding::ok("namespaces", report.enforced.namespaces.join(", ")));
            findings.push(Finding::ok("seccomp", "the filter is in force"));
        }
        Err(error) => findings.push(Finding::lacking("namespaces", Health::Broken, &error)),
    }
    if findings.iter().all(|finding| finding.health != Health::Broken) {
        findings.push(guard(&policy));
    }
    findings.push(limits(&policy));
    let account = policy.account();
    findings.push(match policy.lints(&policy.resolve().0).first() {
        Some(lint) => Finding::lacking("user", Health::Limited, lint),
        None if account.stands_in_for_root => {
            Finding::ok("user", format!("in root's workspaces, commands run as uid {}", account.uid))
        }
        None => Finding::ok("user", format!("commands run as {} (uid {})", account.name, account.uid)),
    });
    findings
}

/// Fails unless `script` succeeds in a jail.
fn run_shell(policy: &Policy, script: &str) -> Result<Report> {
    let report = Command::new(policy, "/bin/sh").args(["-c", script]).output()?.report;
    match report.exit_status() {
        0 => Ok(report),
        status => Err(Error::new(format_args!("/bin/sh ended with status {status} in a jail"))),
    }
}

fn landlock(abi: Option<u32>) -> Finding {
    let (cause, fix) = match abi {
        None => (
            "Landlock is off, so the mounts alone carry the file rules",
            "add `landlock` to the kernel's `lsm=` boot option",
        ),
        Some(1) => {
            ("Landlock ABI 1 breaks renames, so the mounts alone carry the file rules", "use Linux 5.19 or later")
        }
        Some(abi) => return Finding::ok("landlock", format!("ABI {abi}")),
    };
    Finding::lacking("landlock", Health::Limited, &Error::new(cause).with_fix(fix))
}

fn guard(policy: &Policy) -> Finding {
    let request =
        Request { workspace: Some(policy.workspace().to_owned()), deny: vec!["*.denied".into()], ..Request::default() };
    match Policy::load(&request).and_then(|policy| run_shell(&policy, "true > a && ! true > a.denied")) {
        Ok(_) => Finding::ok("guard", "protections and deny rules hold while a jail runs"),
        Err(error) => {
            let fix = error
                .fix()
                .unwrap_or("it must read the jail's memory: set kernel.yama.ptrace_scope to 2 or less")
                .to_owned();
            Finding::lacking(
                "guard",
                Health::Limited,
                &error.at("jails have no guard, so a protected path that is missing can be made").with_fix(fix),
            )
        }
    }
}

fn limits(policy: &Policy) -> Finding {
    let id = format!("{:012x}", std::process::id());
    let made = Cgroup::prepare(&id, cgroup_limits(policy, 1)).and_then(|mut cgroup| cgroup.complete().map(|()| cgroup));
    match made {
        Ok(Cgroup::Unavailable(why)) => {
            let why = why.at("the CPU limit is not held, memory is held by sampling and tasks by an rlimit, \
                 and --memory, --cpu and --tasks are refused");
            Finding::lacking("limits", Health::Limited, &why)
        }
        Ok(cgroup) if !cgroup.holds_cpu() => {
            let why = cgroup.why_no_cpu_limit().at("the CPU limit is not held, and --cpu is refused");
            Finding::lacking("limits", Health::Limited, &why)
        }
        Ok(cgroup) => {
            Finding::ok("limits", if cgroup.mechanism() == Mechanism::Cgroup1 { "cgroup v1" } else { "cgroup v2" })
        }
        Err(error) => Finding::lacking("limits", Health::Broken, &error),
    }
}
