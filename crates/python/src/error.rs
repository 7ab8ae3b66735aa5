//! Converts errors to the exceptions of `stemloop.errors`.

use pyo3::prelude::*;
use stemloop_core::error::format_error_chain;
use stemloop_operations::{ErrorKind, ErrorReport};

pyo3::import_exception!(stemloop.errors, StemloopError);
pyo3::import_exception!(stemloop.errors, InvalidInputError);
pyo3::import_exception!(stemloop.errors, NotFoundError);
pyo3::import_exception!(stemloop.errors, ConflictError);
pyo3::import_exception!(stemloop.errors, AccessDeniedError);
pyo3::import_exception!(stemloop.errors, UnavailableError);

pub type Result<T> = std::result::Result<T, Error>;

/// Any error, in a form that can be created without the GIL.
pub struct Error(pub ErrorReport);

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(ErrorReport { kind, message: message.into() })
    }

    /// Creates an error that attributes `cause` to the argument `name`.
    pub fn from_argument(name: &str, cause: &dyn std::error::Error) -> Self {
        Self::new(ErrorKind::InvalidInput, format!("`{name}`: {}", format_error_chain(cause)))
    }
}

impl<E: std::error::Error + 'static> From<E> for Error {
    fn from(error: E) -> Self {
        Self(ErrorReport::from_error(&error))
    }
}

impl From<Error> for PyErr {
    fn from(Error(ErrorReport { kind, message }): Error) -> Self {
        match kind {
            ErrorKind::InvalidInput => InvalidInputError::new_err(message),
            ErrorKind::NotFound => NotFoundError::new_err(message),
            ErrorKind::Conflict => ConflictError::new_err(message),
            ErrorKind::AccessDenied => AccessDeniedError::new_err(message),
            ErrorKind::Unavailable => UnavailableError::new_err(message),
            ErrorKind::Failed => StemloopError::new_err(message),
        }
    }
}
