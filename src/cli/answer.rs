//! `jail approve` and `jail reject`

use jail::{Answer, Result};

use super::console::say;

#[derive(clap::Args)]
pub struct ApproveArguments {
    /// An id from `jail requests`
    id: String,
    /// Also add it to the workspace's saved profile
    #[arg(long)]
    always: bool,
}

#[derive(clap::Args)]
pub struct RejectArguments {
    /// An id from `jail requests`
    id: String,
}

pub fn approve(ApproveArguments { id, always }: &ApproveArguments) -> Result<u8> {
    let request = jail::answer(id, if *always { Answer::ApproveAlways } else { Answer::Approve })?;
    say(format_args!("`{}` may now {}", request.jail, request.grant));
    Ok(0)
}

pub fn reject(RejectArguments { id }: &RejectArguments) -> Result<u8> {
    jail::answer(id, Answer::Reject).map(|_| 0)
}
