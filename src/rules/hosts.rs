//! The lists of allowed and denied hosts, and the decisions that they give.

use std::collections::BTreeSet;
use std::fmt::{self, Display};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use serde::{Deserialize, Serialize};

use super::AddressClass;
use crate::error::{Error, Result};
use crate::rules::Origin;

const WEB_PORTS: [u16; 2] = [80, 443];
pub(crate) const LOOPBACK: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

/// A host as the jail names it. A name is lower-case ASCII, with no trailing dot.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Host {
    Name(String),
    Address(IpAddr),
}

impl Host {
    /// Reads a name in any script, or an address in any notation.
    pub fn parse(text: &str) -> Option<Self> {
        let is_label = |label: &str| {
            (1..64).contains(&label.len()) && label.bytes().all(|c| c.is_ascii_alphanumeric() || b"-_".contains(&c))
        };
        if text.len() >= 1024 || text.contains('%') {
            return None;
        }
        match url::Host::parse(text).ok()? {
            url::Host::Ipv4(address) => Some(Self::Address(address.into())),
            url::Host::Ipv6(address) => Some(Self::Address(address.to_canonical())),
            url::Host::Domain(name) => match name.strip_suffix('.').unwrap_or(&name) {
                "localhost" => Some(Self::Address(LOOPBACK[0])),
                name => (name.len() < 254 && name.split('.').all(is_label)).then(|| Self::Name(name.to_owned())),
            },
        }
    }

    /// The entry of `network.allow` for it, on `port` or on the web's.
    pub(crate) fn entry(&self, port: Option<u16>) -> String {
        port.map_or_else(|| self.to_string(), |port| format!("{self}:{port}"))
    }

    /// Whether `parse` could have given it. A process that we do not trust may put anything in a name.
    pub(crate) fn is_well_formed(&self) -> bool {
        Self::parse(&self.to_string()).as_ref() == Some(self)
    }

    /// Whether both are one host. `localhost` has an address in each family.
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        let is_localhost = |host: &Self| matches!(host, Self::Address(address) if LOOPBACK.contains(address));
        self == other || is_localhost(self) && is_localhost(other)
    }

    /// Reads `host` or `host:port`.
    pub fn with_port(text: &str) -> Option<(Self, Option<u16>)> {
        split_port(text).and_then(|(host, port)| Some((Self::parse(host)?, port)))
    }
}

impl Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => f.write_str(name),
            Self::Address(IpAddr::V6(address)) => write!(f, "[{address}]"),
            Self::Address(address) => address.fmt(f),
        }
    }
}

fn split_port(text: &str) -> Option<(&str, Option<u16>)> {
    match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
        Some((host, port)) => port.parse().ok().filter(|port| *port > 0).map(|port| (host, Some(port))),
        None => Some((text, None)),
    }
}

/// One entry of `network.allow` or `network.deny`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct HostRule {
    pattern: Pattern,
    port: Option<u16>,
    pub origin: Origin,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
enum Pattern {
    AnyName,
    /// The names that end in this, which starts with a dot.
    Beneath(String),
    /// The host's loopback, in both families.
    Localhost,
    Exactly(Host),
}

impl HostRule {
    pub(crate) fn parse(text: &str, origin: &Origin) -> Result<Self> {
        let parsed = split_port(text).and_then(|(host, port)| {
            let pattern = match host.strip_prefix("*.").map(Host::parse) {
                _ if host == "*" => Pattern::AnyName,
                _ if host.trim_end_matches('.').eq_ignore_ascii_case("localhost") => Pattern::Localhost,
                Some(Some(Host::Name(name))) => Pattern::Beneath(format!(".{name}")),
                Some(_) => return None,
                None => Pattern::Exactly(Host::parse(host)?),
            };
            Some(Self { pattern, port, origin: origin.clone() })
        });
        parsed.ok_or_else(|| {
            Error::new(format_args!("`{}` is not a host", text.chars().take(300).collect::<String>()))
                .with_fix("write `example.org`, `*.example.org`, `*` or an address, each with an optional `:port`, and no scheme or path")
        })
    }

    /// As `parse`, and refuses an address that an entry cannot open.
    pub(crate) fn allowing(text: &str, origin: &Origin) -> Result<Self> {
        let rule = Self::parse(text, origin)?;
        match rule.addresses().first().map(|address| AddressClass::of(*address, &[])) {
            Some(class) if !class.can_be_opened() => {
                Err(Error::new(format_args!("{rule} is {class}, which no entry opens")))
            }
            Some(class) if class != AddressClass::Public && rule.port.is_none() => {
                Err(Error::new(format_args!("{rule} is {class}, so it needs a port"))
                    .with_fix(format_args!("write it like `{rule}:5432`")))
            }
            _ => Ok(rule),
        }
    }

    /// As `allowing`, for a host with a secret or a rule on its requests.
    pub(crate) fn intercepting(text: &str, origin: &Origin) -> Result<Self> {
        let rule = Self::allowing(text, origin)?;
        if rule.pattern == Pattern::AnyName {
            return Err(Error::new("a secret or a rule cannot be for every host")
                .with_fix("write `example.org` or `*.example.org`"));
        }
        Ok(rule)
    }

    /// Whether this entry, as an allow, is for `host` on `port`.
    pub fn opens(&self, host: &Host, port: u16) -> bool {
        self.names(host) && self.ports().contains(&port)
    }

    /// The same as a deny, or for a rule on requests: with no port, it holds for all.
    pub fn restricts(&self, host: &Host, port: u16) -> bool {
        self.names(host) && self.port.is_none_or(|own| own == port)
    }

    /// The name that it gives, or that its names lie beneath.
    pub(crate) fn domain(&self) -> Option<&str> {
        match &self.pattern {
            Pattern::Beneath(end) => end.strip_prefix('.'),
            Pattern::Exactly(Host::Name(name)) => Some(name),
            _ => None,
        }
    }

    pub(crate) fn addresses(&self) -> &[IpAddr] {
        match &self.pattern {
            Pattern::Localhost => &LOOPBACK,
            Pattern::Exactly(Host::Address(address)) => std::slice::from_ref(address),
            _ => &[],
        }
    }

    pub(crate) fn ports(&self) -> &[u16] {
        if self.port.is_some() { self.port.as_slice() } else { &WEB_PORTS }
    }

    /// Whether this entry, as a deny, closes a port that the entry `allow` opens on a single host.
    pub(crate) fn overrides(&self, allow: &Self) -> bool {
        let is_same_port = self.port.is_none_or(|port| port == allow.port.unwrap_or(443));
        match &allow.pattern {
            Pattern::Exactly(host) => is_same_port && self.names(host),
            Pattern::Localhost => is_same_port && self.names(&Host::Address(LOOPBACK[0])),
            Pattern::AnyName | Pattern::Beneath(_) => false,
        }
    }

    /// Whether this entry, as a deny, leaves nothing of what the entry `allow` opens.
    pub(crate) fn covers(&self, allow: &Self) -> bool {
        self.names_all_of(allow) && self.port.is_none_or(|port| allow.ports() == [port])
    }

    /// Whether this entry allows all that `other` does.
    pub(crate) fn includes(&self, other: &Self) -> bool {
        self.names_all_of(other) && other.ports().iter().all(|port| self.ports().contains(port))
    }

    fn names_all_of(&self, other: &Self) -> bool {
        match (&self.pattern, &other.pattern) {
            (_, Pattern::Exactly(host)) => self.names(host),
            (Pattern::Beneath(wide), Pattern::Beneath(narrow)) => narrow.ends_with(wide),
            (Pattern::AnyName, Pattern::Beneath(_)) => true,
            (own, other) => own == other,
        }
    }

    fn names(&self, host: &Host) -> bool {
        match (&self.pattern, host) {
            (_, Host::Address(address)) => self.addresses().contains(&address.to_canonical()),
            (Pattern::AnyName, Host::Name(_)) => true,
            (Pattern::Beneath(end), Host::Name(name)) => name.ends_with(end),
            (Pattern::Exactly(own), _) => own == host,
            (Pattern::Localhost, _) => false,
        }
    }
}

impl Display for HostRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.pattern {
            Pattern::AnyName => f.write_str("*"),
            Pattern::Beneath(end) => write!(f, "*{end}"),
            Pattern::Localhost => f.write_str("localhost"),
            Pattern::Exactly(host) => host.fmt(f),
        }?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

/// What a jail may connect to. Deny wins, and without a port it holds for all ports.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Hosts {
    pub allow: Vec<HostRule>,
    pub deny: Vec<HostRule>,
}

/// The answer for one host and port, and the entry behind it.
#[derive(Debug, Clone, Copy)]
pub struct HostDecision<'a> {
    pub allowed: bool,
    pub rule: Option<&'a HostRule>,
}

impl Hosts {
    /// Decides by the name alone. What a name resolves to must also pass [`refuses`](Self::refuses).
    pub fn decide(&self, host: &Host, port: u16) -> HostDecision<'_> {
        let denying = self.deny.iter().find(|rule| rule.restricts(host, port));
        let allowing = self.allow.iter().find(|rule| rule.opens(host, port));
        HostDecision { allowed: allowing.is_some() && denying.is_none(), rule: denying.or(allowing) }
    }

    /// Whether no entry allows or denies `host` on `port`, or with none on one of the web's.
    pub(crate) fn is_unlisted(&self, host: &Host, port: Option<u16>) -> bool {
        let ports = if port.is_some() { port.as_slice() } else { &WEB_PORTS };
        ports.iter().any(|port| self.decide(host, *port).rule.is_none())
    }

    /// Why an allowed name must not lead to `address`, if it must not.
    pub fn refuses(&self, address: SocketAddr, own: &[IpAddr]) -> Option<String> {
        let class = AddressClass::of(address.ip(), own);
        let host = Host::Address(address.ip());
        let decision = self.decide(&host, address.port());
        let opened = || {
            class.can_be_opened()
                && self.allow.iter().any(|rule| rule.names(&host) && rule.port == Some(address.port()))
        };
        match decision.rule {
            Some(_) if !decision.allowed => Some(format!("{host} is under {decision}")),
            _ if class == AddressClass::Public || opened() => None,
            _ => Some(format!("{host} is {class}")),
        }
    }

    /// The ports on which `host` is allowed.
    pub(crate) fn ports(&self, host: &Host) -> BTreeSet<u16> {
        let listed = self.allow.iter().filter(|rule| rule.names(host)).flat_map(HostRule::ports);
        listed.copied().filter(|port| self.decide(host, *port).allowed).collect()
    }

    /// The addresses and ports that entries give outright.
    pub(crate) fn addresses(&self) -> BTreeSet<SocketAddr> {
        let addresses = self.allow.iter().flat_map(HostRule::addresses);
        addresses
            .flat_map(|&ip| self.ports(&Host::Address(ip)).into_iter().map(move |port| SocketAddr::new(ip, port)))
            .collect()
    }
}

/// The reason, in words.
impl Display for HostDecision<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.rule {
            Some(rule) => write!(f, "{} {rule} ({})", if self.allowed { "allow" } else { "deny" }, rule.origin),
            None => f.write_str("no rule allows it"),
        }
    }
}
