//! Access to the async store from the executor thread: cancellable blocking calls, and background checkpoint uploads.

use std::time::Duration;

use stemloop_core::error::format_error_chain;
use stemloop_core::prefix::PrefixKey;
use stemloop_core::protocol::TaskFailure;
use stemloop_core::stage::StageKey;
use stemloop_model::TaskContext;
use stemloop_store::{Checkpoint, Error, Store};
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use crate::failure;

/// How often a blocking call checks whether its task was aborted.
const ABORT_POLL_INTERVAL: Duration = Duration::from_millis(10);

/// A store, with the runtime that drives its futures.
pub(crate) struct BlockingStore {
    pub(crate) inner: Store,
    runtime: Handle,
    /// The latest checkpoint upload, until its result is collected.
    upload: Option<JoinHandle<Result<(), Error>>>,
    /// Like `upload`, for a prefix checkpoint. It is never cancelled, since other stages may need it.
    prefix_upload: Option<JoinHandle<()>>,
}

impl BlockingStore {
    pub(crate) fn new(inner: Store, runtime: Handle) -> Self {
        Self { inner, runtime, upload: None, prefix_upload: None }
    }

    /// Blocks until `future` completes. Fails only if the task is aborted first.
    pub(crate) fn block_on<T>(&self, context: &TaskContext, future: impl Future<Output = T>) -> Result<T, TaskFailure> {
        self.runtime.block_on(async {
            let wait_for_abort = async {
                while !context.is_aborted() {
                    tokio::time::sleep(ABORT_POLL_INTERVAL).await;
                }
            };
            tokio::select! {
                output = future => Ok(output),
                () = wait_for_abort => Err(failure::from_model_error(stemloop_model::Error::Aborted)),
            }
        })
    }

    /// Like [`Self::block_on`], and converts the store's error.
    pub(crate) fn run_request<T>(
        &self,
        context: &TaskContext,
        request: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, TaskFailure> {
        self.block_on(context, request)?.map_err(failure::from_store_error)
    }

    pub(crate) fn is_uploading(&self) -> bool {
        self.upload.as_ref().is_some_and(|upload| !upload.is_finished())
            || self.prefix_upload.as_ref().is_some_and(|upload| !upload.is_finished())
    }

    /// Uploads a checkpoint of `prefix` in the background. A failure is only logged, since no result depends on it.
    pub(crate) fn start_prefix_upload(&mut self, prefix: PrefixKey, checkpoint: Checkpoint, retained_steps: Vec<u64>) {
        let store = self.inner.clone();
        self.prefix_upload = Some(self.runtime.spawn(async move {
            if let Err(error) = store.prefixes().save_checkpoint(prefix, checkpoint, &retained_steps).await {
                tracing::warn!("a prefix checkpoint was not saved: {}", format_error_chain(&error));
            }
        }));
    }

    /// Waits for the upload of a prefix checkpoint, if there is one.
    pub(crate) fn finish_prefix_upload(&mut self, context: &TaskContext) -> Result<(), TaskFailure> {
        if let Some(upload) = self.prefix_upload.take()
            && let Err(join_error) = self.block_on(context, upload)?
        {
            tracing::warn!("a prefix checkpoint was not saved: {join_error}");
        }
        Ok(())
    }

    /// Uploads `checkpoint` in the background. An upload in progress is cancelled, and its manifest is never written.
    pub(crate) fn start_upload(&mut self, key: StageKey, checkpoint: Checkpoint) {
        self.cancel_upload();
        let store = self.inner.clone();
        let upload = async move { store.checkpoints().save_checkpoint(key, checkpoint).await };
        self.upload = Some(self.runtime.spawn(upload));
    }

    pub(crate) fn cancel_upload(&mut self) {
        if let Some(upload) = self.upload.take() {
            upload.abort();
        }
    }

    /// Waits for the upload, if there is one. An unreachable store is only logged: it loses one checkpoint, and
    /// training can continue.
    pub(crate) fn finish_upload(&mut self, context: &TaskContext) -> Result<(), TaskFailure> {
        let Some(upload) = self.upload.take() else { return Ok(()) };
        match self.block_on(context, upload)? {
            Ok(Err(error)) if error.is_transient() => {
                tracing::warn!("a checkpoint was not saved: {}", format_error_chain(&error));
            }
            Ok(Err(error)) => return Err(failure::from_store_error(error)),
            Ok(Ok(())) => {}
            Err(join_error) => tracing::warn!("a checkpoint was not saved: {join_error}"),
        }
        Ok(())
    }
}
