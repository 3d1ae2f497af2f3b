//! The client's side of `jail requests`, `approve`, `reject` and `grant`.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use rustix::event::PollFlags;

use super::client::{SupervisorConnection, names, query_all};
use super::protocol::{ClientRequest, GrantRequest, Reply};
use crate::error::{Context, Error, Result};
use crate::launch::access_request::{AccessRequest, Answer, GrantOptions};
use crate::policy::Caller;
use crate::util::poller::Poller;
use crate::util::seqpacket::SeqPacket;

/// How often a follower looks for new jails.
const INTERVAL: Duration = Duration::from_millis(200);

/// What the jails that [`running`](crate::running) lists are waiting for.
pub fn requests() -> Result<Vec<AccessRequest>> {
    Ok(requests_with_owners()?.into_iter().map(|(request, _)| request).collect())
}

/// Each with the name and the uid of its jail.
fn requests_with_owners() -> Result<Vec<(AccessRequest, (String, u32))>> {
    let mut all = Vec::new();
    query_all(&ClientRequest::Requests, |connection, reply| {
        if let Some(Reply::Requests(requests)) = reply {
            all.extend(requests.into_iter().map(|request| (request, (connection.name.clone(), connection.uid))));
        }
    })?;
    Ok(all)
}

/// Answers the request `id`, and returns it. After an approval, the jail has the grant.
pub fn answer(id: &str, answer: Answer) -> Result<AccessRequest> {
    let unknown =
        || Error::new(format_args!("no request `{id}` is waiting")).with_fix("`jail requests` lists those that are");
    let (request, (name, uid)) =
        requests_with_owners()?.into_iter().find(|(request, _)| request.id == id).ok_or_else(unknown)?;
    SupervisorConnection::open(&name, uid)?.ok_or_else(unknown)?.call(&ClientRequest::Answer(id.into(), answer))?;
    Ok(request)
}

/// Widens the running jail `name`, within the limits of what it could ask for.
pub fn grant(name: &str, options: &GrantOptions) -> Result<()> {
    send_grant(&SupervisorConnection::find(name)?, options)
}

pub(crate) fn send_grant(connection: &SupervisorConnection, options: &GrantOptions) -> Result<()> {
    let caller = Caller::current()?;
    let absolute =
        |paths: &[PathBuf]| paths.iter().map(|path| caller.absolute(path).map(OsString::from)).collect::<Result<_>>();
    let request = GrantRequest {
        hosts: options.allow_hosts.clone(),
        read: absolute(&options.read)?,
        write: absolute(&options.write)?,
    };
    connection.call(&ClientRequest::Grant(request)).map(drop)
}

/// What one who follows the requests does with them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FollowerRole {
    Watches,
    /// When a jail's last such follower goes, the requests that wait are refused.
    Answers,
}

enum Followed {
    /// Its greeting has yet to come.
    Connected(SupervisorConnection),
    Following(SeqPacket),
}

impl Followed {
    fn socket(&self) -> &SeqPacket {
        match self {
            Self::Connected(connection) => &connection.socket,
            Self::Following(socket) => socket,
        }
    }
}

/// Calls `listener` for each request that waits and each new one, of later jails too, until it breaks. It is also
/// called with none a few times a second.
pub fn follow_requests(
    role: FollowerRole,
    mut listener: impl FnMut(Option<&AccessRequest>) -> ControlFlow<()>,
) -> Result<()> {
    let follow = ClientRequest::Follow { answers: role == FollowerRole::Answers };
    let (mut jails, mut next_search) = (BTreeMap::new(), Instant::now());
    loop {
        if next_search <= Instant::now() {
            if listener(None).is_break() {
                return Ok(());
            }
            for key in names()? {
                if !jails.contains_key(&key)
                    && let Ok(Some(connection)) = SupervisorConnection::open(&key.0, key.1)
                {
                    jails.insert(key, Followed::Connected(connection));
                }
            }
            next_search = Instant::now() + INTERVAL;
        }
        let mut poller = Poller::<(String, u32)>::new();
        for (key, followed) in &jails {
            poller.add(key.clone(), followed.socket(), PollFlags::IN);
        }
        poller.wake_at(Some(next_search));
        // A jail that has ended is not put back.
        for (key, _) in poller.wait().cannot("wait for requests")? {
            match jails.remove(&key) {
                Some(Followed::Connected(connection)) => {
                    let Ok(()) = connection.greeting().and_then(|_| connection.request(&follow, &[])) else { continue };
                    jails.insert(key, Followed::Following(connection.socket));
                }
                Some(Followed::Following(socket)) => {
                    let Some((Reply::Requests(requests), _)) = socket.receive() else { continue };
                    if requests.iter().try_for_each(|request| listener(Some(request))).is_break() {
                        return Ok(());
                    }
                    jails.insert(key, Followed::Following(socket));
                }
                None => {}
            }
        }
    }
}
