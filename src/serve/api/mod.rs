//! The endpoints: where each one is, and what it does.

mod convert;
mod discovery;
mod files;
mod processes;
mod streams;
mod terminal;

use axum::http::Method;

use super::endpoint::Endpoint::*;
use super::http::route::Route;

#[rustfmt::skip]
pub(super) fn routes() -> Vec<Route> {
    let (get, post) = (|path| (Method::GET, path), |path| (Method::POST, path));
    vec![
        Route::new(Upload, (Method::PUT, "/v1/files/upload"), files::upload, "Store the body as a file, whole or not at all"),
        Route::new(Download, get("/v1/files/download"), streams::download, "Fetch a file"),
        Route::new(List, get("/v1/files/list"), files::list, "List a directory, by name"),
        Route::new(Stat, get("/v1/files/stat"), files::stat, "Describe one path"),
        Route::new(Search, get("/v1/files/search"), files::search, "Find files by name, or lines by text"),
        Route::new(Move, post("/v1/files/move"), files::rename, "Move a file or a directory"),
        Route::new(Delete, (Method::DELETE, "/v1/files/delete"), files::delete, "Delete a file or a directory"),
        Route::new(Archive, get("/v1/files/archive"), streams::archive, "Fetch a tree as a tar archive"),
        Route::new(Watch, get("/v1/files/watch"), streams::watch, "Follow the changes in a tree"),
        Route::new(Run, post("/v1/processes/run"), processes::run, "Run a command to its end"),
        Route::new(Start, post("/v1/processes/start"), processes::start, "Start a command"),
        Route::new(Output, get("/v1/processes/output"), processes::output, "Read a started command's output and end"),
        Route::new(Stdin, post("/v1/processes/stdin"), processes::stdin, "Write to a started command"),
        Route::new(Kill, post("/v1/processes/kill"), processes::kill, "Kill or signal a started command"),
        Route::new(Terminal, get("/v1/terminal"), terminal::open, "Run a command on a terminal, over a WebSocket"),
        Route::new(Convert, post("/v1/documents/convert"), convert::convert, "Convert an office document"),
        Route::new(Capabilities, get("/v1/capabilities"), discovery::capabilities, "Say what this token may do"),
        Route::new(Check, post("/v1/capabilities/check"), discovery::check, "Say whether a call is allowed, touching no file"),
        Route::new(Openapi, get("/v1/openapi.json"), discovery::openapi, "Fetch this document"),
        Route::public(Health, get("/v1/health"), discovery::health, "Say whether the server takes calls"),
    ]
}
