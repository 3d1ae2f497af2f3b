//! The interceptor: a confined process that holds a jail's secrets, and ends TLS for the hosts that have
//! a secret or a rule.
//!
//! It gets each such `connection` from the relay, and its `upstream` ones from the supervisor. Every
//! request is parsed, checked by `admission`, given its `credentials` and written anew. Every response
//! passes `redact`.

mod admission;
mod authority;
mod body;
mod connection;
mod credentials;
mod exchange;
mod process;
mod protocol;
mod redact;
mod state;
mod supervisor;
mod upstream;
mod websocket;

pub(super) use authority::{Authority, certificates_in};
pub(crate) use credentials::CARGO_PLACEHOLDER;
pub(super) use process::start;
pub(crate) use protocol::SecretText;
pub(super) use protocol::{
    Answer, CredentialSpec, FromInterceptor, InterceptorSetup, MAX_SECRET_LEN, Renewal, Route, ToInterceptor, Vault,
};
pub(super) use redact::MIN_SECRET_LEN;
