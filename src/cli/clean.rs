//! `jail clean`

use std::path::PathBuf;

use jail::Result;

use super::console::say;

#[derive(clap::Args)]
pub struct Arguments {
    /// The workspace whose caches to remove
    #[arg(long, value_name = "DIR", default_value = ".")]
    workspace: PathBuf,
    /// Remove those of all workspaces
    #[arg(long, conflicts_with = "workspace")]
    all: bool,
}

pub fn main(arguments: &Arguments) -> Result<u8> {
    let problems = jail::clean(if arguments.all { None } else { Some(&arguments.workspace) })?;
    problems.iter().for_each(say);
    Ok(u8::from(!problems.is_empty()))
}
