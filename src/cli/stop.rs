//! `jail stop` and `jail kill`

use jail::Result;

#[derive(clap::Args)]
pub struct Arguments {
    /// A name from `jail ps`
    name: String,
}

pub fn stop(Arguments { name }: &Arguments) -> Result<u8> {
    jail::stop(name).map(|()| 0)
}

pub fn kill(Arguments { name }: &Arguments) -> Result<u8> {
    jail::kill(name).map(|()| 0)
}
