//! `jail requests`

use std::ops::ControlFlow;

use jail::{AccessRequest, FollowerRole, Result};
use rustix::event::{PollFd, PollFlags, Timespec};

use super::console::{print, table};

#[derive(clap::Args)]
pub struct Arguments {
    /// Print a JSON list, or with --follow one object a line
    #[arg(long)]
    json: bool,
    /// Go on printing new ones. With --json, those that wait are refused when this ends
    #[arg(long)]
    follow: bool,
}

pub fn main(arguments: &Arguments) -> Result<u8> {
    if arguments.follow {
        return follow(arguments.json).map(|()| 0);
    }
    let requests = jail::requests()?;
    if arguments.json {
        return print(serde_json::json!(requests)).map(|()| 0);
    }
    let mut rows = vec![["ID", "JAIL", "PROGRAM", "LEFT", "WAITS TO"].map(String::from)];
    rows.extend(requests.iter().map(row));
    print(table(&rows)).map(|()| 0)
}

fn row(AccessRequest { id, jail, grant, program, seconds_left }: &AccessRequest) -> [String; 5] {
    [id.clone(), jail.clone(), program.clone().unwrap_or("?".into()), format!("{seconds_left}s"), grant.to_string()]
}

fn follow(json: bool) -> Result<()> {
    let mut printed = Ok(());
    jail::follow_requests(if json { FollowerRole::Answers } else { FollowerRole::Watches }, |request| {
        printed = match request {
            Some(request) if json => print(serde_json::json!(request)),
            Some(request) => print(table(&[row(request)])),
            None => Ok(()),
        };
        if printed.is_err() || has_reader_gone() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    })?;
    printed
}

/// The approving program is the one that reads our output.
fn has_reader_gone() -> bool {
    let stdout = std::io::stdout();
    rustix::event::poll(&mut [PollFd::new(&stdout, PollFlags::empty())], Some(&Timespec::default())) == Ok(1)
}
