//! The syntax of model references.

use std::path::{Path, PathBuf};

use stemloop_core::identifier::is_valid_identifier;

use crate::builtin::BuiltinModel;
use crate::error::{Error, NotFoundError};
use crate::layout;
use crate::url::StoreUrl;

/// A reference to a model set, as `--model` and `pretrain.from` take it.
#[derive(Clone, Debug, PartialEq)]
pub enum ModelRef {
    /// The name of a model set, an attempt, a run or an experiment in the current store.
    Name(String),
    /// `model@selector` in the registry of the current store.
    Registered {
        /// The registered model's name.
        model: String,
        /// A version number, an alias, or `latest`.
        selector: String,
    },
    /// A model set or a stage by its full reference, as runs print it.
    Object {
        /// The store that holds it.
        store: StoreUrl,
        /// Its path within that store.
        path: String,
    },
    /// A file from `stemloop export`.
    Exported(PathBuf),
    /// A model that is compiled into the program.
    Builtin(BuiltinModel),
}

impl ModelRef {
    /// Parses any form of reference. An existing file takes precedence over a name.
    pub fn parse(text: &str) -> Result<Self, Error> {
        let mut segments = text.rsplitn(3, '/');
        match (segments.next(), segments.next(), segments.next()) {
            (Some(file_name), Some(directory @ (layout::MODELS | layout::STAGES)), store)
                if file_name.ends_with(".json") =>
            {
                Ok(Self::Object { store: store.unwrap_or(".").parse()?, path: format!("{directory}/{file_name}") })
            }
            _ if text.starts_with("builtin:") && text.parse::<BuiltinModel>().is_err() => {
                Err(NotFoundError::Builtin(text.into()).into())
            }
            _ => {
                let name = Self::parse_name(text).filter(|_| !Path::new(text).is_file());
                Ok(name.unwrap_or_else(|| Self::Exported(text.into())))
            }
        }
    }

    /// Parses only the forms that access nothing outside the current store: names, versions and the built-in model.
    pub fn parse_name(text: &str) -> Option<Self> {
        match text.split_once('@') {
            _ if let Ok(model) = text.parse() => Some(Self::Builtin(model)),
            _ if text.ends_with(".safetensors") || !text.splitn(2, '@').all(is_valid_identifier) => None,
            Some((model, selector)) => Some(Self::Registered { model: model.into(), selector: selector.into() }),
            None => Some(Self::Name(text.to_owned())),
        }
    }

    /// Whether it is resolved in the current store.
    pub fn is_named(&self) -> bool {
        matches!(self, Self::Name(_) | Self::Registered { .. })
    }
}
