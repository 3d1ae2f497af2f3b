//! The file worker: one process in one jail, for one operation.
//!
//! The jail bounds what it can reach. Within that it opens one name at a time and follows no link
//! on the way, so the path that its gates judged is the path that it acts on.

mod change;
mod client;
mod job;
mod node;
mod query;
mod transfer;
mod watch;
mod wire;

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;

pub(super) use client::Session;
pub(super) use job::Operation;
pub(super) use query::{Entry, Listing, Matches};
pub(super) use watch::Event;

use super::failure::Answer;
use crate::error::{Context, Result};
use job::Job;
use wire::{Input, Kind, Output};

/// A command that calls [`work`]. The server shows `program` to the jails that run it.
#[derive(Debug, Clone)]
pub struct Worker {
    pub program: PathBuf,
    pub arguments: Vec<OsString>,
}

/// Carries out one job for a server, which is on standard input and output.
pub fn work() -> Result<()> {
    let (mut input, mut output) = wire::standard_streams().cannot("reach the server")?;
    let job: Job = input.job().cannot("read the job")?;
    let done = run(&job, &mut input, &mut output);
    let last = output.flush().and_then(|()| match done {
        Ok(()) => output.send(Kind::End, &[]),
        Err(failure) => output.send(Kind::Failure, &serde_json::to_vec(&failure)?),
    });
    last.cannot("answer the server")
}

fn run(job: &Job, input: &mut Input, output: &mut Output) -> Answer<()> {
    match &job.operation {
        Operation::Upload { paths, overwrite } => transfer::upload(job, paths, *overwrite, input, output),
        Operation::Download => transfer::download(job, output),
        Operation::Archive => transfer::archive(job, output),
        Operation::List { after, limit } => output.reply(&query::list(job, after.as_deref(), *limit)?),
        Operation::Stat => output.reply(&query::stat(job)?),
        Operation::Search { glob, text, limit } => {
            output.reply(&query::search(job, glob.as_deref(), text.as_deref(), *limit)?)
        }
        Operation::Move { to, gates, overwrite } => output.reply(&change::rename(job, to, gates, *overwrite)?),
        Operation::Delete { recursive } => output.reply(&change::delete(job, *recursive)?),
        Operation::Watch => watch::watch(job, output),
        Operation::Ping => output.reply(&()),
    }
}
