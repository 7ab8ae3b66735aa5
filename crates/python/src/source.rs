//! The location of runs and models, with the credentials for it.

use std::path::PathBuf;

use pyo3::prelude::*;
use stemloop_client::Token;
use stemloop_operations::{Credentials, ErrorKind, SourceOptions};

use crate::error::{Error, Result};

/// A store or a coordinator. The environment supplies what is `None`.
#[pyclass(frozen, module = "stemloop._native")]
pub struct Source {
    pub options: SourceOptions,
    /// The text from which `options.store` was parsed.
    pub store: Option<String>,
}

#[pymethods]
impl Source {
    #[new]
    fn new(
        store: Option<String>,
        coordinator: Option<String>,
        token: Option<String>,
        token_file: Option<PathBuf>,
        ca: Option<PathBuf>,
    ) -> Result<Self> {
        if store.is_some() && coordinator.is_some() {
            return Err(Error::new(ErrorKind::InvalidInput, "pass either `store` or `coordinator`, not both"));
        }
        if token.is_some() && token_file.is_some() {
            return Err(Error::new(ErrorKind::InvalidInput, "pass either `token` or `token_file`, not both"));
        }
        // The file is read for each request, possibly after a change of the working directory.
        let token_file = token_file.map(std::path::absolute).transpose()?;
        let credentials =
            Credentials { token: token.map(Token::Text).or(token_file.map(Token::File)), ca_path: ca, team: None };
        let options = SourceOptions { store: store.as_deref().map(str::parse).transpose()?, coordinator, credentials };
        Ok(Self { options, store })
    }
}
