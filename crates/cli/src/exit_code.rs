//! Exit codes, and the errors that give each.

use std::error::Error;
use std::fmt;
use std::io;

use stemloop_core::error::format_error_chain;
use stemloop_operations::{ErrorKind, classify_error};

/// The exit code of an unsuccessful command.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(u8)]
pub enum ExitCode {
    Failed = 1,
    InvalidInput = 2,
    GateFailed = 3,
    /// The coordinator or the store is unreachable, or denies access.
    Unavailable = 4,
    /// The run passed its gates, but did not get the alias that it requested.
    NotPromoted = 5,
    Interrupted = 130,
}

impl ExitCode {
    /// Wraps `cause`, which is a message or an error, in an error with this exit code.
    pub fn into_error(self, cause: impl Into<Box<dyn Error + Send + Sync>>) -> anyhow::Error {
        CliError { code: self, cause: cause.into() }.into()
    }

    /// Returns the code of the outermost cause that has one.
    fn from_error(error: &anyhow::Error) -> Self {
        error.chain().find_map(classify_cause).unwrap_or(Self::Failed)
    }
}

impl From<ErrorKind> for ExitCode {
    fn from(kind: ErrorKind) -> Self {
        match kind {
            ErrorKind::InvalidInput | ErrorKind::NotFound => Self::InvalidInput,
            ErrorKind::AccessDenied | ErrorKind::Unavailable => Self::Unavailable,
            ErrorKind::Conflict | ErrorKind::Failed => Self::Failed,
        }
    }
}

/// Logs the error in `result`, if any, and returns the process's exit code.
pub fn report_result(result: anyhow::Result<()>) -> u8 {
    let Err(error) = result else { return 0 };
    // The reader of standard output has closed it, as `head` does.
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        return 0;
    }
    tracing::error!("{}", format_error_chain(&*error));
    ExitCode::from_error(&error) as u8
}

/// Has the message and the sources of `cause`.
#[derive(Debug)]
struct CliError {
    code: ExitCode,
    cause: Box<dyn Error + Send + Sync>,
}

impl fmt::Display for CliError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cause.fmt(formatter)
    }
}

impl Error for CliError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.cause.source()
    }
}

fn classify_cause(cause: &(dyn Error + 'static)) -> Option<ExitCode> {
    if let Some(error) = cause.downcast_ref::<CliError>() {
        return Some(error.code);
    }
    // The variant is transparent, so the chain does not yield the store error that it contains.
    if let Some(stemloop_coordinator::Error::Store(error)) = cause.downcast_ref() {
        return classify_error(error).map(ExitCode::from);
    }
    let is_invalid_input = cause.downcast_ref().is_some_and(stemloop_coordinator::Error::is_invalid_input)
        || cause.is::<stemloop_coordinator::auth::CredentialError>();
    if is_invalid_input { Some(ExitCode::InvalidInput) } else { classify_error(cause).map(ExitCode::from) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_store_error_keeps_its_exit_code_when_it_is_wrapped() {
        let store_error = stemloop_store::Error::unreachable("timeout");
        let errors = [
            anyhow::Error::from(store_error.clone()).context("rna@1"),
            stemloop_coordinator::Error::Store(store_error.clone()).into(),
            stemloop_operations::Error::Store(store_error.clone()).into(),
            stemloop_data::Error::Store(store_error).into(),
        ];
        for error in errors {
            assert_eq!(ExitCode::from_error(&error), ExitCode::Unavailable);
            assert!(format_error_chain(&*error).ends_with("the store is unreachable: timeout"));
        }
    }
}
