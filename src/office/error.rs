//! Why a conversion failed: a stable code for programs, a cause and a fix for people.

use std::fmt::{self, Display};

use crate::Error;

pub(super) type Result<T, E = ConvertError> = std::result::Result<T, E>;

/// What kind of failure it was. The [names](Self::name) never change.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Code {
    /// The arguments make no sense together.
    Invalid,
    /// The input, or the output's directory, does not exist.
    Missing,
    /// A path lies outside the workspace, or the policy or the file's mode refuses it.
    Denied,
    Empty,
    /// The input is cut short, damaged, or not what its name says.
    Corrupt,
    PasswordProtected,
    /// There is no such format, no way from the one to the other, or a formula that cannot be kept.
    Unsupported,
    /// Text is not in the encoding that it was read in.
    Encoding,
    /// A file is in the output's way.
    Exists,
    TooLarge,
    TimedOut,
    OutOfMemory,
    Cancelled,
    /// A program is not installed, or no jail starts.
    Unavailable,
    /// The converter or the filesystem failed.
    Failed,
}

impl Code {
    pub fn name(self) -> &'static str {
        match self {
            Self::Invalid => "invalid",
            Self::Missing => "missing",
            Self::Denied => "denied",
            Self::Empty => "empty",
            Self::Corrupt => "corrupt",
            Self::PasswordProtected => "passwordProtected",
            Self::Unsupported => "unsupported",
            Self::Encoding => "encoding",
            Self::Exists => "exists",
            Self::TooLarge => "tooLarge",
            Self::TimedOut => "timedOut",
            Self::OutOfMemory => "outOfMemory",
            Self::Cancelled => "cancelled",
            Self::Unavailable => "unavailable",
            Self::Failed => "failed",
        }
    }

    pub(super) fn because(self, cause: impl Display) -> ConvertError {
        self.of(Error::new(cause))
    }

    pub(super) fn of(self, error: Error) -> ConvertError {
        ConvertError { code: self, error }
    }
}

/// A conversion that left nothing behind. It serializes as `code`, `message` and `fix`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ConvertError {
    code: Code,
    error: Error,
}

impl ConvertError {
    pub fn code(&self) -> Code {
        self.code
    }

    pub fn cause(&self) -> &str {
        self.error.cause()
    }

    pub fn fix(&self) -> Option<&str> {
        self.error.fix()
    }

    pub(super) fn with_fix(self, fix: impl Display) -> Self {
        self.code.of(self.error.with_fix(fix))
    }

    pub(super) fn at(self, place: impl Display) -> Self {
        self.code.of(self.error.at(place))
    }
}

impl Display for ConvertError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let coded = Error::new(format_args!("{} [{}]", self.cause(), self.code.name()));
        match self.fix() {
            Some(fix) => coded.with_fix(fix).fmt(f),
            None => coded.fmt(f),
        }
    }
}

impl std::error::Error for ConvertError {}

impl serde::Serialize for ConvertError {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serde_json::json!({ "code": self.code.name(), "message": self.cause(), "fix": self.fix() })
            .serialize(serializer)
    }
}

pub(super) fn corrupt(why: impl Display) -> ConvertError {
    Code::Corrupt.because(format_args!("the file is corrupt: {why}")).with_fix("get a whole copy, or save it again")
}

pub(super) fn password_protected() -> ConvertError {
    Code::PasswordProtected.because("the document is password-protected").with_fix("save a copy without a password")
}

pub(super) fn too_large(cause: impl Display) -> ConvertError {
    Code::TooLarge.because(cause).with_fix("split it")
}
