//! The one error type: a cause, and the fix where there is one.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

/// The result of anything that `jail` can refuse or fail at.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Whose problem an [`Error`] is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum ErrorKind {
    /// The policy or the call is wrong, or the host cannot carry it out.
    Setup,
    /// The command exists in the jail but cannot be executed.
    NotExecutable,
    /// The command does not exist in the jail.
    NotFound,
}

/// Why a jail did not start, or a question got no answer.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error {
    kind: ErrorKind,
    cause: String,
    fix: Option<String>,
}

impl Error {
    /// An error of kind [`ErrorKind::Setup`].
    pub fn new(cause: impl Display) -> Self {
        Self { kind: ErrorKind::Setup, cause: cause.to_string(), fix: None }
    }

    /// Adds what the user can do about it.
    #[must_use]
    pub fn with_fix(self, fix: impl Display) -> Self {
        Self { fix: Some(fix.to_string()), ..self }
    }

    /// Puts the place where it happened before the cause.
    #[must_use]
    pub fn at(self, place: impl Display) -> Self {
        Self { cause: format!("{place}: {}", self.cause), ..self }
    }

    pub(crate) fn with_kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }

    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub fn cause(&self) -> &str {
        &self.cause
    }

    pub fn fix(&self) -> Option<&str> {
        self.fix.as_deref()
    }

    /// The exit status of `jail run` for this error.
    pub fn exit_status(&self) -> u8 {
        match self.kind {
            ErrorKind::Setup => 125,
            ErrorKind::NotExecutable => 126,
            ErrorKind::NotFound => 127,
        }
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A cause may quote a file name that a jail chose.
        write!(f, "{}", printable(&self.cause))?;
        match &self.fix {
            Some(fix) => write!(f, "\n  {}", printable(fix)),
            None => Ok(()),
        }
    }
}

impl std::error::Error for Error {}

/// Turns a failed system call into an [`Error`] that says what it was for.
pub trait Context<T> {
    /// The cause reads "cannot `what`: reason".
    fn cannot(self, what: impl Display) -> Result<T>;
}

impl<T, E: Into<std::io::Error>> Context<T> for Result<T, E> {
    fn cannot(self, what: impl Display) -> Result<T> {
        self.map_err(|error| Error::new(format_args!("cannot {what}: {}", reason(&error.into()))))
    }
}

/// The system's words for an error, without its number.
pub(crate) fn reason(error: &std::io::Error) -> String {
    let text = error.to_string();
    text.split(" (os error").next().unwrap_or_default().to_owned()
}

/// Escapes the control characters of `text`, so that it is one line and cannot steer a terminal.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() { safe.extend(c.escape_default()) } else { safe.push(c) }
    }
    safe
}

/// Quotes `word` for a shell where it needs that, so that a suggested flag can be pasted.
pub(crate) fn quoted(word: impl Display) -> String {
    let word = word.to_string();
    let plain = |c: char| c.is_alphanumeric() || "/._-+:,=@~".contains(c);
    if !word.is_empty() && word.chars().all(plain) { word } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

/// An error for a `word` that is not among the `known` ones, with the nearest of them.
pub(crate) fn unknown<'a>(what: &str, word: &str, known: impl IntoIterator<Item = &'a str>) -> Error {
    let known: Vec<&str> = known.into_iter().collect();
    let word: String = word.chars().take(100).collect();
    let distance = |other: &str| strsim::damerau_levenshtein(&word.to_lowercase(), &other.to_lowercase());
    let error = Error::new(format_args!("unknown {what} `{word}`"));
    let Some(nearest) = known.iter().min_by_key(|other| distance(other)) else {
        return error;
    };
    let others: Vec<String> = known.iter().filter(|k| *k != nearest).take(12).map(|k| format!("`{k}`")).collect();
    match others.is_empty() {
        true => error.with_fix(format_args!("did you mean `{nearest}`?")),
        false => error.with_fix(format_args!("did you mean `{nearest}`? There are also {}", others.join(", "))),
    }
}
