//! Indices and totals over the stages of one run, so that no event needs to scan them.

use std::collections::{BTreeMap, BTreeSet};

use stemloop_core::stage::StageKey;
use stemloop_core::status::StageState;

use crate::stage_table::{StagePriority, StageSummary};

/// The unblocked stages of a run. Every other field is derived from `summaries`.
#[derive(Debug, Default, PartialEq)]
pub struct StageIndex {
    summaries: BTreeMap<StageKey, StageSummary>,
    /// The active stages without a worker.
    queue: BTreeSet<StagePriority>,
    running_keys: BTreeSet<StageKey>,
    done_count: usize,
    failed_count: usize,
    waiting_count: usize,
    device_nanoseconds: u128,
    worker_demand: usize,
}

impl StageIndex {
    /// Inserts or replaces the summary of the stage `key`.
    pub fn insert(&mut self, key: StageKey, summary: StageSummary) {
        if self.summaries.get(&key) == Some(&summary) {
            return;
        }
        self.remove(key);
        self.summaries.insert(key, summary);
        self.queue.extend(summary.queue_priority);
        if summary.state == StageState::Running {
            self.running_keys.insert(key);
        }
        self.done_count += usize::from(summary.state == StageState::Done);
        self.failed_count += usize::from(summary.state == StageState::Failed);
        self.waiting_count += usize::from(summary.is_waiting_for_prefix);
        self.device_nanoseconds += u128::from(summary.device_nanoseconds);
        self.worker_demand += summary.worker_demand;
    }

    /// Removes the stage `key`, if it is present.
    pub fn remove(&mut self, key: StageKey) {
        let Some(summary) = self.summaries.remove(&key) else { return };
        if let Some(priority) = &summary.queue_priority {
            self.queue.remove(priority);
        }
        self.running_keys.remove(&key);
        self.done_count -= usize::from(summary.state == StageState::Done);
        self.failed_count -= usize::from(summary.state == StageState::Failed);
        self.waiting_count -= usize::from(summary.is_waiting_for_prefix);
        self.device_nanoseconds -= u128::from(summary.device_nanoseconds);
        self.worker_demand -= summary.worker_demand;
    }

    /// Returns the keys of all stages, in ascending order.
    pub fn iter_keys(&self) -> impl ExactSizeIterator<Item = StageKey> {
        self.summaries.keys().copied()
    }

    /// Returns the keys of the active stages without a worker, by descending priority.
    pub fn iter_queued_keys(&self) -> impl Iterator<Item = StageKey> {
        self.queue.iter().rev().map(|priority| priority.key)
    }

    /// Returns the keys of the stages that have workers or whose result is being stored.
    pub fn iter_running_keys(&self) -> impl Iterator<Item = StageKey> {
        self.running_keys.iter().copied()
    }

    /// Returns whether every stage is done or has failed.
    pub fn is_complete(&self) -> bool {
        self.done_count + self.failed_count == self.summaries.len()
    }

    /// Returns whether any stage waits for another to compute its next steps.
    pub fn is_waiting_for_prefix(&self) -> bool {
        self.waiting_count > 0
    }

    /// Returns the number of stages that are done.
    pub fn get_done_count(&self) -> usize {
        self.done_count
    }

    /// Returns the device time of the stages that were not cached, in seconds.
    pub fn get_device_seconds(&self) -> f64 {
        self.device_nanoseconds as f64 / 1e9
    }

    /// Returns the number of workers that the active stages could keep busy. It is 0 only if none needs a worker.
    pub fn get_worker_demand(&self) -> usize {
        self.worker_demand
    }
}
