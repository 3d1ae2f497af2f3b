//! From a socket to a [`Call`](super::call::Call), and back.

mod credentials;
mod framing;
mod listen;
mod openapi;
mod probe;
pub(super) mod route;
mod router;

pub use openapi::openapi;
pub use probe::probe;
