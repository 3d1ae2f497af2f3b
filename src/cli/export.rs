//! `jail export`

use jail::export::{ExportFormat, export};
use jail::{Policy, Request, Result, printable};

use super::console::{print, say};

#[derive(clap::Args)]
pub struct Arguments {
    format: ExportFormat,
    #[command(flatten)]
    policy: Request,
}

pub fn main(arguments: &Arguments) -> Result<u8> {
    let exported = export(&Policy::load(&arguments.policy)?, arguments.format)?;
    exported.notes.iter().for_each(|note| say(printable(note)));
    print(exported.text).map(|()| 0)
}
