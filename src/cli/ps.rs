//! `jail ps`

use jail::{Listing, Result};

use super::console::{print, table};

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
    let mut rows = vec![["NAME", "PID", "UID", "AGE", "MEMORY", "WORKSPACE", "COMMAND"].map(String::from)];
    for listing in listings {
        let mut commands = listing.commands.iter().map(|words| words.join(" "));
        let (pid, uid) = (listing.pid.to_string(), listing.uid.to_string());
        let memory = format!("{:.1}MiB", listing.memory_bytes as f64 / f64::from(1 << 20));
        if listing.responding {
            let first = commands.next().unwrap_or("(idle)".into());
            rows.push([listing.name, pid, uid, age(listing.age_seconds), memory, listing.workspace, first]);
        } else {
            rows.push([&listing.name, &pid, &uid, "", "", "", "(stopped)"].map(String::from));
        }
        rows.extend(commands.map(|command| ["", "", "", "", "", "", &command].map(String::from)));
    }
    print(table(&rows)).map(|()| 0)
}

/// Its two largest units.
fn age(seconds: u64) -> String {
    humantime::format_duration(std::time::Duration::from_secs(seconds)).to_string().split(' ').take(2).collect()
}
