//! The settings on which the last profile that names them decides.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::format::{FilesMode, Login, NetworkMode, Profile, Span, Unlisted};
use super::request::{AskFor, Request};
use super::sources::Sources;
use crate::error::{Error, Result};
use crate::rules::UnixSockets;
use crate::sys::seccomp::can_listen;

/// The merged settings that are neither rules nor limits.
#[derive(Debug, Default, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Switches {
    pub mode: FilesMode,
    pub live: bool,
    pub nesting: bool,
    pub lock_personality: bool,
    pub logins: BTreeSet<Login>,
    pub owns_data: bool,
    pub network_mode: NetworkMode,
    pub unix_sockets: UnixSockets,
    pub engine: EngineSwitches,
    #[serde(default, skip_serializing_if = "AskSwitches::is_off")]
    pub ask: AskSwitches,
}

/// The merged `[ask]` tables, and `--ask`.
#[derive(Debug, Clone, Copy, Deserialize, Serialize)]
pub struct AskSwitches {
    pub hosts: bool,
    pub paths: bool,
    pub timeout: Span,
}

impl Default for AskSwitches {
    fn default() -> Self {
        Self { hosts: false, paths: false, timeout: Span(Duration::from_secs(60)) }
    }
}

impl AskSwitches {
    pub fn is_off(&self) -> bool {
        !self.hosts && !self.paths
    }
}

/// The merged `[engine]` tables.
#[derive(Debug, Clone, Copy, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct EngineSwitches {
    pub unlisted: Unlisted,
    pub web_search: bool,
}

impl Switches {
    pub(super) fn merge(sources: &Sources, request: &Request) -> Result<Self> {
        fn last<T: Default>(sources: &Sources, field: impl Fn(&Profile) -> Option<T>) -> T {
            sources.profiles.iter().rev().find_map(|(_, profile)| field(profile)).unwrap_or_default()
        }
        let nesting = last(sources, |profile| profile.nesting);
        let mut switches = Self {
            mode: last(sources, |profile| profile.files.mode),
            live: last(sources, |profile| profile.files.live),
            lock_personality: last(sources, |profile| profile.lock_personality),
            nesting,
            logins: sources.profiles.iter().flat_map(|(_, profile)| profile.logins.iter().copied()).collect(),
            owns_data: last(sources, |profile| profile.owns_data),
            network_mode: last(sources, |profile| profile.network.mode),
            engine: EngineSwitches {
                unlisted: last(sources, |profile| profile.engine.unlisted),
                web_search: last(sources, |profile| profile.engine.web_search),
            },
            unix_sockets: request.unix_sockets.unwrap_or_else(|| unix_sockets(sources, nesting)),
            ask: AskSwitches {
                hosts: request.ask.contains(&AskFor::Hosts) || last(sources, |profile| profile.ask.hosts),
                paths: request.ask.contains(&AskFor::Paths) || last(sources, |profile| profile.ask.paths),
                timeout: last(sources, |profile| profile.ask.timeout.map(Some))
                    .unwrap_or(AskSwitches::default().timeout),
            },
        };
        switches.check_asking(request)?;
        if switches.nesting && sources.has_built_in("hardened") {
            return Err(Error::new("`hardened` cannot hold in a jail with `nesting`")
                .with_fix("give `hardened` to the inner jails instead"));
        }
        Ok(switches)
    }

    /// Whether a gateway can decide which hosts the jail reaches.
    pub(super) fn can_have_gateway(&self) -> bool {
        self.network_mode == NetworkMode::Private && self.unix_sockets != UnixSockets::Listen
    }

    fn check_asking(&mut self, request: &Request) -> Result<()> {
        if request.ask.contains(&AskFor::Hosts) && !self.can_have_gateway() {
            return Err(Error::new(
                "--ask: a jail on the host's network, or with `listen` sockets, has no hosts to ask for",
            )
            .with_fix("drop `hosts`"));
        }
        self.ask.hosts &= self.can_have_gateway();
        if !self.ask.paths {
            return Ok(());
        }
        let fix = if self.nesting {
            "a jail with `nesting` has none: ask in its inner jails"
        } else if !self.live {
            "drop `files.live = false`"
        } else if !can_listen() {
            "none can run here, as `jail doctor` explains: grant the paths with --read and --write"
        } else {
            return Ok(());
        };
        Err(Error::new("only a jail with a guard can ask for paths").with_fix(fix))
    }
}

/// An add-on's `private` replaces no mode that the user wrote, never narrows, and holds only where it can be enforced.
fn unix_sockets(sources: &Sources, nesting: bool) -> UnixSockets {
    let (mut mode, mut is_written) = (UnixSockets::None, false);
    for (document, profile) in &sources.profiles {
        let Some(asked) = profile.network.unix_sockets else { continue };
        let is_built_in = document.built_in.is_some();
        let is_add_on = is_built_in && asked == UnixSockets::Private;
        if is_add_on && (is_written || mode == UnixSockets::Visible || nesting || !can_listen()) {
            continue;
        }
        // It would refuse the hosts of an add-on that came before.
        if is_built_in && asked == UnixSockets::Listen && mode == UnixSockets::Private && !is_written {
            continue;
        }
        (mode, is_written) = (asked, !is_built_in);
    }
    mode
}
