//! The log of a run.

use std::collections::VecDeque;
use std::fmt;

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr, VariantArray};

/// The capacity of a log. Beyond it, the oldest entries are dropped.
pub const MAX_ENTRIES: usize = 10_000;

/// The log of one attempt.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RunLog {
    /// The entries, by strictly ascending timestamp.
    pub entries: VecDeque<LogEntry>,
}

impl RunLog {
    /// Appends `entry`, and raises its timestamp above the previous one if necessary. Unique timestamps serve readers
    /// as a cursor.
    pub fn push(&mut self, entry: LogEntry) {
        let min_timestamp = self.entries.back().map_or(0, |last| last.timestamp_micros + 1);
        self.entries.drain(..self.entries.len().saturating_sub(MAX_ENTRIES - 1));
        self.entries.push_back(LogEntry { timestamp_micros: entry.timestamp_micros.max(min_timestamp), ..entry });
    }

    /// Returns the entries whose timestamp is greater than `timestamp_micros`.
    pub fn list_entries_after(&self, timestamp_micros: u64) -> Vec<LogEntry> {
        let start_index = self.entries.partition_point(|entry| entry.timestamp_micros <= timestamp_micros);
        self.entries.range(start_index..).cloned().collect()
    }
}

/// One line of a run's log.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LogEntry {
    /// The Unix timestamp, in microseconds.
    #[serde(rename = "micros")]
    pub timestamp_micros: u64,
    /// The severity.
    pub level: LogLevel,
    /// The name of the stage that the entry concerns.
    pub stage: Option<String>,
    /// The name of the worker that the entry concerns.
    pub worker: Option<String>,
    /// The text.
    pub message: String,
    /// The event that the dashboard marks on the worker timeline.
    #[serde(rename = "change")]
    pub worker_event: Option<WorkerEvent>,
}

impl LogEntry {
    /// Creates an entry with timestamp 0. The scheduler has no clock, so the writer of the log sets the timestamp.
    pub fn new(level: LogLevel, message: impl Into<String>) -> Self {
        Self { timestamp_micros: 0, level, stage: None, worker: None, message: message.into(), worker_event: None }
    }

    /// Sets the name of the worker that the entry concerns.
    pub fn with_worker(self, worker: &str) -> Self {
        Self { worker: Some(worker.to_owned()), ..self }
    }

    /// Sets the event for the worker timeline.
    pub fn with_worker_event(self, event: WorkerEvent) -> Self {
        Self { worker_event: Some(event), ..self }
    }
}

impl fmt::Display for LogEntry {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let prefix = self.stage.as_ref().map(|stage| format!("{stage}: ")).unwrap_or_default();
        formatter.write_str(&format!("{prefix}{}", self.message).replace(char::is_control, " "))
    }
}

/// The severity of a log entry.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display, EnumString, IntoStaticStr, VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum LogLevel {
    /// Progress that the run's status also shows.
    Progress,
    /// A normal event.
    Info,
    /// A failure, or an event that may need attention.
    Warning,
}

/// A change in the set of workers.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display, EnumString, IntoStaticStr, VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum WorkerEvent {
    /// A worker registered with the coordinator.
    Connected,
    /// The coordinator rejected the registration of a worker.
    #[serde(rename = "turned_away")]
    #[strum(serialize = "turned_away")]
    Rejected,
    /// A worker closed its session, or lost its connection while it had no stage.
    Disconnected,
    /// A worker joined the worker group of a stage.
    Joined,
    /// A member of a worker group failed or was evicted.
    Lost,
    /// A worker was reassigned to another run.
    Preempted,
    /// A worker group initialized a new process group.
    #[serde(rename = "regrouped")]
    #[strum(serialize = "regrouped")]
    Reconfigured,
}
