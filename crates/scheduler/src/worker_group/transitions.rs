//! The transition that follows each round, once every member has returned a result.

use std::collections::BTreeMap;
use std::sync::Arc;

use stemloop_core::decoding::Decoding;
use stemloop_core::log::{LogEntry, LogLevel, WorkerEvent};
use stemloop_core::metrics::Scores;
use stemloop_core::protocol::{
    FinalizeResult, FinalizeStage, InitProcessGroup, MetricSums, ProcessGroupConfig, ReplicaState, TaskKind,
    TaskOutcome, TrainResult, TrainSteps, TrainingProgress, Validate, ValidationResult,
};
use stemloop_core::results::{LossSample, StageResult, TrainedModel};
use stemloop_core::stage::StageSpec;
use stemloop_core::telemetry::StepSeconds;

use super::recovery_source::{RecoveryDecision, select_recovery_source};
use super::step_timer::{SMOOTHING_WEIGHT, normalize_throughputs, update_moving_average};
use super::{EvictionReason, GroupContext, GroupEvent, Phase, WorkerGroup};
use crate::policy::nccl::get_nccl_gpus;
use crate::policy::training_schedule::{NextAction, TrainingSchedule, build_validation};

/// The number of times that a stage may roll back to a checkpoint because its replicas diverged.
const MAX_ROLLBACKS: u32 = 3;
/// The loss curve is sent with every task, so its length is bounded regardless of the number of steps.
const MAX_LOSS_SAMPLES: u64 = 200;

impl WorkerGroup {
    /// Performs the transition of the current phase, unless a member's result is outstanding.
    pub(super) fn end_round_if_complete(&mut self, context: &mut GroupContext) {
        if self.members.iter().any(|member| member.pending_task_id.is_some()) {
            return;
        }
        // Evaluates to the members' results in rank order. Fails the stage if one is not of the given variant.
        macro_rules! collect_results {
            ($variant:path) => {{
                let mut results = Vec::with_capacity(self.members.len());
                for member in &self.members {
                    let Some($variant(result)) = &member.outcome else {
                        let reason = format!("the result of worker {} does not match its task", member.info.name);
                        return self.fail_stage(reason);
                    };
                    results.push(Clone::clone(result));
                }
                results
            }};
        }
        match self.phase {
            Phase::LoadStage => self.handle_stage_loaded(&collect_results!(TaskOutcome::ReplicaState), context),
            Phase::InitProcessGroup { source_rank } => {
                self.handle_group_initialized(&collect_results!(TaskOutcome::ReplicaState)[source_rank], context);
            }
            Phase::TrainSteps { end_step } => {
                self.handle_train_results(end_step, &collect_results!(TaskOutcome::Train), context);
            }
            Phase::Validate => self.handle_validation_results(&collect_results!(TaskOutcome::Validation), context),
            Phase::FinalizeStage => self.handle_final_results(collect_results!(TaskOutcome::Finalize), context),
            Phase::SaveCheckpoint => self.release_preempted_workers(context),
            Phase::SavePrefix => {
                self.prefix_state.checkpoint_step = self.step;
                self.schedule_next_task(false, context);
            }
            Phase::Backoff { .. } => {}
        }
    }

    fn handle_stage_loaded(&mut self, replicas: &[ReplicaState], context: &mut GroupContext) {
        if self.resolve_collective_failure(replicas, context) {
            return self.reconfigure_group(context);
        }
        let (source_rank, broadcast_state) = match select_recovery_source(replicas, self.divergence_detected) {
            RecoveryDecision::Source { rank, broadcast_state } => (rank, broadcast_state),
            RecoveryDecision::DivergedRanks(ranks) => {
                let diverged: Vec<_> = ranks.iter().map(|&rank| (self.members[rank].id, replicas[rank].step)).collect();
                for (id, step) in diverged {
                    let message = format!("its weights differ from its peers' at step {step}");
                    self.evict_worker(id, EvictionReason::Faulty, message);
                }
                return self.reconfigure_group(context);
            }
            RecoveryDecision::NoMajority => {
                self.rollback_required = true;
                (0, true)
            }
        };
        if self.rollback_required {
            let names: Vec<&str> = self.members.iter().map(|member| member.info.name.as_str()).collect();
            let error = format!("the weights of workers {} differ, with no majority", names.join(", "));
            if self.rollback_count == MAX_ROLLBACKS {
                let reason = format!("{error}, after {MAX_ROLLBACKS} rollbacks; one of them has faulty hardware");
                return self.fail_stage(reason);
            }
            self.log_event(LogEntry::new(LogLevel::Warning, format!("{error}; rolling back to the checkpoint")));
        }
        // At step 0, another stage may have saved a prefix checkpoint since the previous check.
        let is_source_behind = replicas[source_rank].step < self.step.max(1);
        let task = InitProcessGroup {
            group: self.configure_process_group(context),
            source_rank,
            broadcast_state,
            load_checkpoint: !self.checkpoint_checked || self.rollback_required || is_source_behind,
            reset_state: self.rollback_required,
        };
        self.start_round(Phase::InitProcessGroup { source_rank }, context, |rank| {
            let group = ProcessGroupConfig { rank, ..task.group.clone() };
            TaskKind::InitProcessGroup(InitProcessGroup { group, ..task })
        });
    }

    /// Selects the backend of a new process group of the current members, and returns the configuration of rank 0.
    fn configure_process_group(&mut self, context: &mut GroupContext) -> ProcessGroupConfig {
        context.outbox.counters.generations += 1;
        self.has_trained = false;
        for member in self.members.iter_mut().filter(|member| member.info.device_class.is_gpu) {
            member.has_trained = false;
            member.has_validated = false;
        }
        let infos: Vec<_> = self.members.iter().map(|member| &*member.info).collect();
        let gpus = get_nccl_gpus(&infos);
        self.nccl_retry_time = gpus.as_ref().and_then(|gpus| context.nccl_fallback.get_retry_time(gpus, context.now));
        self.nccl_gpus = gpus.filter(|_| self.nccl_retry_time.is_none());
        context.outbox.create_process_group(&infos, self.nccl_gpus.is_some())
    }

    fn handle_group_initialized(&mut self, source: &ReplicaState, context: &mut GroupContext) {
        self.record_reused_steps(source);
        self.merge_history(source);
        if source.step > self.step {
            self.record_progress(source.step);
        }
        if self.checkpoint_checked {
            let message = format!("reconfigured at step {} with world size {}", source.step, self.members.len());
            self.log_event(LogEntry::new(LogLevel::Progress, message).with_worker_event(WorkerEvent::Reconfigured));
        } else if source.step > 0 {
            self.log_event(LogEntry::new(LogLevel::Info, format!("resuming at step {}", source.step)));
        }
        self.rollback_count += u32::from(self.rollback_required);
        self.step = source.step;
        self.checkpoint_checked = true;
        self.divergence_detected = false;
        self.rollback_required = false;
        self.step_timer.record_reconfiguration();
        self.size_search.record_initialization(context.now - self.round_start_time);
        tracing::debug!("{}: initialized {} ranks at step {}", self.stage_name, self.members.len(), self.step);
        self.schedule_next_task(true, context);
    }

    /// Merges the history that `source` holds into the group's, and discards the entries after `source.step`.
    fn merge_history(&mut self, source: &ReplicaState) {
        let history = Arc::make_mut(&mut self.history);
        let source_history = &*source.progress.history;
        // Validations are deterministic, so both lists are prefixes of one sequence. The group's may be longer, by a
        // validation that the workers have not received, or by those of steps that are now repeated.
        history.validations.retain(|validation| validation.step <= source.step);
        if source_history.validations.len() > history.validations.len() {
            history.validations = source_history.validations.clone();
        }
        if source_history.train_seconds > history.train_seconds {
            history.train_seconds = source_history.train_seconds;
            history.device_seconds = source_history.device_seconds;
            history.sequences_by_worker = source_history.sequences_by_worker.clone();
            history.loss_curve = source_history.loss_curve.clone();
            history.telemetry = source_history.telemetry;
        }
        history.loss_curve.retain(|sample| sample.step <= source.step);
    }

    fn handle_train_results(&mut self, end_step: u64, results: &[TrainResult], context: &mut GroupContext) {
        let step_count = end_step - self.step;
        self.step_timer.record_round(step_count, context.now - self.round_start_time);
        self.record_step_seconds(step_count, results);
        self.update_size_limits(end_step, results, context);
        self.record_collective_success(context);
        self.has_trained = true;
        let history = Arc::make_mut(&mut self.history);
        for (member, result) in self.members.iter_mut().zip(results) {
            member.has_trained = true;
            let busy_seconds = result.input_wait_seconds + result.compute_seconds;
            let is_measured = result.cost > 0.0 && busy_seconds > 0.0;
            member.throughput =
                is_measured.then(|| update_moving_average(member.throughput, result.cost / busy_seconds));
            *history.sequences_by_worker.entry(member.info.name.clone()).or_default() += result.sequence_count;
            context.outbox.counters.sequences += result.sequence_count;
        }
        context.outbox.counters.steps += step_count;
        let loss = results[0].loss;
        let stride = Self::get_loss_sample_stride(&self.spec);
        if history.loss_curve.last().is_none_or(|latest| latest.step / stride < end_step / stride) {
            let learning_rate = TrainingSchedule::new(&self.spec, &history.validations).get_learning_rate(end_step - 1);
            let sample = LossSample { step: end_step, loss: loss as f32, learning_rate: learning_rate as f32 };
            history.loss_curve.push(sample);
        }
        self.step = end_step;
        self.loss = Some(loss);
        tracing::debug!("{}: {} trained to step {end_step}", self.stage_name, results.len());
        self.record_progress(end_step);
        self.schedule_next_task(false, context);
    }

    /// Returns the number of steps per sample of the loss curve.
    pub(super) fn get_loss_sample_stride(spec: &StageSpec) -> u64 {
        spec.get_max_steps().div_ceil(MAX_LOSS_SAMPLES)
    }

    fn record_step_seconds(&mut self, step_count: u64, results: &[TrainResult]) {
        // JSON cannot store a number that is not finite.
        let get_mean = |seconds: f64| if seconds.is_finite() { seconds / step_count as f64 } else { 0.0 };
        let get_step_seconds = |result: &TrainResult| StepSeconds {
            input_wait: get_mean(result.input_wait_seconds),
            compute: get_mean(result.compute_seconds),
            all_reduce: get_mean(result.all_reduce_seconds),
            update: get_mean(result.update_seconds),
        };
        let samples: Vec<_> = results.iter().map(get_step_seconds).collect();
        Arc::make_mut(&mut self.history).telemetry.record_steps(step_count, &samples);
        for (member, sample) in self.members.iter_mut().zip(samples) {
            member.step_seconds.get_or_insert(sample).add_sample(&sample, SMOOTHING_WEIGHT);
        }
    }

    fn handle_validation_results(&mut self, results: &[ValidationResult], context: &mut GroupContext) {
        if results.iter().any(|result| result.weights_sha256 != results[0].weights_sha256) {
            return self.handle_divergence(context);
        }
        let candidates = Decoding::list_candidates(&self.spec.architecture.network);
        let mut sums_by_decoding = vec![MetricSums::default(); candidates.len()];
        for result in results {
            for (total, &sums) in sums_by_decoding.iter_mut().zip(&result.sums_by_decoding) {
                *total += sums;
            }
        }
        let Some(validation) = build_validation(self.step, &candidates, &sums_by_decoding) else {
            let expected_count = self.spec.dataset.valid_count;
            return self.fail_stage(format!("the dataset has no validation records, expected {expected_count}"));
        };
        let logged_note_count = self.get_schedule().list_notes(false).len();
        Arc::make_mut(&mut self.history).validations.push(validation);
        let Scores { loss, f1, .. } = validation.scores;
        let message =
            format!("step {}/{}, validation loss {loss:.4}, F1 {f1:.3}", self.step, self.spec.get_max_steps());
        self.log_event(LogEntry::new(LogLevel::Progress, message));
        for note in self.get_schedule().list_notes(false).into_iter().skip(logged_note_count) {
            self.log_event(LogEntry::new(LogLevel::Progress, note));
        }
        for member in &mut self.members {
            member.has_validated = true;
        }
        self.record_progress(self.step);
        self.schedule_next_task(true, context);
    }

    fn handle_final_results(&mut self, results: Vec<FinalizeResult>, context: &mut GroupContext) {
        let weights = results[0].weights_sha256;
        if results.iter().any(|result| result.weights_sha256 != weights) {
            // These are the best epoch's weights. `LoadStage` compares only the current ones, and would find no
            // mismatch.
            self.rollback_required = true;
            return self.handle_divergence(context);
        }
        self.record_collective_success(context);
        self.record_elapsed_time(context.now);
        let mut total_sums = MetricSums::default();
        let mut sums_by_family = BTreeMap::<String, MetricSums>::new();
        for (family, sums) in results.into_iter().flat_map(|result| result.sums_by_family) {
            total_sums += sums;
            *sums_by_family.entry(family).or_default() += sums;
        }
        let spec = &self.spec;
        let schedule = self.get_schedule();
        let valid = schedule.get_best_validation().map(|best| best.scores);
        let inherited_datasets = spec.initial_weights.iter().flat_map(|initial| initial.trained_on.iter().copied());
        let result = StageResult {
            model: TrainedModel {
                architecture: spec.architecture.clone(),
                weights,
                decoding: schedule.get_decoding(),
                valid_f1: valid.map(|scores| scores.f1),
                trained_on: inherited_datasets.chain([spec.dataset.blob]).collect(),
            },
            family: spec.family.clone(),
            dataset: spec.dataset,
            steps: self.step,
            history: (*self.history).clone(),
            valid,
            test: total_sums.to_scores(),
            test_by_family: sums_by_family
                .into_iter()
                .filter_map(|(family, sums)| Some((family, sums.to_scores()?)))
                .collect(),
            computed_for: Vec::new(),
        };
        self.events.push(GroupEvent::Finished(Box::new(result)));
    }

    /// Starts the next round. All members hold the same state; `checksums_verified` is whether the previous round
    /// confirmed that.
    fn schedule_next_task(&mut self, checksums_verified: bool, context: &mut GroupContext) {
        let now = context.now;
        self.record_elapsed_time(now);
        let spec = self.spec.clone();
        let history = self.history.clone();
        let schedule = TrainingSchedule::new(&spec, &history.validations);
        if let Some(task) = self.build_prefix_task(&schedule, context) {
            return self.start_round(Phase::SavePrefix, context, |_| task.clone());
        }
        let action = schedule.get_next_action(self.step);
        if action != NextAction::Validate {
            self.prefix_state.settled_step = self.step;
        }
        let progress = TrainingProgress { best_step: schedule.get_best_step(self.step), history: history.clone() };
        if action != NextAction::Finalize {
            let is_nccl_retry_due = self.nccl_retry_time.is_some_and(|retry_time| retry_time <= now);
            if is_nccl_retry_due || self.joining_members.iter().any(|member| member.outcome.is_some()) {
                return self.reconfigure_group(context);
            }
            if self.members.iter().any(|member| member.release_requested) {
                return self.start_release(progress, checksums_verified, context);
            }
        }
        let throughputs: Vec<_> = self.members.iter().map(|member| member.throughput).collect();
        let relative_throughputs = normalize_throughputs(&throughputs);
        let (phase, task) = match action {
            NextAction::Validate => (Phase::Validate, TaskKind::Validate(Validate { relative_throughputs })),
            NextAction::Finalize => {
                let task = FinalizeStage { progress, relative_throughputs, decoding: schedule.get_decoding() };
                (Phase::FinalizeStage, TaskKind::FinalizeStage(task))
            }
            NextAction::Train { end_step } => {
                let end_step = end_step.min(self.step + self.step_timer.get_steps_per_round());
                let end_step = end_step.min(self.find_next_prefix_step(context));
                let last_checkpoint_time = self.last_checkpoint_time.get_or_insert(now);
                let save_checkpoint = self.step > 0 && now - *last_checkpoint_time >= self.checkpoint_interval;
                if save_checkpoint {
                    *last_checkpoint_time = now;
                }
                let task = TrainSteps {
                    progress,
                    first_step: self.step,
                    learning_rates: (self.step..end_step).map(|step| schedule.get_learning_rate(step)).collect(),
                    relative_throughputs,
                    trainable_layers: schedule.get_trainable_layers(),
                    save_checkpoint,
                };
                (Phase::TrainSteps { end_step }, TaskKind::TrainSteps(task))
            }
        };
        self.start_round(phase, context, |_| task.clone());
    }

    fn get_schedule(&self) -> TrainingSchedule<'_> {
        TrainingSchedule::new(&self.spec, &self.history.validations)
    }

    fn record_progress(&mut self, step_count: u64) {
        self.failures.record_progress(step_count);
        self.last_store_error = None;
        self.step_timer.record_progress();
    }
}
