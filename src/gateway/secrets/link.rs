//! Starts the interceptor at a jail's first connection to one of its hosts, and serves it.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::thread::JoinHandle;

use super::interception::Interception;
use super::trust::hosts_roots;
use crate::error::{Context, reason};
use crate::gateway::connector::Connector;
use crate::gateway::intercept::{self, Answer, FromInterceptor, InterceptorSetup, ToInterceptor};
use crate::gateway::workers::Workers;
use crate::rules::Host;
use crate::sandbox::Event;
use crate::sandbox::spec::Ids;
use crate::sys::process::Child;
use crate::util::memory_file;
use crate::util::seqpacket::SeqPacket;
use crate::util::sync::lock;

/// The interceptor ends with the thread that has this.
pub(in crate::gateway) struct InterceptorLink {
    interception: Arc<Interception>,
    connector: Arc<Connector>,
    user: Option<Ids>,
    running: Option<RunningInterceptor>,
}

struct RunningInterceptor {
    process: Child,
    service: Arc<Service>,
    thread: JoinHandle<()>,
}

/// Answers one interceptor.
struct Service {
    channel: SeqPacket,
    interception: Arc<Interception>,
    connector: Arc<Connector>,
}

impl InterceptorLink {
    pub fn new(interception: Arc<Interception>, connector: Arc<Connector>, user: Option<Ids>) -> Self {
        Self { interception, connector, user, running: None }
    }

    /// If that fails, the connection closes.
    pub fn hand_over(&mut self, host: Host, port: u16, socket: &OwnedFd) {
        let message = ToInterceptor::Serve { host, port };
        let send = |running: &RunningInterceptor| running.service.channel.send(&message, [socket.as_fd()]);
        if let Some(running) = &self.running {
            if send(running).is_ok() {
                return;
            }
            self.notice("the process that ends TLS has died, and starts anew".into());
            self.stop();
        }
        match self.start() {
            Ok(running) => drop(send(self.running.insert(running))),
            Err(error) => self.notice(format!("cannot start the process that ends TLS: {}", reason(&error))),
        }
    }

    fn notice(&self, text: String) {
        self.connector.events.emit(Event::Notice(text));
    }

    fn start(&self) -> io::Result<RunningInterceptor> {
        let (interception, connector) = (self.interception.clone(), self.connector.clone());
        let setup = InterceptorSetup {
            rules: interception.rules.clone(),
            credentials: interception.credentials.clone(),
            roots: hosts_roots(&interception.trust.files, interception.certificate_dir.as_deref()),
            user: self.user,
            supervisor: rustix::process::getpid().as_raw_pid(),
        };
        let (process, channel) = intercept::start(&setup, &lock(&interception.vault))?;
        tracing::debug!(pid = process.pid.as_raw_pid(), "started the gateway's interceptor");
        let service = Arc::new(Service { channel, interception, connector });
        let serving = service.clone();
        Ok(RunningInterceptor { process, service, thread: std::thread::Builder::new().spawn(|| serving.serve())? })
    }

    /// Returns once all that it has reported is in the log.
    fn stop(&mut self) {
        if let Some(RunningInterceptor { process, service, thread }) = self.running.take() {
            drop(process);
            let _ = rustix::net::shutdown(&service.channel, rustix::net::Shutdown::Both);
            let _ = thread.join();
        }
    }
}

impl Drop for InterceptorLink {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Service {
    fn serve(self: Arc<Self>) {
        let (connector, mut workers) = (&self.connector, Workers::new());
        let is_its_own = |host: &Host, port| host.is_well_formed() && connector.intercepted.contains(host, port);
        while let Some((message, _)) = self.channel.receive() {
            let service = self.clone();
            let is_queued = match message {
                FromInterceptor::Dial { host, port, .. }
                | FromInterceptor::Refused { host, port, .. }
                | FromInterceptor::Unreachable { host, port, .. }
                    if !is_its_own(&host, port) =>
                {
                    break;
                }
                FromInterceptor::Dial { id, host, port } => workers.run(move || service.dial(id, &host, port)),
                FromInterceptor::Renew { id, credential } => workers.run(move || service.renew(id, credential)),
                FromInterceptor::Used(usage) => {
                    connector.events.secret_used(&usage);
                    continue;
                }
                FromInterceptor::Refused { host, port, why } => {
                    connector.refuse(&host, Some(port), why, None);
                    continue;
                }
                FromInterceptor::Unreachable { host, port, why } => {
                    connector.unreachable(&host, port, why);
                    continue;
                }
                FromInterceptor::Notice(text) => {
                    connector.events.emit(Event::Notice(text));
                    continue;
                }
            };
            if !is_queued {
                break;
            }
        }
        let _ = rustix::net::shutdown(&self.channel, rustix::net::Shutdown::Both);
    }

    fn dial(&self, id: u64, host: &Host, port: u16) {
        match self.connector.dial(host, port) {
            Ok(dialed) => self.answer(id, Answer::Dialed(dialed.route), Some(dialed.stream.into())),
            Err(why) => self.answer(id, Answer::Failed(why), None),
        }
    }

    fn renew(&self, id: u64, credential: usize) {
        let (Some(spec), Some(Some(source))) =
            (self.interception.credentials.get(credential), self.interception.sources.get(credential))
        else {
            return self.answer(id, Answer::Failed(String::new()), None);
        };
        let store =
            |value| self.interception.store(credential, &value).and_then(|()| memory_file::create(value.as_bytes()));
        match source.read().and_then(|value| store(value).cannot("store it")) {
            Ok(file) => self.answer(id, Answer::Renewed, Some(file)),
            Err(error) => {
                let notice = format!("cannot read the secret {} again: {}", spec.name, error.cause());
                self.connector.events.emit(Event::Notice(notice));
                self.answer(id, Answer::Failed(String::new()), None);
            }
        }
    }

    /// If the interceptor has gone, `serve` sees that.
    fn answer(&self, id: u64, answer: Answer, fd: Option<OwnedFd>) {
        let _ = self.channel.send(&ToInterceptor::Answer { id, answer }, fd.as_ref().map(AsFd::as_fd));
    }
}
