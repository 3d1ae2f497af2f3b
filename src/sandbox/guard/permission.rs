//! Asks the rules about a resolved path, and fails as the mounts would have, had they been there.

use std::fmt::Display;
use std::path::Path;

use rustix::io::{Errno, Result};

use super::calling_thread::CallingThread;
use super::git::draft;
use super::state::GuardState;
use crate::error::quoted;
use crate::rules::git::{Control, RUN_BY_GIT};
use crate::rules::{Layer, Protection, Restriction};

/// A protected path that some changes are allowed on.
pub(super) enum CheckedPath {
    Tracked(Protection),
    Control(Control),
}

impl CallingThread {
    pub fn may_read(&self, path: &Path) -> Result<()> {
        if self.guard.rules().denies(path) { Err(Errno::ACCESS) } else { Ok(()) }
    }

    /// Whether any change to `path` is allowed. It reports nothing.
    pub fn is_unrestricted(&self, path: &Path) -> bool {
        self.guard.restriction(path).is_none() && self.guard.note_change(path).is_ok()
    }

    /// Fails if no change to `path` is allowed. Returns None if all are.
    pub fn may_change(&self, path: &Path) -> Result<Option<CheckedPath>> {
        let checked = match self.guard.restriction(path) {
            None => None,
            Some(Restriction::Denied) => return Err(Errno::ACCESS),
            Some(Restriction::Protected(protection)) => return Err(self.guard.refuse_protected(path, &protection)),
            Some(Restriction::Tracked(protection)) => Some(CheckedPath::Tracked(protection)),
            Some(Restriction::Control(control)) => Some(CheckedPath::Control(control)),
        };
        if checked.is_some() {
            self.require_exclusive()?;
        }
        self.guard.note_change(path)?;
        Ok(checked)
    }

    /// Fails unless all changes to `path` are allowed.
    pub fn may_change_freely(&self, path: &Path) -> Result<()> {
        let Some(checked) = self.may_change(path)? else { return Ok(()) };
        Err(self.guard.refuse_checked(path, &checked))
    }
}

impl GuardState {
    pub fn restriction(&self, path: &Path) -> Option<Restriction> {
        if draft::is_temporary(path) {
            return Some(Restriction::Denied);
        }
        self.rules().restriction(path, &self.programs)
    }

    fn note_change(&self, path: &Path) -> Result<()> {
        let rules = self.rules();
        self.discarded.note(&self.spec, &rules, path);
        self.records.before_change(&self.reporter, &rules, path)
    }

    fn report_change(&self, path: &Path, why: impl Display, root: Option<&Path>) {
        let shown = |path| self.spec.for_user(path).display();
        let fix = root.map(|root| format!("; `--write {}` allows it", quoted(shown(root)))).unwrap_or_default();
        self.reporter.refused_change(format!("refused to change {}: {why}{fix}", shown(path)));
    }

    /// Tells the user why `path` stays as it is, and that a `write` rule on `root` would allow the change.
    pub fn refuse(&self, path: &Path, why: impl Display, root: &Path) -> Errno {
        self.report_change(path, why, Some(root));
        Errno::ROFS
    }

    pub fn refuse_control(&self, path: &Path, control: &Control) -> Errno {
        self.refuse(path, RUN_BY_GIT.source(), &control.root)
    }

    pub fn refuse_protected(&self, path: &Path, Protection { root, origin }: &Protection) -> Errno {
        match origin.layer {
            // The user wrote that rule, and needs no reminder.
            Layer::Profile => {}
            Layer::Baseline => self.report_change(path, origin.source(), Some(root)),
            Layer::Mandatory => self.report_change(path, origin.source(), None),
        }
        Errno::ROFS
    }

    pub fn refuse_checked(&self, path: &Path, checked: &CheckedPath) -> Errno {
        match checked {
            CheckedPath::Tracked(protection) => self.refuse_protected(path, protection),
            CheckedPath::Control(control) => self.refuse_control(path, control),
        }
    }
}
