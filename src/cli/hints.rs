//! Tells the user what a jail has refused, if the command has failed.

use std::ffi::OsString;
use std::io::IsTerminal;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use jail::{Event, Policy, Refusal, Report, Subject};

use super::console::say;

const MAX_LINES: usize = 3;
/// In an interactive shell.
const MAX_AT_ONCE: usize = 20;
const SHELLS: [&str; 7] = ["sh", "bash", "dash", "ksh", "zsh", "fish", "nu"];

#[derive(Clone, Default)]
pub struct Hints {
    state: Arc<Mutex<HintState>>,
    /// The commands that fail are the shell's, so its own end would be too late.
    is_interactive: bool,
}

#[derive(Default)]
struct HintState {
    /// One for each fix.
    refusals: Vec<Refusal>,
    notices: usize,
}

impl Hints {
    pub fn for_command(words: &[OsString]) -> Self {
        let is_shell = words.split_first().is_some_and(|(program, arguments)| {
            SHELLS.iter().any(|shell| Path::new(program).ends_with(shell))
                && arguments.iter().all(|word| word.as_encoded_bytes().starts_with(b"-"))
        });
        Self { is_interactive: is_shell && std::io::stdin().is_terminal(), ..Self::default() }
    }

    fn state(&self) -> MutexGuard<'_, HintState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Prints each notice at once, and keeps the refusals.
    pub fn listener(&self) -> impl Fn(&Event) + Send + Sync + use<> {
        let hints = self.clone();
        move |event| {
            let mut state = hints.state();
            match event {
                Event::Notice(_) => {
                    state.notices += 1;
                    say(event);
                }
                Event::Refused(refusal)
                    if refusal.is_minor || state.refusals.iter().any(|known| is_like(known, refusal)) => {}
                Event::Refused(refusal) => {
                    state.refusals.push(refusal.clone());
                    if hints.is_interactive && state.refusals.len() <= MAX_AT_ONCE {
                        say(event);
                    }
                }
            }
        }
    }

    /// As `finish`, after the line about the time or memory limit.
    pub fn finish_with_limits(&self, report: &Report, policy: &Policy) {
        if let Some(notice) = report.limit_notice(policy.limits()) {
            self.listener()(&Event::Notice(notice));
        }
        self.finish(report);
    }

    pub fn finish(&self, report: &Report) {
        if report.exit_status() == 0 || self.is_interactive {
            return;
        }
        let state = self.state();
        let chosen = choose(&state.refusals, MAX_LINES.saturating_sub(state.notices).max(1));
        let left = state.refusals.len() - chosen.len();
        for (index, refusal) in chosen.iter().enumerate() {
            let line = Event::Refused((*refusal).clone());
            if left > 0 && index + 1 == chosen.len() {
                say(format_args!("{line} (and {left} more, which --audit records)"));
            } else {
                say(line);
            }
        }
    }
}

fn is_like(one: &Refusal, other: &Refusal) -> bool {
    match (&one.fix, &other.fix) {
        (Some(fix), Some(other_fix)) => fix == other_fix,
        (None, None) => one.rule == other.rule,
        _ => false,
    }
}

/// One of each kind first, and those with a fix before those with none.
fn choose(refusals: &[Refusal], most: usize) -> Vec<&Refusal> {
    let kind = |refusal: &Refusal| match refusal.subject {
        Subject::Host { .. } => 0,
        Subject::Path { .. } => 1,
        _ => 2,
    };
    let mut sorted: Vec<&Refusal> = refusals.iter().collect();
    sorted.sort_by_key(|refusal| refusal.fix.is_none());
    let mut counts = [0; 3];
    let mut ranked = Vec::new();
    for refusal in sorted {
        counts[kind(refusal)] += 1;
        ranked.push(((counts[kind(refusal)], kind(refusal)), refusal));
    }
    ranked.sort_by_key(|(rank, _)| *rank);
    ranked.into_iter().take(most).map(|(_, refusal)| refusal).collect()
}
