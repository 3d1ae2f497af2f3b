//! The file worker: one process in one jail, for one operation.
//!
//! The jail bounds what it can reach. Within that it opens one name at a time and follows no link
//! on the way, so the path that its filters allowed is the path that it acts on.

mod change;
mod client;
mod node;
mod query;
mod task;
mod transfer;
mod watch;
mod wire;

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;

pub(super) use client::WorkerClient;
pub(super) use query::{DirectoryPage, FileInfo, Matches};
pub(super) use task::FileOperation;
pub(super) use watch::WatchEvent;

use super::failure::ApiResult;
use crate::error::{Context, Result};
use task::FileTask;
use wire::{FrameKind, FrameStream};

/// A command that calls [`work`]. The server shows `program` to the jails that run it.
#[derive(Debug, Clone)]
pub struct Worker {
    pub program: PathBuf,
    pub arguments: Vec<OsString>,
}

/// Carries out one task for a server, which is on standard input and output.
pub fn work() -> Result<()> {
    let mut server = FrameStream::stdio().cannot("reach the server")?;
    let task: FileTask = server.task().cannot("read the task")?;
    let done = run(&task, &mut server);
    let last = server.flush().and_then(|()| match done {
        Ok(()) => server.send(FrameKind::End, &[]),
        Err(failure) => server.send(FrameKind::Failure, &serde_json::to_vec(&failure)?),
    });
    last.cannot("answer the server")
}

fn run(task: &FileTask, server: &mut FrameStream) -> ApiResult<()> {
    match &task.operation {
        FileOperation::Upload { paths, overwrite } => transfer::upload(task, paths, *overwrite, server),
        FileOperation::Download => transfer::download(task, server),
        FileOperation::Archive => transfer::archive(task, server),
        FileOperation::List { after, limit } => server.reply(&query::list(task, after.as_deref(), *limit)?),
        FileOperation::Stat => server.reply(&query::stat(task)?),
        FileOperation::Search { glob, text, limit } => {
            server.reply(&query::search(task, glob.as_deref(), text.as_deref(), *limit)?)
        }
        FileOperation::Move { to, filters, overwrite } => server.reply(&change::rename(task, to, filters, *overwrite)?),
        FileOperation::Delete { recursive } => server.reply(&change::delete(task, *recursive)?),
        FileOperation::Watch => watch::watch(task, server),
        FileOperation::Ping => server.reply(&()),
    }
}
