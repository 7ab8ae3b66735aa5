//! The scheduler's operations on runs: submission, graph updates, gates and completion.

use std::sync::Arc;

use stemloop_core::attempt::RunId;
use stemloop_core::error::format_error_chain;
use stemloop_core::job::Job;
use stemloop_core::log::{LogEntry, LogLevel};
use stemloop_core::status::RunState;

use super::Scheduler;
use crate::command::{Command, RunCompletion};
use crate::event::{CommandError, QueueEntry};
use crate::graph::GraphChanges;
use crate::policy::gates::GatePlan;
use crate::run_completion::{CompletionStep, build_stopped_completion, decide_completion};

impl Scheduler {
    pub(super) fn submit_run(&mut self, job: Arc<Job>, entry: QueueEntry) {
        let id = job.get_attempt_id().to_key();
        let log_entry = LogEntry::new(LogLevel::Progress, format!("submitted by {}", job.provenance.submitter));
        if self.runs.submit_run(&id, job, entry) {
            self.outbox.log_entry(self.now, [&id], log_entry);
            self.pin_device_classes();
        }
    }

    pub(super) fn pin_device_classes(&mut self) {
        let workers = self.workers.iter_workers().map(|(_, worker)| &*worker.info);
        for (run, device_class) in self.runs.pin_device_classes(workers) {
            self.outbox.push(Command::PinDeviceClass { run, device_class });
        }
        self.start_predictions();
    }

    /// Updates the graphs in which an outcome has changed, and completes each run that has no unfinished stage.
    pub(super) fn update_graphs(&mut self) {
        while let Some((id, changes)) = self.runs.update_next_graph(&|key| self.stages.get_outcome(key)) {
            self.apply_graph_changes(&id, changes);
            let Some(run) = self.runs.get_run(&id).filter(|run| run.stage_index.is_complete()) else { continue };
            match decide_completion(run, self.get_state()) {
                CompletionStep::PlanGates { pipeline_index, model_set } => {
                    let job = run.job.clone();
                    self.runs.start_gate_planning(&id);
                    self.outbox.push(Command::PlanGates { run: id, job, pipeline_index, model_set });
                }
                CompletionStep::WaitForGatePlan => {}
                CompletionStep::Finalize(completion) => self.finalize_run(&id, *completion),
            }
        }
    }

    fn apply_graph_changes(&mut self, id: &RunId, changes: GraphChanges) {
        for new_stage in changes.added {
            let key = new_stage.key;
            if self.stages.add_reference(id, new_stage) {
                let skip_verification_for = self.runs.get_run(id).map(|run| run.entry.submission_id.clone());
                self.outbox.push(Command::LoadStageResult { key, skip_verification_for });
            }
            self.index_stage(key);
            self.allocation.request_assignment();
        }
        for key in changes.removed {
            self.allocation.request_metering();
            self.remove_prediction(key);
            if let Some(old_phase) = self.stages.remove_reference(id, key) {
                self.release_group(key, old_phase, true);
            }
        }
    }

    pub(super) fn handle_gate_plan(&mut self, id: &RunId, plan: Result<Arc<GatePlan>, CommandError>) {
        if !self.runs.is_planning_gates(id) {
            return;
        }
        match plan {
            Ok(plan) => {
                let changes = self.runs.set_gate_plan(id, plan);
                self.apply_graph_changes(id, changes);
            }
            Err(error) => {
                let reason = format!("the gates cannot be evaluated: {}", format_error_chain(&*error));
                self.stop_run(id, RunState::Failed, reason);
            }
        }
    }

    pub(super) fn stop_run(&mut self, id: &RunId, final_state: RunState, reason: String) {
        if let Some(run) = self.runs.get_run(id).filter(|run| run.is_active()) {
            self.finalize_run(id, build_stopped_completion(run, self.get_state(), final_state, reason));
        }
    }

    pub(super) fn finalize_run(&mut self, id: &RunId, mut completion: RunCompletion) {
        let status = &mut completion.status;
        status.ended_at = Some(self.now.as_secs());
        status.cancel_unfinished_work();
        let reason = status.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
        let entry = LogEntry::new(LogLevel::Progress, format!("the run is {}{reason}", status.state));
        self.outbox.log_entry(self.now, [id], entry);
        self.record_cache_savings(id);
        let changes = self.runs.start_finalization(id, status.clone());
        self.apply_graph_changes(id, changes);
        self.outbox.push(Command::FinalizeRun(Box::new(completion)));
    }
}
