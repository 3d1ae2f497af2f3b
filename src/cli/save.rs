//! `jail save`

use jail::{Request, Result};

use super::console::say;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    policy: Request,
}

pub fn main(arguments: &Arguments) -> Result<u8> {
    match arguments.policy.save()? {
        Some(file) => say(format_args!("this workspace's flags are in {}", file.display())),
        None => say("this workspace has no saved flags"),
    }
    Ok(0)
}
