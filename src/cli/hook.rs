//! `jail hook`

use jail::engine::hook::{self, Hook};
use jail::{Policy, Request, Result};

use super::console::{print, say};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    policy: Request,
}

pub fn main(Arguments { policy }: Arguments) -> Result<u8> {
    // Claude runs the tool after any other status.
    std::panic::set_hook(Box::new(|panic| {
        say(panic);
        std::process::exit(2)
    }));
    // The hook runs wherever the last command changed to.
    let project = std::env::var_os("CLAUDE_PROJECT_DIR").filter(|dir| !dir.is_empty());
    if let Some(dir) = project {
        jail::Context::cannot(std::env::set_current_dir(dir), "enter CLAUDE_PROJECT_DIR")?;
    }
    print(hook::with_timeout(move || Hook::new(Policy::load(&policy)?).answer(std::io::stdin()))?).map(|()| 0)
}
