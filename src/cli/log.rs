//! The debug log, which `JAIL_LOG` turns on.

use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::console::say;

pub fn init() {
    let Ok(filter) = std::env::var("JAIL_LOG") else { return };
    match filter.parse::<Targets>() {
        Ok(targets) => tracing_subscriber::fmt()
            .with_max_level(tracing::Level::TRACE)
            .with_writer(std::io::stderr)
            .finish()
            .with(targets)
            .init(),
        Err(error) => say(format_args!("JAIL_LOG: {error}\n  write a level, as in JAIL_LOG=debug")),
    }
}
