//! One connection through the gateway. Its bytes stay in the kernel: they are inspected by peeking
//! and moved by splicing, so an idle connection holds no buffer.

use std::os::fd::OwnedFd;

use rustix::io::Errno;
use rustix::net::{self, RecvFlags, Shutdown, sockopt};
use rustix::pipe::{self, PipeFlags, SpliceFlags};

use super::inspect::{self, Inspector};
use super::protocol::{ForwardProxy, ToDialer, authorization_line};
use crate::rules::{Host, Hosts, Intercepted};

/// How many pipes are made large, for speed, and are kept when idle.
const LARGE_PIPES: usize = 8;
/// What waits for a slow reader at each step. With more, the bytes leave the processor's cache.
const LARGE: usize = 256 << 10;
/// How many splices one connection gets before the others have their turn.
const TURN: usize = 32;

/// What all connections share.
pub(super) struct Tools {
    idle: Vec<Pipe>,
    made: usize,
    peeked: Box<[u8]>,
}

struct Pipe {
    reader: OwnedFd,
    writer: OwnedFd,
    large: bool,
}

impl Tools {
    pub fn new() -> Self {
        Self { idle: Vec::new(), made: 0, peeked: vec![0; inspect::MAX_LEN].into() }
    }

    fn pipe(&mut self) -> Result<Pipe, Errno> {
        if let Some(pipe) = self.idle.pop() {
            return Ok(pipe);
        }
        let (reader, writer) = pipe::pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
        let large = self.made < LARGE_PIPES;
        if large {
            self.made += 1;
            // The user's quota of pipe buffers may be used up, which only makes it slower.
            let _ = pipe::fcntl_setpipe_size(&writer, LARGE);
        }
        Ok(Pipe { reader, writer, large })
    }

    /// `None` if nothing has come yet.
    fn peek(&mut self, socket: &OwnedFd) -> Result<Option<&[u8]>, Errno> {
        match net::recv(socket, &mut self.peeked[..], RecvFlags::PEEK) {
            Err(Errno::AGAIN) => Ok(None),
            result => result.map(|(length, _)| self.peeked.get(..length)),
        }
    }
}

/// One direction.
#[derive(Default)]
struct Flow {
    /// Bytes on their way, and how many.
    held: Option<(Pipe, usize)>,
    /// How many more bytes have been cleared.
    cleared: u64,
    ended: bool,
}

impl Flow {
    /// One splice. Returns whether it got anywhere.
    fn step(&mut self, from: &OwnedFd, to: &OwnedFd, tools: &mut Tools) -> Result<bool, Errno> {
        let splice = |from: &OwnedFd, to: &OwnedFd, most| match pipe::splice(
            from,
            None,
            to,
            None,
            most,
            SpliceFlags::NONBLOCK,
        ) {
            Err(Errno::AGAIN) => Ok(None),
            moved => moved.map(Some),
        };
        let moved = match &mut self.held {
            Some((pipe, held)) => splice(&pipe.reader, to, *held)?.inspect(|moved| *held -= moved),
            None if self.ended || self.cleared == 0 => None,
            None => {
                let (pipe, held) = self.held.insert((tools.pipe()?, 0));
                let moved = splice(from, &pipe.writer, self.cleared.min(LARGE as u64) as usize)?;
                *held = moved.unwrap_or(0);
                self.cleared -= *held as u64;
                if moved == Some(0) {
                    self.end(to);
                }
                moved
            }
        };
        tools.idle.extend(self.held.take_if(|(_, held)| *held == 0).map(|(pipe, _)| pipe).filter(|pipe| pipe.large));
        Ok(moved.is_some())
    }

    /// Only this direction ends: a client may close its sending side and go on reading.
    fn end(&mut self, to: &OwnedFd) {
        self.ended = true;
        let _ = net::shutdown(to, Shutdown::Write);
    }
}

pub(super) struct Connection {
    /// The side that connected to us.
    pub near: OwnedFd,
    pub far: Option<OwnedFd>,
    host: Host,
    port: u16,
    dialing: bool,
    /// The near side sends no more, so a message that is incomplete now stays so.
    pub near_closed: bool,
    inspector: Inspector,
    proxy: Option<ForwardProxy>,
    /// The length of a request's head that has been cleared and has not gone on.
    head: Option<usize>,
    up: Flow,
    down: Flow,
}

/// What a connection needs next.
pub(super) enum Next {
    /// An event.
    Wait,
    /// Another turn.
    Again,
    Dial(Host, u16),
    Close,
}

/// Why a connection is cut off: a refusal to report, or nothing if one of its sides failed.
pub(super) struct Cut(pub Option<ToDialer>);

impl From<Errno> for Cut {
    fn from(_: Errno) -> Self {
        Self(None)
    }
}

impl Connection {
    pub fn new(near: OwnedFd, host: Host, port: u16) -> Self {
        let (inspector, down) = (Inspector::for_target(&host, port), Flow { cleared: u64::MAX, ..Flow::default() });
        Self {
            near,
            far: None,
            host,
            port,
            dialing: false,
            near_closed: false,
            inspector,
            proxy: None,
            head: None,
            up: Flow::default(),
            down,
        }
    }

    pub fn connect(&mut self, far: OwnedFd, proxy: Option<ForwardProxy>) {
        // Whoever writes has decided about delays already.
        let _ = [&self.near, &far].map(|socket| sockopt::set_tcp_nodelay(socket, true));
        // That side is on a loopback, so no long round trip needs more.
        let _ = sockopt::set_socket_send_buffer_size(&self.near, LARGE);
        (self.far, self.proxy) = (Some(far), proxy);
    }

    /// Whether all that the jail has sent on it has gone on.
    pub fn is_sent(&self, jail_is_near: bool) -> bool {
        if jail_is_near { self.up.ended } else { self.down.ended }
    }

    /// Makes closing it a reset, so that neither side takes a cut-off stream for a whole one.
    pub fn reset(&self) {
        for socket in self.far.iter().chain([&self.near]) {
            let _ = sockopt::set_socket_linger(socket, Some(std::time::Duration::ZERO));
        }
    }

    pub fn advance(&mut self, hosts: &Hosts, intercepted: &Intercepted, tools: &mut Tools) -> Result<Next, Cut> {
        for _ in 0..TURN {
            if self.up.cleared == 0 && self.up.held.is_none() && !self.up.ended {
                self.inspect(hosts, intercepted, tools)?;
            }
            self.rewrite_head(tools)?;
            let Some(far) = &self.far else {
                let dial = self.up.cleared > 0 && !std::mem::replace(&mut self.dialing, true);
                return Ok(if dial {
                    Next::Dial(self.host.clone(), self.port)
                } else if self.up.ended {
                    Next::Close
                } else {
                    Next::Wait
                });
            };
            let upgrading = self.inspector == Inspector::Upgrading;
            let may_answer = !upgrading
                || tools.peek(far)?.is_some_and(|bytes| bytes.is_empty() || self.inspector.hear_answer(bytes));
            let moved =
                self.up.step(&self.near, far, tools)? | (may_answer && self.down.step(far, &self.near, tools)?);
            if self.up.ended && self.down.ended {
                return Ok(Next::Close);
            } else if !moved {
                return Ok(Next::Wait);
            }
        }
        Ok(Next::Again)
    }

    fn stopped(&self, why: &str) -> Cut {
        Cut(Some(ToDialer::Stopped { host: self.host.clone(), port: self.port, why: why.to_owned() }))
    }

    fn inspect(&mut self, hosts: &Hosts, intercepted: &Intercepted, tools: &mut Tools) -> Result<(), Cut> {
        let bytes = if self.inspector == Inspector::Anything { Some(&[][..]) } else { tools.peek(&self.near)? };
        let Some(bytes) = bytes else { return Ok(()) };
        match self.inspector.next(bytes).map_err(|why| self.stopped(why))? {
            Some(cleared) => {
                if let Some(host) = cleared.names.iter().find(|name| intercepted.has_rules(name, self.port)) {
                    return Err(self.stopped(&format!("it names another host, {host}, which has rules")));
                }
                if let Some(host) = cleared.names.into_iter().find(|name| !hosts.decide(name, self.port).allowed) {
                    return Err(Cut(Some(ToDialer::Refused { host, port: Some(self.port) })));
                }
                (self.up.cleared, self.head) = (cleared.length, cleared.head);
            }
            None if bytes.is_empty() => self.up.end(self.far.as_ref().unwrap_or(&self.near)),
            None if self.near_closed && self.inspector != Inspector::Upgrading => return Err(Cut(None)),
            None => {}
        }
        Ok(())
    }

    /// For a forward proxy, replaces the head that is next in line.
    fn rewrite_head(&mut self, tools: &mut Tools) -> Result<(), Cut> {
        let (Some(length), Some(proxy)) = (self.head.take_if(|_| self.far.is_some()), &self.proxy) else {
            return Ok(());
        };
        let mut head = vec![0; length];
        let (read, _) = net::recv(&self.near, &mut head[..], RecvFlags::empty())?;
        let added = authorization_line(proxy.authorization.as_deref());
        let head = inspect::for_proxy(&head, &self.host, &added).map_err(|why| self.stopped(why))?;
        let pipe = tools.pipe()?;
        if read != length || rustix::io::write(&pipe.writer, &head)? != head.len() {
            return Err(Cut(None));
        }
        (self.up.held, self.up.cleared) = (Some((pipe, head.len())), self.up.cleared - length as u64);
        Ok(())
    }
}
