//! An inference server that speaks the Open Inference Protocol, version 2, over HTTP/1.1.
//!
//! A [`ModelOrigin`] yields the first [`FetchedModel`], with which [`Server::new`] creates the server.
//! `docs/serving.md` is the manual.
//!
//! | Module | Job |
//! | --- | --- |
//! | `connections` | Accepts connections, and drains them at shutdown |
//! | `routes` | Authorization, and the handler of each path |
//! | `body`, `protocol` | Read and decode requests, and encode responses |
//! | `admission` | Bounds the number of bases in unfinished requests |
//! | `queue`, `executor` | Form batches across requests, and predict them on threads |
//! | `model`, `model_watcher` | Load the model, and replace it when its reference resolves to another version |

mod admission;
mod body;
mod connections;
mod error;
mod executor;
mod metrics;
mod model;
mod model_watcher;
mod protocol;
mod queue;
mod routes;
mod server;
mod state;

pub use admission::MIN_QUEUE_BASES;
pub use error::Error;
pub use model::{FetchedModel, ModelOrigin};
pub use server::{Server, ServerOptions};
pub use state::RequestLimits;
