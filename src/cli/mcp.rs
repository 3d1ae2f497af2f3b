//! `jail mcp`

use std::os::fd::AsFd;

use jail::{Context, Policy, Request, Result, office};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    policy: Request,
}

pub fn main(arguments: &Arguments) -> Result<u8> {
    let policy = Policy::load(&arguments.policy)?;
    // A policy that would fail every call fails the start instead.
    policy.rules()?;
    let input = std::io::stdin().as_fd().try_clone_to_owned().cannot("use standard input")?;
    let output = std::io::stdout().as_fd().try_clone_to_owned().cannot("use standard output")?;
    office::serve_mcp(policy.into(), input, output).map(|()| 0)
}
