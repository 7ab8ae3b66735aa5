//! Experiments as Kubernetes resources, on kube-rs.
//!
//! - [`generate_crd`] derives the `Experiment` resource's schema from that of the experiment file.
//! - [`run_controller`] submits those resources to a coordinator, and writes their statuses.
//! - [`AdmissionServer`] refuses a resource that the schema allows and the experiment file's parser does not.
//! - [`SecretSpec`] creates the chart's tokens and certificates within the cluster.

mod admission;
mod certificate;
mod controller;
mod crd;
mod error;
mod schedule;
mod secrets;
mod spec;
mod status;
mod structural_schema;

pub use admission::{AdmissionServer, WebhookOptions};
pub use controller::run_controller;
pub use crd::generate_crd;
pub use error::Error;
pub use kube::Client;
pub use secrets::SecretSpec;

/// Connects to the API server of the pod's service account, or of `$KUBECONFIG`.
pub async fn create_client() -> Result<Client, Error> {
    stemloop_store::install_crypto_provider();
    Ok(Client::try_default().await?)
}
