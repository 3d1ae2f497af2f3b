//! `jail learn`

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, PoisonError};

use jail::{Command, Context, Event, Policy, ProfileSuggestion, Request, Result, Watching};

use super::console::{print, say};

#[derive(clap::Args)]
pub struct Arguments {
    /// The program and its arguments. Its output goes to stderr, and the profile to stdout
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    policy: Request,
}

pub fn main(Arguments { command, policy: request }: Arguments) -> Result<u8> {
    let policy = Policy::load(&request)?;
    let suggestion = Arc::new(Mutex::new(ProfileSuggestion::default()));
    // Flags that no profile can hold are refused before the command runs.
    ProfileSuggestion::default().profile(&policy, &request)?;
    let shared = suggestion.clone();
    let note = move |event: &Event| match event {
        Event::Refused(refusal) => shared.lock().unwrap_or_else(PoisonError::into_inner).note(refusal),
        Event::Notice(_) => say(event),
    };
    let mut words = command.into_iter();
    let command = Command::new(&policy, words.next().unwrap_or_default())
        .args(words)
        .in_front()
        .watching(Watching::Everything)
        .on_event(note);
    match command.stdout(std::io::stderr().as_fd().try_clone_to_owned().cannot("pass on standard error")?).run() {
        // The program itself may be what is hidden.
        Err(error) if error.kind() == jail::ErrorKind::NotFound => say(error),
        Err(error) => return Err(error),
        Ok(report) if report.exit_status() != 0 => say(format_args!(
            "the command ended with status {}; with this profile it may ask for more",
            report.exit_status()
        )),
        Ok(_) => {}
    }
    print(suggestion.lock().unwrap_or_else(PoisonError::into_inner).profile(&policy, &request)?).map(|()| 0)
}
