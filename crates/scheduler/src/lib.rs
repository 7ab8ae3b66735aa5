//! The scheduler: decides which worker runs which stage of which run, and recovers from failures.
//!
//! [`Scheduler`] is a deterministic state machine with no I/O and no clock. Its caller passes each [`Event`] with the
//! current time, and executes the [`Command`]s that result. It is composed of five parts, which own their state:
//!
//! - `WorkerRegistry`: the connected workers, their assignments, device cooldowns and health checks.
//! - `RunTable`: the active runs, each with its stage [`graph`] and an index of its stages.
//! - `StageTable`: the stages that those runs need. A stage in progress has a `WorkerGroup`, which drives its workers
//!   through the protocol of [`stemloop_core::protocol`]. The stage of a distributed prediction has a `ShardGroup`.
//! - `PrefixTable`: the active stages that have the same first steps, of which only one computes them.
//! - `UsageMeter`: the device time of each team, submitter and pool.
//!
//! The `allocation` module plans worker moves from those parts, and [`policy`] holds the decision rules. A status is
//! built from a [`RunSnapshot`], on any thread.
//!
//! ```
//! use std::time::Duration;
//!
//! use stemloop_scheduler::{Event, Scheduler, SchedulerConfig, StorePaths};
//!
//! let store = StorePaths {
//!     url: "s3://bucket".into(),
//!     get_stage_path: |key| format!("stages/{key}.json"),
//!     get_model_set_path: |name| format!("models/{name}.json"),
//! };
//! let checkpoint_interval = Duration::from_secs(60);
//! let mut scheduler = Scheduler::new(SchedulerConfig { store, incarnation: "1".into(), checkpoint_interval });
//! scheduler.handle_event(Duration::from_secs(1), Event::Tick);
//! assert!(scheduler.poll_command().is_none());
//! ```

mod allocation;
mod command;
mod config;
mod event;
pub mod graph;
mod invariants;
mod outbox;
pub mod policy;
mod prefix_table;
mod remaining_time;
mod run_completion;
mod run_table;
mod scheduler;
mod shard_group;
mod stage_table;
mod stats;
mod status;
mod usage_meter;
mod worker_group;
mod worker_id;
mod worker_registry;

pub use command::{Command, PromotionRequest, RunArtifacts, RunCompletion};
pub use config::{SchedulerConfig, StorePaths};
pub use event::{CommandError, Event, QueueEntry};
pub use scheduler::Scheduler;
pub use stats::{Counters, WorkCounts};
pub use status::{RunRevision, RunSnapshot};
pub use worker_id::WorkerId;
pub use worker_registry::WorkerCheckResult;
