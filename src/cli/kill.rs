//! `jail kill`

use jail::{Error, Result};

#[derive(clap::Args)]
pub struct Arguments {
    /// A name from `jail ps`
    name: String,
}

pub fn main(Arguments { name }: &Arguments) -> Result<u8> {
    let mut named: Vec<_> = jail::running()?.into_iter().filter(|jail| jail.listing.name == *name).collect();
    // Root sees every user's jails, and two users may have chosen one name.
    let is_shared = named.len() > 1;
    named.retain(|jail| !is_shared || jail.listing.uid == 0);
    match named.pop() {
        Some(jail) => jail.kill().map(|()| 0),
        None if is_shared => Err(Error::new(format_args!("several users have a jail named `{name}`"))
            .with_fix("run this as the one that you mean")),
        None => {
            Err(Error::new(format_args!("no jail named `{name}` is running"))
                .with_fix("`jail ps` lists those that are"))
        }
    }
}
