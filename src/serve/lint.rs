//! What is valid in a config, and probably not meant.

use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;

use super::config::Config;
use super::endpoint::Endpoint::{self, *};
use super::path_filter;
use super::server::Server;
use super::tenant::Tenant;
use crate::error::Error;
use crate::rules::Operation;

/// Each runs whatever its arguments say.
const INTERPRETERS: [&str; 12] =
    ["sh", "bash", "dash", "zsh", "env", "xargs", "find", "python", "python3", "node", "perl", "make"];

impl Server {
    /// Warnings about the `config` that it was made from, when it listens on `address`.
    pub fn lints(&self, config: &Config, address: SocketAddr) -> Vec<Error> {
        let mut lints = Vec::new();
        if !address.ip().is_loopback() {
            let lint = Error::new(format_args!("on {address}, tokens cross the network as plain text"));
            lints.push(lint.with_fix("put a proxy with TLS in front, or keep that network private"));
        }
        for path in config.token_files() {
            if path.metadata().is_ok_and(|file| file.permissions().mode() & 0o006 != 0) {
                let lint = Error::new(format_args!("every user can get at the token in {}", path.display()));
                lints.push(lint.with_fix("close it with `chmod o=`"));
            }
        }
        for tenant in &self.tenants {
            let mut own = tenant.policy.lints(&tenant.policy.resolve().0);
            own.extend(download_bypass(tenant));
            own.extend(unusable_endpoints(tenant).chain(interpreter(tenant)));
            let inside = |other: &&std::sync::Arc<Tenant>| {
                other.workspace() != tenant.workspace() && other.workspace().starts_with(tenant.workspace())
            };
            own.extend(self.tenants.iter().filter(inside).map(|other| {
                Error::new(format_args!("its workspace holds that of `{}`", other.name))
                    .with_fix("put them side by side")
            }));
            lints.extend(own.into_iter().map(|lint| lint.at(format_args!("token `{}`", tenant.name))));
        }
        lints
    }
}

/// The endpoints through which a token can get at what `download` keeps from it.
fn download_bypass(tenant: &Tenant) -> Option<Error> {
    let download = &tenant.endpoint(Download).settings;
    let is_wider = move |endpoint: &Endpoint| {
        let allowed = tenant.filter(*endpoint).map_or(&[][..], |filter| filter.allowed());
        let kept =
            |path| tenant.filter(Download).is_some_and(|filter| filter.denial_reason(Operation::Read, path).is_some());
        let wider = !download.deny.is_subset(&tenant.endpoint(*endpoint).settings.deny)
            || allowed.iter().any(|path| kept(path));
        wider && tenant.admit(*endpoint).is_ok()
    };
    let names: Vec<String> =
        [Move, Convert, Run, Start, Terminal].iter().filter(|e| is_wider(e)).map(|e| format!("`{e}`")).collect();
    let lint = Error::new(format_args!("what `download` keeps back can be reached through {}", names.join(", ")));
    (!names.is_empty()).then(|| lint.with_fix("turn those off, or give them the same paths"))
}

/// What is switched on and can never succeed.
fn unusable_endpoints(tenant: &Tenant) -> impl Iterator<Item = Error> {
    let moves = &tenant.endpoint(Move).settings;
    let wanted = moves.enabled && !moves.read_only && tenant.scopes.contains(&Move);
    let no_move = tenant.admit(Move).err().filter(|_| wanted).map(|why| Error::new(why.message));
    let offered = tenant.offered().filter(|endpoint| endpoint.takes_paths());
    let unreachable = offered.filter_map(|endpoint| {
        let filter = tenant.filter(endpoint)?;
        let path =
            path_filter::relative(tenant.workspace(), filter.allowed().iter().find(|path| !filter.can_traverse(path))?);
        let lint = Error::new(format_args!("`{endpoint}` allows {path}, which its jail cannot see"));
        Some(lint.with_fix("grant it in the token's profile, or lift the deny"))
    });
    no_move.into_iter().chain(unreachable)
}

fn interpreter(tenant: &Tenant) -> Option<Error> {
    let offered = [Run, Start, Terminal].into_iter().filter(|endpoint| tenant.admit(*endpoint).is_ok());
    let mut commands = offered.flat_map(|endpoint| tenant.endpoint(endpoint).settings.commands.iter().flatten());
    let command =
        commands.find(|command| command.rsplit('/').next().is_some_and(|name| INTERPRETERS.contains(&name)))?;
    Some(Error::new(format_args!("`commands` has `{command}`, which can run any other")))
}
