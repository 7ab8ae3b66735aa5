//! The coordinator's server: it connects the scheduler, which has no I/O, to workers, clients and the store.
//!
//! [`start_server`] creates a coordinator from [`ServerOptions`], and returns a [`CoordinatorHandle`] for use within
//! the process. One port serves the gRPC services and the [`http`] routes, behind the checks of [`auth`].
//!
//! | Module | Job |
//! | --- | --- |
//! | `event_loop` | Owns the `Scheduler`: delivers events to it, and executes its commands |
//! | `scheduler_client` | The channel through which every other task sends events and queries |
//! | `services` | One struct per gRPC service |
//! | `submission`, `run_recorder` | Validate jobs, and persist attempts in the store and its journal |
//! | `run_reader`, `status_watcher` | Read and follow attempts, active or completed |
//! | `run_log`, `progress_saver` | Buffer and save the logs and statuses of active attempts |
//! | `audit`, `usage_saver`, `access_watcher` | Write the audit log and the device time, and follow the teams' limits |
//! | `failover` | The lease, and a standby's takeover |
//! | `gate_planner` | Selects the records and models that a run's gates evaluate |
//! | [`exporters`], `metrics` | MLflow, TensorBoard, webhooks and Prometheus |
//! | [`dashboard`] | The web page, which is also a run's report |
//!
//! Work that is proportional to a run's size, such as building its status, happens outside the event loop.

mod access_watcher;
mod audit;
pub mod auth;
mod clock;
pub mod dashboard;
mod error;
mod event_loop;
pub mod exporters;
mod failover;
mod gate_planner;
mod handle;
pub mod http;
mod job_settings;
mod metrics;
mod progress_saver;
mod result_store;
mod retry;
mod run_log;
mod run_reader;
mod run_recorder;
mod scheduler_client;
mod server;
mod services;
mod status_watcher;
mod submission;
mod tasks;
mod upload_limits;
mod usage_saver;

pub use error::{Error, convert_store_error};
pub use handle::CoordinatorHandle;
pub use metrics::METRICS_CONTENT_TYPE;
pub use result_store::load_stage_result;
pub use server::{ClusterOptions, ServerMode, ServerOptions, create_store_paths, start_server};
pub use services::PrepareJobFn;
