//! Serves the relay, in the supervisor. It takes nothing on the relay's word.

use std::os::fd::AsFd;
use std::sync::{Arc, mpsc};

use super::connector::Connector;
use super::protocol::{FromDialer, ToDialer};
use super::secrets::InterceptorLink;
use super::workers::Workers;
use crate::policy::Host;
use crate::sandbox::Event;
use crate::sys::net::resolve_without_modules;
use crate::util::seqpacket::SeqPacket;

/// Gets the name of a look-up that waits, and the UDP port that it came from.
pub(crate) type LookUpListener = Box<dyn Fn(Host, u16) + Send + Sync>;

pub(super) struct Dialer {
    pub channel: SeqPacket,
    pub connector: Arc<Connector>,
    pub on_look_up: Option<LookUpListener>,
}

impl Dialer {
    /// Returns when the relay has gone. A thread that is still connecting ends by itself. `answers` gets those of the
    /// relay to the supervisor's own messages.
    pub fn serve(self: Arc<Self>, answers: &mpsc::SyncSender<ToDialer>, mut interceptor: Option<InterceptorLink>) {
        resolve_without_modules();
        let (connector, mut workers) = (&self.connector, Workers::new());
        while let Some((message, fd)) = self.channel.receive() {
            match message {
                ToDialer::Dial { host, .. }
                | ToDialer::Intercept { host, .. }
                | ToDialer::Refused { host, .. }
                | ToDialer::Stopped { host, .. }
                | ToDialer::Unanswered { host }
                | ToDialer::Ask { host, .. }
                | ToDialer::Identified { host, .. }
                    if !host.is_well_formed() =>
                {
                    break;
                }
                ToDialer::Refused { host, port } => connector.refuse_name(&host, port),
                ToDialer::Stopped { host, port, why } => connector.refuse(&host, Some(port), why, None),
                ToDialer::Unanswered { host } => connector.refuse(
                    &host,
                    None,
                    "the jail's resolver gives only addresses, and no SRV, TXT, MX or NS records".into(),
                    None,
                ),
                ToDialer::Ask { host, from } => {
                    if let Some(listener) = &self.on_look_up {
                        listener(host, from);
                    }
                }
                ToDialer::Flushed | ToDialer::Identified { .. } => drop(answers.try_send(message)),
                ToDialer::Full { connections } => connector.events.emit(Event::Notice(format!(
                    "the jail has reached its limit of {connections} connections, so new ones wait"
                ))),
                ToDialer::Intercept { host, port } => match (&mut interceptor, fd) {
                    _ if !connector.intercepted.contains(&host, port) => break,
                    (Some(interceptor), Some(socket)) => interceptor.hand_over(host, port, &socket),
                    // We have run out of descriptors.
                    _ => {}
                },
                ToDialer::Dial { id, host, port } => {
                    let dialer = self.clone();
                    if connector.intercepted.contains(&host, port) || !workers.run(move || dialer.dial(id, &host, port))
                    {
                        break;
                    }
                }
            }
        }
        let _ = rustix::net::shutdown(&self.channel, rustix::net::Shutdown::Both);
    }

    fn dial(&self, id: u64, host: &Host, port: u16) {
        let (stream, proxy) =
            self.connector.dial(host, port).ok().map(|dialed| (dialed.stream, dialed.route.proxy)).unzip();
        // If the relay has gone, `serve` sees that.
        let _ = self.channel.send(&FromDialer::Dialed { id, proxy: proxy.flatten() }, stream.as_ref().map(AsFd::as_fd));
    }
}
