//! A jail that stays, and takes one command after another.

use std::ffi::OsString;
use std::fs::File;
use std::sync::mpsc;
use std::thread::JoinHandle;
use std::time::Duration;

use super::access_request::{Approver, GrantOptions};
use super::exec::Exec;
use super::jail::Jail;
use super::output::null_device;
use super::registry::{SupervisorConnection, send_grant};
use super::report::Report;
use super::start::{StartOptions, start};
use crate::error::{Context, Error, Result};
use crate::policy::Policy;
use crate::sandbox::spec::Watching;
use crate::sys::{inherited, process};
use crate::util::seqpacket::SeqPacket;

/// A jail that stays. Its commands share its files, loopback, processes and limits.
///
/// A thread of its own supervises it. Dropping it kills every process in it.
///
/// ```no_run
/// let sandbox = jail::Sandbox::start(&jail::Policy::load(&jail::Request::default())?)?;
/// sandbox.exec("sh").args(["-c", "date > /tmp/started"]).run()?;
/// let output = sandbox.exec("cat").arg("/tmp/started").output()?;
/// # Ok::<(), jail::Error>(())
/// ```
#[derive(Debug)]
pub struct Sandbox {
    name: String,
    owner: SeqPacket,
    supervisor: Option<JoinHandle<Result<Report>>>,
}

/// How to start a [`Sandbox`].
#[derive(Debug, Default)]
pub struct SandboxOptions {
    /// The name in `jail ps`, and for `jail exec`. Only one running jail of a user can have it.
    pub name: Option<String>,
    /// It is stopped once it has had no command for this long.
    pub idle: Option<Duration>,
    /// A file from [`Policy::open_audit_file`].
    pub audit: Option<File>,
    /// Decides each request of a policy that asks.
    pub approver: Option<Approver>,
}

impl Sandbox {
    /// Returns when the jail is ready.
    pub fn start(policy: &Policy) -> Result<Self> {
        SandboxOptions::default().start(policy)
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// `program` is looked for in the jail, on its `PATH`.
    pub fn exec(&self, program: impl Into<OsString>) -> Exec<'_> {
        Exec::new(&self.name, Some(&self.owner), program.into())
    }

    /// As [`grant`](crate::grant).
    pub fn grant(&self, options: &GrantOptions) -> Result<()> {
        send_grant(&SupervisorConnection::through(&self.owner, &self.name)?, options)
    }

    /// As [`stop`](crate::stop). The report is of the whole jail.
    pub fn stop(mut self) -> Result<Report> {
        // If it has ended already, the report says how.
        if let Ok(connection) = SupervisorConnection::through(&self.owner, &self.name) {
            connection.stop(false)?;
        }
        self.join().unwrap_or_else(|| Err(Error::new("the jail's supervisor ended without a report")))
    }

    fn join(&mut self) -> Option<Result<Report>> {
        self.owner.shut_down();
        self.supervisor.take()?.join().ok()
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.join();
    }
}

impl SandboxOptions {
    fn into_start_options(self) -> StartOptions {
        let watching = if self.audit.is_some() { Watching::Refusals } else { Watching::Hosts };
        let Self { name, idle, audit, approver } = self;
        StartOptions { name, idle, audit, approver, watching, ..StartOptions::default() }
    }

    /// Returns when the jail is ready.
    pub fn start(self, policy: &Policy) -> Result<Sandbox> {
        let doing = "start the jail's supervisor";
        let ((owner, theirs), (sender, started)) = (SeqPacket::pair().cannot(doing)?, mpsc::channel());
        let (policy, options) = (policy.clone(), StartOptions { owner: Some(theirs), ..self.into_start_options() });
        let supervise = move || {
            let jail = start(&policy, options);
            let _ = sender.send(jail.as_ref().map(|jail| jail.audit.name.clone()).map_err(Error::clone));
            jail?.wait()
        };
        let supervisor = std::thread::Builder::new().spawn(supervise).cannot(doing)?;
        let name = started.recv().map_err(|_| Error::new(format_args!("cannot {doing}")))??;
        Ok(Sandbox { name, owner, supervisor: Some(supervisor) })
    }

    /// As `start`, but a daemon supervises the jail, which is then known only by its name. This process must
    /// have no other thread.
    pub fn start_daemon(self, policy: &Policy) -> Result<()> {
        let doing = "start the jail's supervisor";
        if !process::is_single_threaded() {
            return Err(Error::new("a program with threads cannot start a daemon").with_fix("use `start`"));
        }
        let (ours, theirs) = SeqPacket::pair().cannot(doing)?;
        let options = StartOptions { in_front: true, ..self.into_start_options() };
        let daemon = process::fork(move |_| {
            let jail = become_daemon().and_then(|()| start(policy, options)).and_then(require_name);
            // If nobody waits for the jail any more, it is not left behind.
            if theirs.send(&jail.as_ref().map(drop), None).is_err() {
                return 1;
            }
            drop(theirs);
            // Only now, so that the commands have the caller's limit.
            let _ = process::raise_descriptor_limit();
            jail.and_then(Jail::wait).is_err().into()
        });
        let mut daemon = daemon.cannot(doing)?;
        let started =
            ours.receive().map_or_else(|| Err(Error::new("the jail's supervisor was killed")), |(result, _)| result);
        if started.is_err() {
            daemon.wait().cannot(doing)?;
        }
        std::mem::forget(daemon);
        started
    }
}

/// Lets go of the caller's session, directory and descriptors.
fn become_daemon() -> Result<()> {
    let null = null_device()?;
    inherited::close_all();
    let detach = || {
        rustix::process::setsid()?;
        rustix::process::chdir("/")?;
        rustix::stdio::dup2_stdin(&null)?;
        rustix::stdio::dup2_stdout(&null)?;
        rustix::stdio::dup2_stderr(&null)
    };
    detach().cannot("become a daemon")
}

fn require_name(jail: Jail) -> Result<Jail> {
    if jail.registry.is_reachable_by_name() {
        return Ok(jail);
    }
    Err(Error::new("no Unix socket can be made here, so no command could reach the jail")
        .with_fix("set `network.unixSockets = \"visible\"` in the profile of the enclosing jail"))
}
