//! Starts a caller's command in a jail, and supervises it until it ends.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::unix::pipe;
use tokio::sync::watch;

use super::call::Call;
use super::failure::Answer;
use super::launch::Launched;
use super::process::{Exit, Process, Progress};
use super::ring::{Ring, Stream};
use crate::Outcome;

/// How long a command has between SIGTERM and SIGKILL when the server shuts down.
const GRACE: Duration = Duration::from_secs(2);

/// Starts `command` on pipes. The future serves it until it ends, and kills it if dropped.
pub(super) async fn start(call: Call, command: Vec<String>) -> Answer<(Arc<Process>, impl Future<Output = ()>)> {
    let ((for_input, input), (stdout, for_stdout), (stderr, for_stderr)) =
        (std::io::pipe()?, std::io::pipe()?, std::io::pipe()?);
    let input = pipe::Sender::from_owned_fd(input.into())?;
    let stdout = pipe::Receiver::from_owned_fd(stdout.into())?;
    let stderr = pipe::Receiver::from_owned_fd(stderr.into())?;
    let jail = launch(&call, command, [for_input.into(), for_stdout.into(), for_stderr.into()]).await?;
    let ring = Ring::new(call.settings().max_output.map_or(usize::MAX, |most| most as usize));
    let progress = watch::Sender::new(Progress { ring, exit: None });
    let process = Arc::new(Process { remote: jail.remote(), input: Some(input).into(), progress });
    let own = process.clone();
    let serve = async move {
        let (exit, (), ()) = tokio::join!(
            supervise(&call, jail),
            own.collect(Stream::Stdout, stdout),
            own.collect(Stream::Stderr, stderr)
        );
        // Whoever hears of the end must find its slot free.
        drop(call);
        own.progress.send_modify(|progress| progress.exit = Some(exit));
        own.input.lock().await.take();
    };
    Ok((process, serve))
}

/// Starts a caller's command, if the policy allows it. Only the program is logged: an argument may
/// hold a secret.
pub(super) async fn launch(call: &Call, command: Vec<String>, streams: [OwnedFd; 3]) -> Answer<Launched> {
    call.record.note("program", command.first());
    call.tenant.admit_command(call.endpoint, &command)?;
    let words = command.into_iter().map(Into::into).collect();
    call.shared.threads.launch(call.jail()?, words, streams, call.listener()).await
}

/// Waits for a command, and ends it at the call's deadline or with the server.
pub(super) async fn supervise(call: &Call, mut jail: Launched) -> Answer<Exit> {
    let remote = jail.remote();
    let shut_down = async {
        call.shared.stopped().await;
        remote.signal(libc::SIGTERM);
        tokio::time::sleep(GRACE).await;
    };
    let (ended, overdue) = tokio::select! {
        biased;
        report = jail.ended() => (Some(report), false),
        () = call.overdue() => (None, true),
        () = shut_down => (None, false),
    };
    let report = match ended {
        Some(report) => report?,
        None => {
            remote.kill();
            jail.ended().await?
        }
    };
    let exit = Exit {
        outcome: if overdue && report.signal.is_some() { Outcome::Timeout } else { report.outcome },
        exit_code: report.exit_code,
        signal: report.signal,
        wall_seconds: report.wall_seconds,
        cpu_seconds: report.cpu_seconds,
        peak_memory_bytes: report.peak_memory_bytes,
    };
    call.record.note("exit", &exit);
    Ok(exit)
}
