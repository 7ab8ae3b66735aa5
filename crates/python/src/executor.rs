//! Runs an operation on a background thread, while the calling thread waits without the GIL and handles signals.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use pyo3::prelude::*;
use stemloop_client::{Connection, CoordinatorClient};
use stemloop_operations::ErrorKind;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::watch;

use crate::error::{Error, Result};
use crate::logging::emit_queued_messages;
use crate::process_local::ProcessLocal;

/// The maximum delay of a signal handler or of a log message.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// The default size of a main thread's stack, on which the command line runs the same operations.
const STACK_BYTES: usize = 8 << 20;

static RUNTIME: ProcessLocal<Runtime> = ProcessLocal::new();

/// Tells an operation that computes between two `await`s whether its caller is still waiting.
pub struct CancellationToken(watch::Receiver<()>);

impl CancellationToken {
    pub fn is_cancelled(&self) -> bool {
        self.0.has_changed().is_err()
    }
}

/// Returns the result of `operation`, which may block its thread.
///
/// If a signal handler raises an exception, such as `KeyboardInterrupt`, that is returned at once, and the operation
/// is dropped at its next `await`.
pub fn run_operation<T: Send + 'static>(
    py: Python,
    operation: impl AsyncFnOnce(CancellationToken) -> Result<T> + Send + 'static,
) -> PyResult<T> {
    let runtime = RUNTIME.get_or_create(py, |_| true, create_runtime)?;
    // Dropping the sender, on any return, cancels the operation.
    let (_cancellation_sender, mut cancellation_receiver) = watch::channel(());
    let (result_sender, mut result_receiver) = mpsc::channel();
    runtime.spawn_blocking(move || {
        Handle::current().block_on(async {
            let token = CancellationToken(cancellation_receiver.clone());
            tokio::select! {
                biased;
                _ = cancellation_receiver.changed() => {}
                result = operation(token) => drop(result_sender.send(result)),
            }
        });
    });
    loop {
        // A `Receiver` is not `Sync`, so the closure needs an exclusive reference.
        let receiver = &mut result_receiver;
        let received = py.detach(move || receiver.recv_timeout(POLL_INTERVAL));
        emit_queued_messages(py)?;
        match received {
            Ok(result) => return Ok(result?),
            Err(RecvTimeoutError::Timeout) => py.check_signals()?,
            Err(RecvTimeoutError::Disconnected) => {
                return Err(Error::new(ErrorKind::Failed, "the operation panicked; see standard error").into());
            }
        }
    }
}

/// Like [`run_operation`], with a new client for `connection`.
pub fn call_coordinator<T: Send + 'static>(
    py: Python,
    connection: &Connection,
    operation: impl AsyncFnOnce(CoordinatorClient) -> Result<T> + Send + 'static,
) -> PyResult<T> {
    let connection = connection.clone();
    run_operation(py, async move |_| operation(CoordinatorClient::new(connection)).await)
}

fn create_runtime() -> PyResult<Runtime> {
    // The worker threads only drive connections and timers.
    let mut builder = Builder::new_multi_thread();
    Ok(builder.worker_threads(2).thread_name("stemloop").thread_stack_size(STACK_BYTES).enable_all().build()?)
}
