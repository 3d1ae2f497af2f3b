//! Why a call failed: a stable code for programs, and a message for people.

use std::fmt::Display;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(super) type ApiResult<T> = Result<T, Failure>;

/// The stable reason for a failure.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    BadRequest,
    BadFraming,
    ConflictingCredentials,
    Unauthorized,
    EndpointDisabled,
    MissingScope,
    ReadOnly,
    PathDenied,
    LinkRefused,
    CommandDenied,
    NotFound,
    UnknownEndpoint,
    MethodNotAllowed,
    Timeout,
    AlreadyExists,
    WrongKind,
    NotEmpty,
    Conflict,
    RequestTooLarge,
    OutputTooLarge,
    CannotRun,
    ConversionFailed,
    TooManyCalls,
    RateLimited,
    Internal,
    Unavailable,
    NoSpace,
}

impl Code {
    /// The HTTP status that goes with it.
    pub fn status(self) -> u16 {
        match self {
            Self::BadRequest | Self::BadFraming | Self::ConflictingCredentials => 400,
            Self::Unauthorized => 401,
            Self::EndpointDisabled | Self::MissingScope | Self::ReadOnly => 403,
            Self::PathDenied | Self::LinkRefused | Self::CommandDenied => 403,
            Self::NotFound | Self::UnknownEndpoint => 404,
            Self::MethodNotAllowed => 405,
            Self::Timeout => 408,
            Self::AlreadyExists | Self::WrongKind | Self::NotEmpty | Self::Conflict => 409,
            Self::RequestTooLarge => 413,
            Self::OutputTooLarge | Self::CannotRun | Self::ConversionFailed => 422,
            Self::TooManyCalls | Self::RateLimited => 429,
            Self::Internal => 500,
            Self::Unavailable => 503,
            Self::NoSpace => 507,
        }
    }

    pub(super) fn because(self, message: impl Display) -> Failure {
        Failure { code: self, message: message.to_string(), retry_after: None }
    }
}

/// The body of every error response.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Failure {
    pub code: Code,
    pub message: String,
    /// Seconds after which the same call may succeed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry_after: Option<f64>,
}

impl Failure {
    /// It names no path, so it is the same whatever lies there and wherever a link led.
    pub fn denied() -> Self {
        Code::PathDenied.because("the policy or the file's mode denies this path; see `capabilities`")
    }

    pub fn stopping() -> Self {
        Code::Unavailable.because("the server is shutting down")
    }
}

/// A fault of the server or its host.
impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Code::Internal.because(error)
    }
}

impl From<crate::Error> for Failure {
    fn from(error: crate::Error) -> Self {
        match error.kind() {
            crate::ErrorKind::NotFound | crate::ErrorKind::NotExecutable => Code::CannotRun.because(error.cause()),
            _ => Code::Internal.because(error),
        }
    }
}
