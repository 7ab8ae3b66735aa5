//! Distributes completed runs to the exporters and webhooks.

use std::collections::BTreeSet;
use std::sync::Arc;

use stemloop_core::job::Job;
use stemloop_core::status::RunStatus;
use stemloop_store::Store;
use tokio::sync::{RwLock, mpsc};

use super::ExporterConfig;
use super::export_task::{CompletedRun, ExportTask, Exporter};
use super::mlflow::MlflowExporter;
use super::tensorboard::TensorBoardExporter;
use super::webhook::Webhooks;
use crate::scheduler_client::SchedulerClient;

/// The sending side of all exporters. Clones share their state.
#[derive(Clone)]
pub(crate) struct ExportQueue {
    exporter_txs: Vec<mpsc::UnboundedSender<Arc<CompletedRun>>>,
    pub webhooks: Webhooks,
    /// Each completed run holds a read lock until every exporter and webhook has dropped it.
    pending_exports: Arc<RwLock<()>>,
}

impl ExportQueue {
    /// Returns the queue, and one task per exporter, which the caller must run. `store` has the registry, and
    /// holds the pending webhook calls if `is_cluster`.
    pub fn new(
        config: ExporterConfig,
        store: &Store,
        is_cluster: bool,
        scheduler: &SchedulerClient,
    ) -> (Self, Vec<ExportTask>) {
        let mut exporters: Vec<Box<dyn Exporter>> = Vec::new();
        if let Some(mlflow) = config.mlflow {
            exporters.push(Box::new(MlflowExporter::new(mlflow, store.clone())));
        }
        if let Some(store) = config.tensorboard {
            exporters.push(Box::new(TensorBoardExporter::new(store)));
        }
        let (tasks, exporter_txs) =
            exporters.into_iter().map(|exporter| ExportTask::new(exporter, scheduler.clone())).unzip();
        let webhooks = Webhooks { configs: config.webhooks, store: is_cluster.then(|| store.clone()) };
        (Self { exporter_txs, webhooks, pending_exports: Arc::default() }, tasks)
    }

    /// Queues the final `status` for every exporter, and for the webhooks that `job` selects.
    pub async fn submit_completed_run(&self, job: Arc<Job>, status: RunStatus) {
        let pending_guard = self.pending_exports.clone().read_owned().await;
        let run = Arc::new(CompletedRun { job, status, _pending_guard: pending_guard });
        // A prediction has no metrics.
        for exporter_tx in self.exporter_txs.iter().filter(|_| run.job.prediction.is_none()) {
            let _ = exporter_tx.send(run.clone());
        }
        for name in BTreeSet::from_iter(run.job.options.notify.iter().cloned()) {
            let webhooks = self.webhooks.clone();
            let run = run.clone();
            tokio::spawn(async move { webhooks.deliver_status(&name, &run.status).await });
        }
    }

    /// Waits until every submitted run has been exported or abandoned.
    pub async fn wait_until_flushed(&self) {
        drop(self.pending_exports.write().await);
    }
}
