//! The supervisor's part in secrets and in rules on requests: it reads the values, makes the jail's
//! certificate authority, has the jail trust that, and starts the interceptor.

mod interception;
mod keystore;
mod link;
mod source;
mod trust;

pub(crate) use interception::{IndexLogin, Interception, intercepted};
pub(super) use link::InterceptorLink;
pub(crate) use trust::{add_trust, certificate_files};
