//! The state that all requests share.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, PoisonError, RwLock};

use stemloop_coordinator::auth::Tokens;

use crate::admission::AdmissionControl;
use crate::body::BodyReader;
use crate::executor::Executor;
use crate::metrics::Metrics;
use crate::model::ServedModel;

/// The limits beyond which a request is refused.
#[derive(Clone, Copy)]
pub struct RequestLimits {
    /// The maximum size of a body, before and after decompression.
    pub max_body_bytes: usize,
    /// The maximum length of a sequence, in bases.
    pub max_length: usize,
    /// The maximum number of bases in all unfinished requests. It must be at least
    /// [`MIN_QUEUE_BASES`](crate::MIN_QUEUE_BASES).
    pub max_queue_bases: usize,
}

pub(crate) struct ServerState {
    /// A request keeps the model that it started with, so a replacement affects only later requests.
    model: RwLock<Arc<ServedModel>>,
    pub tokens: Option<Tokens>,
    pub limits: RequestLimits,
    pub body_reader: BodyReader,
    pub admission: AdmissionControl,
    pub executor: Executor,
    pub metrics: Arc<Metrics>,
    pub is_shutting_down: AtomicBool,
}

impl ServerState {
    pub fn new(
        model: ServedModel,
        tokens: Option<Tokens>,
        limits: RequestLimits,
        executor: Executor,
        metrics: Arc<Metrics>,
    ) -> Self {
        Self {
            model: RwLock::new(Arc::new(model)),
            tokens,
            limits,
            body_reader: BodyReader::new(limits.max_body_bytes),
            admission: AdmissionControl::new(limits.max_queue_bases),
            executor,
            metrics,
            is_shutting_down: AtomicBool::new(false),
        }
    }

    pub fn get_model(&self) -> Arc<ServedModel> {
        self.model.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn replace_model(&self, model: ServedModel) {
        *self.model.write().unwrap_or_else(PoisonError::into_inner) = Arc::new(model);
    }
}
