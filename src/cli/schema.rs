//! `jail schema`

use jail::Result;
use jail::policy::{profile_schema, site_schema};

use super::console::print;

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(default_value = "profile")]
    of: Kind,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Kind {
    Profile,
    Site,
}

pub fn main(arguments: &Arguments) -> Result<u8> {
    let schema = match arguments.of {
        Kind::Profile => profile_schema(),
        Kind::Site => site_schema(),
    };
    print(format_args!("{schema:#}")).map(|()| 0)
}
