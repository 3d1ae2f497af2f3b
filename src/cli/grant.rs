//! `jail grant`

use jail::{GrantOptions, Result};

#[derive(clap::Args)]
pub struct Arguments {
    /// A name from `jail ps`
    name: String,
    #[command(flatten)]
    options: GrantOptions,
}

pub fn main(Arguments { name, options }: &Arguments) -> Result<u8> {
    jail::grant(name, options).map(|()| 0)
}
