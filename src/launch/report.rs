//! How a jail ended, what it used, and what held it.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::access_request::Grant;
use crate::error::Error;
use crate::policy::{MergedLimits, Size};
use crate::rules::GuardMode;
use crate::sandbox::cgroup::{Counters, Mechanism};
use crate::sandbox::spec::GuardSpec;
use crate::sandbox::supervisor::Supervisor;
use crate::sys::process::Usage;

/// What `--report` writes.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub outcome: Outcome,
    /// The command's own, if it exited. For a failed start, the exit status of `jail run`.
    pub exit_code: Option<i32>,
    /// The signal that ended the command, if one did.
    pub signal: Option<i32>,
    pub oom_kills: u64,
    pub wall_seconds: f64,
    pub cpu_seconds: f64,
    /// Of the whole jail with a cgroup, else of its largest process.
    pub peak_memory_bytes: u64,
    /// The policy's, if it could be loaded.
    pub revision: Option<String>,
    pub enforced: Enforced,
    /// What the jail was granted while it ran, in order.
    #[serde(default)]
    pub grants: Vec<Grant>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Outcome {
    Exited,
    Signaled,
    Timeout,
    /// The memory limit killed a process of the jail, whether or not the command went on.
    Memory,
    /// A file, or all that the jail added, reached the disk limit.
    Disk,
    SetupFailed,
}

/// What really confined the command.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Enforced {
    pub namespaces: Vec<String>,
    pub landlock_abi: Option<u32>,
    pub seccomp: bool,
    pub guard: GuardMode,
    pub limits: Option<Mechanism>,
    /// The limits that the supervisor holds by sampling, and that a jail can pass for a moment.
    pub sampled: Vec<String>,
    /// The default limits that nothing holds on this host.
    pub not_held: Vec<String>,
}

impl Enforced {
    pub(super) fn of(supervisor: &Supervisor) -> Self {
        let (spec, names) = (&supervisor.spec, |names: &[&str]| names.iter().map(|name| name.to_string()).collect());
        let guard = |guard: &GuardSpec| if guard.holds_sockets { guard.mode.max(GuardMode::Names) } else { guard.mode };
        Self {
            namespaces: names(&spec.namespace_names()),
            landlock_abi: spec.landlock.as_ref().map(|landlock| landlock.abi),
            seccomp: spec.seccomp.is_some(),
            guard: spec.guard.as_deref().map_or(GuardMode::Off, guard),
            limits: supervisor.mechanism(),
            sampled: names(if supervisor.mechanism() == Some(Mechanism::Rlimit) {
                &["memory", "disk"]
            } else {
                &["disk"]
            }),
            not_held: names(if supervisor.holds_cpu() { &[] } else { &["cpu"] }),
        }
    }
}

pub(super) fn disk_notice(limit: Size) -> String {
    format!("the disk limit of {limit} was reached; raise it with --disk")
}

impl Report {
    pub(super) fn new(
        status: i32,
        stopped_by: Option<Outcome>,
        wall: Duration,
        usage: Usage,
        counters: Counters,
        revision: String,
        enforced: Enforced,
    ) -> Self {
        let status = ExitStatus::from_raw(status);
        let outcome = stopped_by.unwrap_or(match status.signal() {
            _ if counters.oom_kills > 0 => Outcome::Memory,
            Some(_) => Outcome::Signaled,
            None => Outcome::Exited,
        });
        Self {
            outcome,
            exit_code: status.code(),
            signal: status.signal(),
            oom_kills: counters.oom_kills,
            wall_seconds: wall.as_secs_f64(),
            cpu_seconds: counters.cpu.unwrap_or(usage.cpu).as_secs_f64(),
            peak_memory_bytes: counters.peak_memory.unwrap_or(usage.peak_resident_bytes),
            revision: Some(revision),
            enforced,
            grants: Vec::new(),
        }
    }

    /// The report of a command that never ran.
    pub fn of_failure(error: &Error, revision: Option<String>) -> Self {
        Self {
            outcome: Outcome::SetupFailed,
            exit_code: Some(error.exit_status().into()),
            signal: None,
            oom_kills: 0,
            wall_seconds: 0.0,
            cpu_seconds: 0.0,
            peak_memory_bytes: 0,
            revision,
            enforced: Enforced::default(),
            grants: Vec::new(),
        }
    }

    /// Names the time or memory limit, if one was reached.
    pub fn limit_notice(&self, limits: &MergedLimits) -> Option<String> {
        match self.outcome {
            Outcome::Timeout => {
                Some(format!("the time limit of {} ended the command; raise it with --timeout", limits.timeout?))
            }
            Outcome::Memory => {
                Some(format!("the memory limit of {} killed a process; raise it with --memory", limits.memory.value))
            }
            _ => None,
        }
    }

    /// The exit status of `jail run`: the command's own, 128+N for signal N, 124 for the time limit.
    pub fn exit_status(&self) -> u8 {
        match (self.outcome, self.signal) {
            (Outcome::Timeout, _) => 124,
            (_, Some(signal)) => 128u8.saturating_add(signal as u8),
            (_, None) => self.exit_code.map_or(125, |code| code as u8),
        }
    }
}
