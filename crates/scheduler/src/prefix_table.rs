//! The active stages by prefix, so that stages with the same first steps do not compute them concurrently.
//!
//! A stage without workers waits while a stage with workers has yet to compute steps that both need. That stage saves
//! a checkpoint where the waiting stage's prefix ends. Only a stage without workers waits, and only for one that has
//! some, so there is no deadlock, and a stage that fails, is cancelled or is preempted blocks no other.

use std::collections::{BTreeMap, HashMap};

use stemloop_core::prefix::{Prefix, PrefixKey};
use stemloop_core::stage::StageKey;

/// The active stages of each prefix.
#[derive(Default)]
pub struct PrefixTable {
    stages_by_prefix: HashMap<PrefixKey, BTreeMap<StageKey, Entry>>,
}

/// The state of an active stage that concerns the other stages of its prefix.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PrefixProgress {
    /// The stage's prefix.
    pub prefix: Prefix,
    /// The step up to which the stage has trained, and has saved each prefix checkpoint that was due.
    pub settled_step: u64,
    /// Whether it has a worker.
    pub is_running: bool,
}

struct Entry {
    progress: PrefixProgress,
    is_waiting: bool,
}

impl PrefixTable {
    /// Adds or updates the stage `key`. Returns each stage that starts or stops waiting, with whether it now waits.
    pub fn update_stage(&mut self, key: StageKey, progress: PrefixProgress) -> Vec<(StageKey, bool)> {
        let stages = self.stages_by_prefix.entry(progress.prefix.key).or_default();
        if stages.get(&key).is_some_and(|entry| entry.progress == progress) {
            return Vec::new();
        }
        stages.entry(key).or_insert(Entry { progress, is_waiting: false }).progress = progress;
        update_waiting_stages(stages)
    }

    /// Removes the stage `key`. The result is that of [`Self::update_stage`].
    pub fn remove_stage(&mut self, key: StageKey, prefix: PrefixKey) -> Vec<(StageKey, bool)> {
        let Some(stages) = self.stages_by_prefix.get_mut(&prefix) else { return Vec::new() };
        stages.remove(&key);
        let changes = update_waiting_stages(stages);
        if stages.is_empty() {
            self.stages_by_prefix.remove(&prefix);
        }
        changes
    }

    /// Returns the step at which the prefix of each active stage with the key `prefix` ends.
    pub fn list_end_steps(&self, prefix: PrefixKey) -> Vec<u64> {
        let entries = self.stages_by_prefix.get(&prefix).into_iter().flat_map(BTreeMap::values);
        entries.map(|entry| entry.progress.prefix.step_count).collect()
    }

    /// Returns the number of stages.
    pub fn count_stages(&self) -> usize {
        self.stages_by_prefix.values().map(BTreeMap::len).sum()
    }
}

fn update_waiting_stages(stages: &mut BTreeMap<StageKey, Entry>) -> Vec<(StageKey, bool)> {
    let is_producer =
        |progress: &PrefixProgress| progress.is_running && progress.settled_step < progress.prefix.step_count;
    let producers: Vec<PrefixProgress> = stages.values().map(|entry| entry.progress).filter(is_producer).collect();
    let mut changes = Vec::new();
    for (&key, entry) in stages {
        let PrefixProgress { prefix, settled_step, is_running } = entry.progress;
        let has_common_steps_left = |producer: &PrefixProgress| {
            settled_step.max(producer.settled_step) < prefix.step_count.min(producer.prefix.step_count)
        };
        let is_waiting = !is_running && producers.iter().any(has_common_steps_left);
        if is_waiting != entry.is_waiting {
            entry.is_waiting = is_waiting;
            changes.push((key, is_waiting));
        }
    }
    changes
}
