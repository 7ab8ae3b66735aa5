//! Selects a store or a coordinator from explicit options, the environment and the defaults.

use std::path::Path;
use std::sync::Once;

use stemloop_client::{Connection, CoordinatorClient};
use stemloop_store::{LoadedModelSet, ModelRef, Store, StoreUrl, layout};

use crate::credentials::Credentials;
use crate::data_source::DataSource;
use crate::error::Error;

/// The default address of a coordinator.
pub const DEFAULT_ADDRESS: &str = "127.0.0.1:7470";
/// The default store, relative to the working directory.
pub const DEFAULT_STORE: &str = ".stemloop";

const STORE_VARIABLE: &str = "STEMLOOP_STORE";
const COORDINATOR_VARIABLE: &str = "STEMLOOP_COORDINATOR";

/// Where to find runs and models. Either option takes precedence over both environment variables.
#[derive(Clone, Default)]
pub struct SourceOptions {
    /// The store to use directly. The default is `$STEMLOOP_STORE`.
    pub store: Option<StoreUrl>,
    /// The coordinator's address. The default is `$STEMLOOP_COORDINATOR`.
    pub coordinator: Option<String>,
    /// The credentials for the coordinator.
    pub credentials: Credentials,
}

impl SourceOptions {
    /// Resolves the source of models. Without an option it prefers a store, since that has every model.
    pub fn resolve_for_models(&self) -> Result<DataSource, Error> {
        let url = match (&self.store, &self.coordinator) {
            (Some(url), _) => url.clone(),
            (None, Some(address)) => return self.create_coordinator_source(address),
            (None, None) => match (get_env_var(STORE_VARIABLE), get_env_var(COORDINATOR_VARIABLE)) {
                (None, Some(address)) => return self.create_coordinator_source(&address),
                (url, _) => url.as_deref().unwrap_or(DEFAULT_STORE).parse()?,
            },
        };
        Ok(DataSource::Store(open_store_directly(url)?))
    }

    /// Resolves the source of runs. Without an option it prefers a coordinator, since a store lists only completed
    /// runs.
    pub fn resolve_for_runs(&self) -> Result<DataSource, Error> {
        match (&self.store, self.find_coordinator_address()) {
            (None, Some(address)) => self.create_coordinator_source(&address),
            (None, None) if get_env_var(STORE_VARIABLE).is_none() && !is_standalone_store(DEFAULT_STORE) => {
                self.create_coordinator_source(DEFAULT_ADDRESS)
            }
            _ => self.resolve_for_models(),
        }
    }

    /// Validates the settings of the coordinator, for operations that a store cannot perform.
    pub fn create_connection(&self) -> Result<Connection, Error> {
        self.credentials.create_connection(self.find_coordinator_address().as_deref().unwrap_or(DEFAULT_ADDRESS))
    }

    /// Loads a model set. Only a name requires the source, so other references work even if that is unreachable.
    pub async fn load_model(&self, reference: &str) -> Result<LoadedModelSet, Error> {
        let reference = ModelRef::parse(reference)?;
        let store = match &reference {
            ModelRef::Name(_) | ModelRef::Registered { .. } => self.resolve_for_models()?.open_store().await?,
            ModelRef::Object { store: url, .. } => match self.resolve_for_models() {
                Ok(DataSource::Coordinator(client)) => {
                    client.open_store().await.or_else(|_| open_store_directly(url.clone()))?
                }
                _ => Store::open(url.clone())?,
            },
            ModelRef::Builtin(model) => return Ok(LoadedModelSet::load_builtin(*model)?),
            ModelRef::Exported(path) => return Ok(LoadedModelSet::from_export_file(path)?),
        };
        Ok(store.load_model(&reference).await?)
    }

    fn find_coordinator_address(&self) -> Option<String> {
        self.coordinator.clone().or_else(|| get_env_var(COORDINATOR_VARIABLE))
    }

    fn create_coordinator_source(&self, address: &str) -> Result<DataSource, Error> {
        Ok(DataSource::Coordinator(CoordinatorClient::new(self.credentials.create_connection(address)?)))
    }
}

/// Opens a store, and warns once if that bypasses the coordinator in `STEMLOOP_COORDINATOR`.
pub fn open_store_directly(url: StoreUrl) -> Result<Store, Error> {
    static WARNING: Once = Once::new();
    if get_env_var(COORDINATOR_VARIABLE).is_some() {
        WARNING.call_once(|| {
            tracing::warn!("this command uses the store {url} directly, not the coordinator in {COORDINATOR_VARIABLE}");
        });
    }
    Ok(Store::open(url)?)
}

/// Returns an environment variable. An empty one counts as unset, since that is how CI passes a missing secret.
pub fn get_env_var(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// Whether `stemloop run` has used `directory`, and no cluster's coordinator has.
fn is_standalone_store(directory: &str) -> bool {
    Path::new(directory).is_dir() && !Path::new(directory).join(layout::JOURNAL).exists()
}
