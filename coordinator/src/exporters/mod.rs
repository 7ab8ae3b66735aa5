//! Exports runs to other systems: MLflow, TensorBoard and webhooks.
//!
//! Each exporter runs in its own task and reads snapshots of the scheduler, so none can delay training.

mod error;
mod export_task;
mod http_client;
mod mlflow;
mod queue;
mod scalars;
mod tensorboard;
mod webhook;

use reqwest::Url;
use stemloop_store::Store;

pub(crate) use queue::ExportQueue;
pub use webhook::WebhookFormat;

/// The systems to export to. The default has none. It does not implement `Debug`, since its URLs may be secret.
#[derive(Default)]
pub struct ExporterConfig {
    /// The MLflow server that tracks every run.
    pub mlflow: Option<MlflowConfig>,
    /// The directory or prefix that receives TensorBoard event files.
    pub tensorboard: Option<Store>,
    /// The webhooks that an experiment's `notify` may select.
    pub webhooks: Vec<WebhookConfig>,
}

/// An MLflow tracking server.
pub struct MlflowConfig {
    /// The server's base URL, which may contain a user name and a password.
    pub url: Url,
    /// The bearer token for every request; `None` sends none.
    pub token: Option<String>,
}

/// An endpoint that receives one JSON message when a run ends.
#[derive(Clone)]
pub struct WebhookConfig {
    /// The name by which `notify` selects it.
    pub name: String,
    /// The URL to post to. It is never logged.
    pub url: Url,
    /// The form of the body.
    pub format: WebhookFormat,
}
