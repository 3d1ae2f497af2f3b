//! `jail ps`

use jail::{Listing, Result};

use super::{print, table};

#[derive(clap::Args)]
pub struct Arguments {
    /// Print a JSON list
    #[arg(long)]
    json: bool,
}

pub fn main(arguments: &Arguments) -> Result<u8> {
    let listings: Vec<Listing> = jail::running()?.into_iter().map(|jail| jail.listing).collect();
    if arguments.json {
        return print(serde_json::json!(listings)).map(|()| 0);
    }
    let mut rows = vec![["NAME", "PID", "UID", "STARTED", "WORKSPACE", "COMMAND"].map(String::from)];
    rows.extend(listings.into_iter().map(|Listing { name, pid, uid, responding, started, workspace, command }| {
        let command = if responding { command.join(" ") } else { "(stopped)".to_owned() };
        [name, pid.to_string(), uid.to_string(), started, workspace, command]
    }));
    print(table(&rows)).map(|()| 0)
}
