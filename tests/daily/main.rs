//! What a day's work needs: hints, caches, denies that tools can live with, and the user's own settings.

#[path = "../support/mod.rs"]
mod support;

mod caches;
mod denies;
mod hints;
mod settings;
mod tracked;
