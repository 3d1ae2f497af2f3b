//! The file worker: one process in one jail, for one operation.
//!
//! The jail bounds what it can reach. Within that it opens one name at a time and follows no link
//! on the way, so the path that its gates judged is the path that it acts on.

mod change;
mod client;
mod node;
mod query;
mod transfer;
mod watch;
mod wire;

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub(super) use client::Session;
pub(super) use query::{Entry, Listing, Matches};
pub(super) use watch::Event;

use super::failure::Answer;
use super::gate::{self, Gates};
use crate::error::{Context, Result};
use wire::{Input, Kind, Output};

/// A command that calls [`work`]. The server shows `program` to the jails that run it.
#[derive(Debug, Clone)]
pub struct Worker {
    pub program: PathBuf,
    pub arguments: Vec<OsString>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Operation {
    Upload {
        paths: Vec<PathBuf>,
        overwrite: bool,
    },
    Download,
    List {
        after: Option<String>,
        limit: usize,
    },
    Stat,
    Search {
        glob: Option<String>,
        text: Option<String>,
        limit: usize,
    },
    Move {
        to: PathBuf,
        gates: Gates,
        overwrite: bool,
    },
    Delete {
        recursive: bool,
    },
    Archive,
    Watch,
    /// Does nothing, to show that a worker starts.
    Ping,
}

/// What the server sends first.
#[derive(Serialize, Deserialize)]
struct Job {
    workspace: PathBuf,
    path: PathBuf,
    gates: Gates,
    follow_links: bool,
    max_output: Option<u64>,
    operation: Operation,
}

impl Job {
    fn show(&self, path: &Path) -> String {
        gate::relative(&self.workspace, path)
    }

    fn run(&self, input: &mut Input, output: &mut Output) -> Answer<()> {
        match &self.operation {
            Operation::Upload { paths, overwrite } => transfer::upload(self, paths, *overwrite, input, output),
            Operation::Download => transfer::download(self, output),
            Operation::Archive => transfer::archive(self, output),
            Operation::List { after, limit } => output.reply(&query::list(self, after.as_deref(), *limit)?),
            Operation::Stat => output.reply(&query::stat(self)?),
            Operation::Search { glob, text, limit } => {
                output.reply(&query::search(self, glob.as_deref(), text.as_deref(), *limit)?)
            }
            Operation::Move { to, gates, overwrite } => output.reply(&change::rename(self, to, gates, *overwrite)?),
            Operation::Delete { recursive } => output.reply(&change::delete(self, *recursive)?),
            Operation::Watch => watch::watch(self, output),
            Operation::Ping => output.reply(&()),
        }
    }
}

/// Carries out one job for a server, which is on standard input and output.
pub fn work() -> Result<()> {
    let (mut input, mut output) = wire::standard_streams().cannot("reach the server")?;
    let job: Job = input.job().cannot("read the job")?;
    let done = job.run(&mut input, &mut output);
    let last = output.flush().and_then(|()| match done {
        Ok(()) => output.send(Kind::End, &[]),
        Err(failure) => output.send(Kind::Failure, &serde_json::to_vec(&failure)?),
    });
    last.cannot("answer the server")
}
