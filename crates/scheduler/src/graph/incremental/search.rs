//! Adds the batches of a search to the first rung.

use std::sync::Arc;

use stemloop_core::sweep::Sweep;

use super::{GraphChanges, IncrementalGraph, PipelineId};
use crate::graph::node::Node;
use crate::graph::sweep::suggest_next_batch;

impl IncrementalGraph {
    /// Adds the next batch once every trial is scored, and returns whether it did. If the score of a trial in an
    /// earlier batch has changed, because a result has been invalidated, it first removes all later batches and rungs,
    /// and appends their nodes to `replaced_nodes`.
    pub(super) fn update_search(
        &mut self,
        replaced_nodes: &mut Vec<Arc<[Arc<Node>]>>,
        changes: &mut GraphChanges,
    ) -> bool {
        let job = self.job.clone();
        let Some(sweep @ Sweep { search: Some(search), .. }) = &job.sweep else { return false };
        let Some(changed_trial) = self.rungs[0].take_first_changed_trial() else { return false };
        let batch_end = search.get_batch_end(changed_trial);
        if batch_end < self.points.len() {
            self.points.truncate(batch_end);
            self.rungs.truncate(1);
            self.rungs[0].remove_trials_from(batch_end);
            let first_id = PipelineId { rung: 0, index: sweep.get_pipeline_index(batch_end, 0, 0) };
            self.remove_pipelines_from(first_id, replaced_nodes);
        }
        let Some(scores) = self.rungs[0].list_final_scores() else { return false };
        changes.operation_count += scores.len();
        let Some(batch) = suggest_next_batch(search, &self.points, &scores) else { return false };
        self.points.extend(batch);
        self.add_trials(0, batch_end..self.points.len());
        true
    }
}
