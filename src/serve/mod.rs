//! Serves workspaces over HTTP, with fine-grained capabilities.
//!
//! A [`Config`] is loaded into a [`Server`], whose policy is fixed from then on. Every process that
//! a call starts runs in a jail, and so does every file operation: there a [`Worker`] does it.
//!
//! ```no_run
//! use jail::serve::{Config, Server, Worker};
//!
//! let config = Config::read("serve.toml".as_ref())?;
//! let worker = Worker { program: "/usr/bin/jail".into(), arguments: vec!["serve".into(), "--worker".into()] };
//! Server::new(&config, worker)?.run(config.listen(), |address| eprintln!("listening on {address}"))?;
//! # Ok::<(), jail::Error>(())
//! ```
#![forbid(unsafe_code)]

mod api;
mod audit;
mod call;
mod command;
mod config;
mod confinement;
mod endpoint;
mod failure;
mod http;
mod launch;
mod lint;
mod path_filter;
mod process;
mod ring;
mod server;
mod tenant;
mod throttle;
mod worker;

pub use config::Config;
pub use endpoint::Endpoint;
pub use failure::Code;
pub use http::{openapi, probe};
pub use server::Server;
pub use tenant::{Question, Verdict};
pub use worker::{Worker, work};
