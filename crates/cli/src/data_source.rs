//! The arguments that select where a command finds runs and models: in a store, or through a coordinator.

use anyhow::Result;
use stemloop_client::CoordinatorClient;
pub use stemloop_operations::DataSource;
use stemloop_operations::SourceOptions;
use stemloop_store::{LoadedModelSet, StoreUrl};

use crate::args::CredentialArgs;

// The variables are not read by clap, so that either flag takes precedence over both of them.
#[derive(clap::Args)]
pub struct DataSourceArgs {
    /// Use this store directly: a directory, or s3://bucket/prefix [env: STEMLOOP_STORE]
    #[arg(long, value_name = "URL", conflicts_with = "coordinator")]
    store: Option<StoreUrl>,
    /// Connect to this coordinator: HOST:PORT, or https://HOST:PORT [env: STEMLOOP_COORDINATOR]
    #[arg(long, value_name = "ADDRESS")]
    coordinator: Option<String>,
    #[command(flatten)]
    credentials: CredentialArgs,
}

impl DataSourceArgs {
    pub fn to_options(&self) -> SourceOptions {
        SourceOptions {
            store: self.store.clone(),
            coordinator: self.coordinator.clone(),
            credentials: self.credentials.to_credentials(),
        }
    }

    /// See [`SourceOptions::resolve_for_models`].
    pub fn resolve_for_models(&self) -> Result<DataSource> {
        Ok(self.to_options().resolve_for_models()?)
    }

    /// See [`SourceOptions::resolve_for_runs`].
    pub fn resolve_for_runs(&self) -> Result<DataSource> {
        Ok(self.to_options().resolve_for_runs()?)
    }

    /// Returns a client of the coordinator, even if models come from `--store`.
    pub fn create_client(&self) -> Result<CoordinatorClient> {
        Ok(CoordinatorClient::new(self.to_options().create_connection()?))
    }

    /// See [`SourceOptions::load_model`].
    pub async fn load_model(&self, reference: &str) -> Result<LoadedModelSet> {
        Ok(self.to_options().load_model(reference).await?)
    }
}
