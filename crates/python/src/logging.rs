//! Forwards `tracing` events to the Python logger `stemloop`.
//!
//! Events are queued, because a background thread that attaches to the interpreter can outlive it.

use std::fmt::Debug;
use std::sync::{Mutex, PoisonError};

use pyo3::prelude::*;
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::Context;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Layer, registry};

/// The name of the logger's method, and the message.
static QUEUE: Mutex<Vec<(&str, String)>> = Mutex::new(Vec::new());

struct QueueLayer;

impl<S: Subscriber> Layer<S> for QueueLayer {
    fn on_event(&self, event: &Event, _: Context<S>) {
        let method_name = match *event.metadata().level() {
            Level::ERROR => "error",
            Level::WARN => "warning",
            _ => "info",
        };
        event.record(&mut |field: &Field, value: &dyn Debug| {
            if field.name() == "message" {
                let message = format!("{value:?}").replace(char::is_control, " ");
                QUEUE.lock().unwrap_or_else(PoisonError::into_inner).push((method_name, message));
            }
        });
    }
}

pub fn install_subscriber() {
    // It fails only if the module is initialized again.
    let _ = registry().with(QueueLayer.with_filter(Targets::new().with_target("stemloop", Level::INFO))).try_init();
}

pub fn emit_queued_messages(py: Python) -> PyResult<()> {
    let messages = std::mem::take(&mut *QUEUE.lock().unwrap_or_else(PoisonError::into_inner));
    for (method_name, message) in messages {
        py.import("logging")?.call_method1("getLogger", ("stemloop",))?.call_method1(method_name, (message,))?;
    }
    Ok(())
}
