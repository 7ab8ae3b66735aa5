//! Immutable views of a run, from which any thread can build its status.
//!
//! Taking a snapshot copies one pointer per pipeline and per stage. Naming the stages, copying their histories and
//! ranking the trials are deferred to [`RunSnapshot::to_status`].

use std::sync::Arc;

use stemloop_core::attempt::{AttemptId, RunId};
use stemloop_core::job::Job;
use stemloop_core::stage::{StageKey, StageKind};
use stemloop_core::status::{RunState, RunStatus, StageState, StageStatus};

use super::{RunRevision, StateView};
use crate::config::StorePaths;
use crate::event::QueueEntry;
use crate::graph::{Graph, GraphSnapshot, Node, StageOutcome};
use crate::remaining_time::{estimate_run_seconds, estimate_stage_seconds};
use crate::run_table::{Run, RunPhase};
use crate::shard_group::build_queued_status;
use crate::stage_table::{PredictionStage, StageSnapshot};

/// The state of a run at one revision.
pub struct RunSnapshot {
    job: Arc<Job>,
    revision: RunRevision,
    content: Content,
}

enum Content {
    Active(Box<ActiveRunSnapshot>),
    Finalizing(Arc<RunStatus>),
    PersistFailed(Arc<RunStatus>),
}

/// The graph and the stages of a run that has not completed.
pub struct ActiveRunSnapshot {
    id: RunId,
    job: Arc<Job>,
    entry: QueueEntry,
    store: StorePaths,
    waiting_reason: Option<String>,
    graph: GraphSnapshot,
    /// Sorted by key.
    stages: Vec<(StageKey, StageSnapshot)>,
    /// The only stage of a prediction.
    prediction: Option<StageStatus>,
}

impl StateView<'_> {
    /// Returns a snapshot of `run`.
    pub fn create_run_snapshot(self, run: &Run) -> RunSnapshot {
        let content = match &run.phase {
            RunPhase::Active => Content::Active(Box::new(self.create_active_run_snapshot(run))),
            RunPhase::Finalizing(status) => Content::Finalizing(status.clone()),
            RunPhase::PersistFailed(status) => Content::PersistFailed(status.clone()),
        };
        RunSnapshot { job: run.job.clone(), revision: self.get_run_revision(run), content }
    }

    /// Returns a snapshot of the active run `run`.
    pub fn create_active_run_snapshot(self, run: &Run) -> ActiveRunSnapshot {
        let get_stage = |key| self.stages.get_stage(key).expect("a run's stages are in the table");
        let prediction = run.job.prediction.as_ref().map(|prediction| {
            let stage = self.stages.get_prediction(PredictionStage::compute_key(&run.id));
            stage.map_or_else(|| build_queued_status(prediction), |stage| stage.group.build_status())
        });
        let graph_keys = run.stage_index.iter_keys().filter(|_| prediction.is_none());
        ActiveRunSnapshot {
            id: run.id.clone(),
            job: run.job.clone(),
            entry: run.entry.clone(),
            store: self.store.clone(),
            waiting_reason: self.get_waiting_reason(run),
            graph: run.graph.as_ref().map(|graph| graph.create_snapshot()).unwrap_or_default(),
            stages: graph_keys.map(|key| (key, get_stage(key).create_snapshot())).collect(),
            prediction,
        }
    }
}

impl RunSnapshot {
    /// Returns the run's job.
    pub fn get_job(&self) -> &Arc<Job> {
        &self.job
    }

    /// Returns the revision that the snapshot represents.
    pub fn get_revision(&self) -> &RunRevision {
        &self.revision
    }

    /// Builds the run's status, in time linear in its size. A run is reported as running until its final status is
    /// stored, so that a client never sees a result that could still be lost.
    pub fn to_status(&self) -> RunStatus {
        match &self.content {
            Content::Active(snapshot) => snapshot.build_status(&snapshot.build_graph()),
            Content::Finalizing(status) => {
                RunStatus { state: RunState::Running, reason: None, model: None, ended_at: None, ..(**status).clone() }
            }
            Content::PersistFailed(status) => (**status).clone(),
        }
    }

    /// Builds the statuses of the running stages only.
    pub fn list_running_stages(&self) -> Vec<StageStatus> {
        let Content::Active(snapshot) = &self.content else { return Vec::new() };
        let is_running = |node: &&Node| {
            matches!(
                node.key.and_then(|key| snapshot.find_stage(key)),
                Some(StageSnapshot::Persisting(_) | StageSnapshot::Incomplete { state: StageState::Running, .. })
            )
        };
        let graph = snapshot.build_graph();
        graph.iter_nodes().filter(is_running).map(|node| snapshot.build_linked_stage_status(&graph, node)).collect()
    }
}

impl ActiveRunSnapshot {
    /// Returns the run's graph.
    pub fn build_graph(&self) -> Graph {
        self.graph.to_graph(&self.job)
    }

    /// Returns the outcome of the stage `key`.
    pub fn get_outcome(&self, key: StageKey) -> StageOutcome {
        match self.find_stage(key) {
            Some(StageSnapshot::Done(result)) => StageOutcome::Done(result.clone()),
            Some(StageSnapshot::Incomplete { state: StageState::Failed, .. }) => StageOutcome::Failed,
            _ => StageOutcome::Pending,
        }
    }

    /// Returns the run's status. `graph` must be from [`Self::build_graph`].
    pub fn build_status(&self, graph: &Graph) -> RunStatus {
        let prepare_stage = StageStatus {
            notes: self.job.provenance.data_notes.clone(),
            ..StageStatus::new("prepare".into(), StageKind::Prepare, StageState::Done)
        };
        let other_stages = graph.iter_nodes().map(|node| self.build_linked_stage_status(graph, node));
        let stages: Vec<StageStatus> =
            std::iter::once(prepare_stage).chain(other_stages).chain(self.prediction.clone()).collect();
        let leaderboard =
            self.job.sweep.as_ref().map(|sweep| graph.build_leaderboard(sweep, &|key| self.get_outcome(key)));
        RunStatus {
            state: if self.waiting_reason.is_some() { RunState::Waiting } else { RunState::Running },
            reason: self.waiting_reason.clone(),
            device_class: self
                .entry
                .device_class
                .as_ref()
                .map(|class| class.get_name(self.job.has_exported_network()).to_owned()),
            trials: leaderboard.unwrap_or_default(),
            remaining_seconds: match &self.prediction {
                Some(stage) => stage.remaining_seconds,
                None => estimate_run_seconds(&self.job, graph, &stages[1..], self.count_workers()),
            },
            ..RunStatus::new(AttemptId::from_key(&self.id).run_id, &self.job, stages)
        }
    }

    /// Returns the status of `node`, without the names of its dependencies.
    pub fn build_stage_status(&self, node: &Node) -> StageStatus {
        match node.key.and_then(|key| self.find_stage(key)) {
            None | Some(StageSnapshot::CacheLookup) => node.build_pending_status(),
            Some(StageSnapshot::Incomplete { state, progress, error }) => {
                let status = node.build_progress_status(*state, progress.step, &progress.history);
                let remaining_seconds = estimate_stage_seconds(&status, progress.worker_count);
                StageStatus { loss: progress.loss, error: error.clone(), remaining_seconds, ..status }
            }
            Some(StageSnapshot::Persisting(result)) => {
                node.build_progress_status(StageState::Running, result.steps, &result.history)
            }
            Some(StageSnapshot::Done(result)) => node.build_done_status(result, &self.entry.submission_id, &self.store),
        }
    }

    fn build_linked_stage_status(&self, graph: &Graph, node: &Node) -> StageStatus {
        StageStatus { dependencies: graph.list_dependency_names(node), ..self.build_stage_status(node) }
    }

    fn count_workers(&self) -> usize {
        let count_members = |stage: &StageSnapshot| match stage {
            StageSnapshot::Incomplete { progress, .. } => progress.worker_count,
            _ => 0,
        };
        self.stages.iter().map(|(_, stage)| count_members(stage)).sum()
    }

    fn find_stage(&self, key: StageKey) -> Option<&StageSnapshot> {
        let index = self.stages.binary_search_by_key(&key, |(key, _)| *key).ok()?;
        Some(&self.stages[index].1)
    }
}
