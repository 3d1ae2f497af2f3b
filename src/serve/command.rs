//! Starts a caller's command in a jail, and supervises it until it ends.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::unix::pipe;
use tokio::sync::watch;

use super::call::ApiCall;
use super::failure::ApiResult;
use super::launch::Launched;
use super::process::{Exit, Progress, StartedCommand};
use super::ring::{Ring, Stream};
use crate::Outcome;

/// How long a command has between SIGTERM and SIGKILL when the server shuts down.
const GRACE_PERIOD: Duration = Duration::from_secs(2);

/// Starts a command on pipes. The future serves it until it ends, and kills it if dropped.
pub(super) async fn start(
    call: ApiCall,
    argv: Vec<String>,
) -> ApiResult<(Arc<StartedCommand>, impl Future<Output = ()>)> {
    let ((for_input, input), (stdout, for_stdout), (stderr, for_stderr)) =
        (std::io::pipe()?, std::io::pipe()?, std::io::pipe()?);
    let input = pipe::Sender::from_owned_fd(input.into())?;
    let stdout = pipe::Receiver::from_owned_fd(stdout.into())?;
    let stderr = pipe::Receiver::from_owned_fd(stderr.into())?;
    let jail = launch(&call, argv, [for_input.into(), for_stdout.into(), for_stderr.into()]).await?;
    let ring = Ring::new(call.settings().max_output.map_or(usize::MAX, |max| max as usize));
    let progress = watch::Sender::new(Progress { ring, exit: None });
    let process = Arc::new(StartedCommand { remote: jail.remote.clone(), input: Some(input).into(), progress });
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
pub(super) async fn launch(call: &ApiCall, command: Vec<String>, streams: [OwnedFd; 3]) -> ApiResult<Launched> {
    call.record.note("program", command.first());
    call.tenant.admit_command(call.endpoint, &command)?;
    let words = command.into_iter().map(Into::into).collect();
    call.state.threads.launch(call.jail()?, words, streams, call.event_logger()).await
}

/// Waits for a command, and ends it at the call's deadline or with the server.
pub(super) async fn supervise(call: &ApiCall, mut jail: Launched) -> ApiResult<Exit> {
    let remote = jail.remote.clone();
    let shut_down = async {
        call.state.stopped().await;
        remote.signal(libc::SIGTERM);
        tokio::time::sleep(GRACE_PERIOD).await;
    };
    let (ended, deadline_passed) = tokio::select! {
        biased;
        report = jail.ended() => (Some(report), false),
        () = call.deadline_passed() => (None, true),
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
        outcome: if deadline_passed && report.signal.is_some() { Outcome::Timeout } else { report.outcome },
        exit_code: report.exit_code,
        signal: report.signal,
        wall_seconds: report.wall_seconds,
        cpu_seconds: report.cpu_seconds,
        peak_memory_bytes: report.peak_memory_bytes,
    };
    call.record.note("exit", &exit);
    Ok(exit)
}
