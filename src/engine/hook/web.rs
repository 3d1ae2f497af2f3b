//! Decides on the address of a WebFetch.

use std::net::{SocketAddr, ToSocketAddrs};

use super::types::{Hook, Permission};
use crate::launch::resolve_allowlist;
use crate::policy::{AddressClass, Host, NetworkMode};
use crate::rules::{RequestRule, check_request};
use crate::sys::net::own_addresses;
use crate::{Context, Result};

impl Hook {
    pub(super) fn on_fetch(&self, address: &str) -> Result<Permission> {
        let url = url::Url::parse(address).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let Some((host, url)) = url.and_then(|url| Some((Host::parse(url.host_str()?)?, url))) else {
            return Ok(Permission::Deny("it is not a web address".into()));
        };
        // The engine fetches an `http` address over HTTPS.
        let port = url.port().unwrap_or(443);
        let hosts = self.jailed.clone().unwrap_or_else(|| resolve_allowlist(&self.policy).hosts);
        let decision = hosts.decide(&host, port);
        if !decision.allowed && self.policy.switches().network_mode != NetworkMode::Host {
            return Ok(Permission::Deny(format!("cannot reach {host}:{port}: {decision}")));
        }
        if let Some(why) = self.refusal_by_rules(&host, port, url.path())? {
            return Ok(Permission::Deny(format!("cannot reach {host}:{port}: {why}")));
        }
        let addresses: Vec<SocketAddr> = match &host {
            Host::Address(address) => vec![(*address, port).into()],
            // Behind a proxy, only the proxy resolves names.
            Host::Name(name) => (name.as_str(), port).to_socket_addrs().map(Iterator::collect).unwrap_or_default(),
        };
        if addresses.is_empty() && !self.policy.caller().has_proxy() {
            return Ok(Permission::Deny(format!("{host} does not resolve")));
        }
        let own = own_addresses().cannot("list this machine's addresses")?;
        let refusal = addresses.into_iter().find_map(|address| match AddressClass::of(address.ip(), &own) {
            AddressClass::Public => hosts.refuses(address, &own),
            class => Some(format!("{host} is {class}")),
        });
        // Parsers differ on odd addresses, so the engine gets the one that was decided on.
        let exact = if url.as_str() == address { Vec::new() } else { vec![("url", url.to_string())] };
        Ok(refusal.map_or_else(|| Permission::Allow(decision.to_string(), exact), Permission::Deny))
    }

    fn refusal_by_rules(&self, host: &Host, port: u16, path: &str) -> Result<Option<String>> {
        let of_host = self.policy.network().rules.iter().filter(|rule| rule.host.restricts(host, port));
        let rules = of_host.cloned().map(RequestRule::compile).collect::<Result<Vec<_>>>()?;
        if rules.is_empty() {
            return Ok(None);
        }
        Ok(check_request(&Vec::from_iter(&rules), "GET", path).err())
    }
}
