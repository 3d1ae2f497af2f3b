//! From a socket to an [`ApiCall`](super::call::ApiCall), and back.

mod credentials;
mod framing;
mod listen;
mod openapi;
mod probe;
pub(super) mod route;
mod router;

pub use openapi::openapi;
pub use probe::probe;
