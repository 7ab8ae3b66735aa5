//! Moves the shards of a distributed prediction between this process and the coordinator's store.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use backon::{ExponentialBuilder, Retryable};
use bytes::Bytes;
use stemloop_core::Digest;
use stemloop_core::error::format_error_chain;
use stemloop_core::stage::{StageKey, StageKind};
use stemloop_core::status::RunStatus;
use stemloop_inference::ShardOutput;
use stemloop_store::{Error as StoreError, Store, get_local_user};

use super::writer::PredictionWriter;

const MAX_RETRY_DELAY: Duration = Duration::from_secs(2);

/// The prediction objects of this client's user. Requests are retried while the coordinator or its store is unreachable.
pub struct ShardStore {
    store: Store,
    submitter: String,
    backoff: ExponentialBuilder,
}

impl ShardStore {
    /// `store` is a view through the coordinator. A request fails once it has been retried for `retry_timeout`.
    pub fn new(store: Store, retry_timeout: Duration) -> Self {
        let backoff = ExponentialBuilder::new().with_min_delay(Duration::from_millis(100)).with_jitter();
        let backoff = backoff.with_max_delay(MAX_RETRY_DELAY).without_max_times().with_total_delay(Some(retry_timeout));
        Self { submitter: store.get_principal().map_or_else(get_local_user, str::to_owned), store, backoff }
    }

    pub fn get_submitter(&self) -> &str {
        &self.submitter
    }

    pub async fn put_input(&self, bytes: Bytes) -> Result<Digest, StoreError> {
        self.retry_request(|| self.store.predictions(&self.submitter).put_input(bytes.clone())).await
    }

    async fn read_output(&self, input: Digest, key: StageKey) -> Result<Option<ShardOutput>, StoreError> {
        self.retry_request(|| self.store.predictions(&self.submitter).read_output(input, key)).await
    }

    async fn retry_request<T, F: Future<Output = Result<T, StoreError>>>(
        &self,
        request: impl FnMut() -> F,
    ) -> Result<T, StoreError> {
        let mut has_warned = false;
        let warn_once = |error: &StoreError, _| {
            if !std::mem::replace(&mut has_warned, true) {
                tracing::warn!("{}; waiting for it", format_error_chain(error));
            }
        };
        request.retry(self.backoff).when(StoreError::is_transient).notify(warn_once).await
    }
}

/// Writes the outputs of shards in input order, with one shard in memory at a time.
pub struct ShardWriter {
    store: ShardStore,
    shards: Vec<Digest>,
    written_count: usize,
    /// The key of the shards that have been written.
    key: Option<StageKey>,
    /// `None` while a write is in progress, and after one has failed.
    writer: Option<PredictionWriter>,
}

impl ShardWriter {
    pub fn new(store: ShardStore, shards: Vec<Digest>, writer: PredictionWriter) -> Self {
        Self { store, shards, written_count: 0, key: None, writer: Some(writer) }
    }

    /// Writes the shards up to the first whose output is not in the store.
    pub async fn write_finished_shards(&mut self, status: &RunStatus) -> Result<()> {
        let stage = status.stages.iter().find(|stage| stage.kind == StageKind::Predict);
        let Some(key) = stage.and_then(|stage| stage.key) else { return Ok(()) };
        if self.key.replace(key) != Some(key) {
            if self.written_count > 0 {
                bail!("the coordinator's version or the run's device class has changed; run the command again");
            }
            tracing::info!("predicting on device class {}", status.device_class.as_deref().unwrap_or_default());
        }
        while let Some(&input) = self.shards.get(self.written_count)
            && let Some(output) = self.store.read_output(input, key).await?
        {
            let mut writer = self.writer.take().context("an earlier write has failed")?;
            // On another thread, so that a full pipe does not block the handling of signals.
            let task = tokio::task::spawn_blocking(move || writer.write_batch(output).map(|()| writer));
            self.writer = Some(task.await??);
            self.written_count += 1;
        }
        Ok(())
    }

    /// Completes the output. Call it after [`Self::write_finished_shards`] has seen the run succeed.
    pub async fn finish(self) -> Result<()> {
        ensure!(
            self.written_count == self.shards.len(),
            "the output of shard {} is missing from the store, or corrupt; the same command computes it again",
            self.written_count + 1
        );
        self.writer.context("an earlier write has failed")?.finish().await
    }
}
