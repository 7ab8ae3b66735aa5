//! A mock worker: it follows the worker protocol, with a hash in place of weights.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use stemloop_core::Digest;
use stemloop_core::decoding::Decoding;
use stemloop_core::lr_schedule::LrSchedule;
use stemloop_core::optimizer::TrainableLayers;
use stemloop_core::prediction::{PredictShard, ShardResult};
use stemloop_core::prefix::PrefixKey;
use stemloop_core::protocol::{
    FailureKind, FinalizeResult, FinalizeStage, HealthCheckResult, InitProcessGroup, MetricSums, ProcessGroupConfig,
    ReplicaState, SavePrefix, Task, TaskFailure, TaskKind, TaskOutcome, TaskResult, TrainResult, TrainSteps,
    TrainingProgress, ValidationResult,
};
use stemloop_core::results::History;
use stemloop_core::stage::{StageKey, StageSpec, StageTask};

use crate::device::{DeviceFaults, NcclFault, StepModel, StepTicks, TICKS_PER_SECOND};
use crate::fault_counts::{FaultCounts, FaultKind};

/// The step number under which the barrier of a process group's initialization is stored.
const INIT_BARRIER: u64 = u64::MAX;
/// Added to the step number of the barrier that precedes a prefix checkpoint.
const PREFIX_BARRIER_OFFSET: u64 = 1 << 62;

/// The training state of one rank, which is also the content of a checkpoint.
#[derive(Clone, Debug, Default)]
pub struct Replica {
    pub step: u64,
    pub weights: u64,
    best_weights: u64,
    progress: TrainingProgress,
    divergence_detected: bool,
}

pub struct LoadedStage {
    pub spec: Arc<StageSpec>,
    pub key: StageKey,
    pub replica: Replica,
}

/// Each rank's contribution to a collective.
type Contributions = BTreeMap<usize, Option<Replica>>;

/// The state that all workers share: the store and the collectives.
#[derive(Default)]
pub struct SharedState {
    pub is_store_down: bool,
    /// If `None`, a step takes only the tick of its barrier.
    pub step_model: Option<StepModel>,
    pub nccl_fault: Option<NcclFault>,
    pub fault_counts: FaultCounts,
    /// The steps of all groups, including repeated ones.
    pub step_count: u64,
    /// By stage and step.
    pub checkpoints: BTreeMap<StageKey, BTreeMap<u64, Replica>>,
    /// By prefix and step.
    pub prefixes: BTreeMap<PrefixKey, BTreeMap<u64, Replica>>,
    /// Whether no prefix checkpoint is stored, so that every stage computes all of its steps.
    pub discards_prefixes: bool,
    /// The stored weights, by digest.
    pub blobs: BTreeMap<Digest, u64>,
    /// How many times each output of a prediction was computed, by input and key.
    pub shard_outputs: BTreeMap<(Digest, StageKey), usize>,
    /// By process group and step.
    barriers: BTreeMap<(String, u64), Contributions>,
    /// The process groups that a member has left, whose collectives fail.
    aborted_groups: BTreeSet<String>,
}

#[derive(Default)]
pub struct MockWorker {
    pub stage: Option<LoadedStage>,
    pub process_group: Option<ProcessGroupConfig>,
    pub task: Option<Task>,
    pub progress_counter: u64,
    pub blocked_on_collective: bool,
    pub faults: DeviceFaults,
    /// The number of ticks since its device failed. Its state is then invalid, and the process must exit.
    pub ticks_since_device_error: Option<u64>,
    /// Whether it has completed a step in its current process group.
    has_trained: bool,
    /// Whether it has completed a validation in its current process group.
    has_validated: bool,
    /// The ticks that it has spent on the current step.
    step_ticks: u64,
}

/// `Ok(None)` while the task needs more ticks.
type TaskPoll = Result<Option<TaskOutcome>, FailureKind>;

impl MockWorker {
    /// Executes one tick of the current task. If `is_partitioned`, the worker cannot reach its peers.
    pub fn poll_task(&mut self, shared: &mut SharedState, is_partitioned: bool) -> Option<TaskResult> {
        let task = self.task.take()?;
        self.blocked_on_collective = false;
        let poll = match &task.kind {
            TaskKind::LoadStage(load) => self.load_stage(&load.spec, shared),
            TaskKind::InitProcessGroup(init) => self.init_process_group(init, shared, is_partitioned),
            TaskKind::TrainSteps(train) => self.train_step(train, shared, is_partitioned),
            TaskKind::Validate(_) => Ok(self.validate_weights(shared)),
            TaskKind::FinalizeStage(finalize) => self.finalize_stage(finalize, shared),
            TaskKind::SaveCheckpoint(save) => self.save_checkpoint(&save.progress, shared),
            TaskKind::SavePrefix(save) => self.save_prefix(save, shared, is_partitioned),
            TaskKind::HealthCheck(_) => {
                let timing = HealthCheckResult { bytes: 1024, seconds: 0.5 };
                shared.check_store().map(|()| Some(TaskOutcome::HealthCheck(timing)))
            }
            TaskKind::PredictShard(shard) => self.predict_shard(shard, shared),
            TaskKind::UnloadStage(unload) => {
                if unload.save_checkpoint {
                    self.save_final_checkpoint(shared);
                }
                self.leave_process_group(shared);
                self.stage = None;
                return None;
            }
        };
        let outcome = match poll {
            Ok(Some(outcome)) => outcome,
            Ok(None) => {
                self.task = Some(task);
                return None;
            }
            Err(kind) => {
                self.leave_process_group(shared);
                TaskOutcome::Failure(TaskFailure { kind, message: format!("{kind:?}") })
            }
        };
        Some(TaskResult { task_id: task.id, outcome })
    }

    pub fn leave_process_group(&mut self, shared: &mut SharedState) {
        shared.aborted_groups.extend(self.process_group.take().map(|group| group.name));
        self.faults.cancel_delay();
        self.has_trained = false;
        self.has_validated = false;
        self.step_ticks = 0;
    }

    /// On rank 0, tries to save a checkpoint before the worker leaves its stage.
    pub fn save_final_checkpoint(&mut self, shared: &mut SharedState) {
        if let (Some(stage), Some(ProcessGroupConfig { rank: 0, .. })) = (&self.stage, &self.process_group) {
            shared.put_checkpoint(stage.key, &stage.replica);
        }
    }

    /// Returns the number of steps that it has applied to its loaded stage.
    pub fn get_step(&self) -> Option<u64> {
        self.stage.as_ref().map(|stage| stage.replica.step)
    }

    fn load_stage(&mut self, spec: &Arc<StageSpec>, shared: &mut SharedState) -> TaskPoll {
        self.leave_process_group(shared);
        let key = spec.compute_key();
        self.stage.take_if(|stage| stage.key != key);
        if self.stage.is_none() {
            self.stage = Some(LoadedStage { spec: spec.clone(), key, replica: shared.create_replica(spec)? });
        }
        let replica = &self.stage.as_ref().unwrap().replica;
        let state = ReplicaState { weights_sha256: Some(compute_digest(replica.weights)), ..replica.to_state() };
        Ok(Some(TaskOutcome::ReplicaState(state)))
    }

    fn init_process_group(
        &mut self,
        task: &InitProcessGroup,
        shared: &mut SharedState,
        is_partitioned: bool,
    ) -> TaskPoll {
        let LoadedStage { spec, key, replica } = self.stage.as_mut().unwrap();
        let group = &task.group;
        let is_source = group.rank == task.source_rank;
        if self.process_group.is_none() {
            self.process_group = Some(group.clone());
            if task.reset_state {
                *replica = shared.create_replica(spec)?;
            }
            if is_source && task.load_checkpoint {
                shared.check_store()?;
                let latest = shared.checkpoints.get(key).and_then(|by_step| by_step.values().next_back());
                *replica = latest.filter(|latest| latest.step > replica.step).unwrap_or(replica).clone();
                if let Some(checkpoint) = shared.find_prefix_checkpoint(spec).filter(|found| found.step > replica.step)
                {
                    replica.restore_prefix_checkpoint(checkpoint);
                }
            }
            return Ok(None);
        }
        let contributions = shared.barriers.get(&(group.name.clone(), INIT_BARRIER));
        let has_arrived = contributions.is_some_and(|contributions| contributions.contains_key(&group.rank));
        self.blocked_on_collective = true;
        if !has_arrived
            && self.faults.poll_initialization(group.backend, shared.nccl_fault, &mut shared.fault_counts)?
        {
            return Ok(None);
        }
        let contribution = (is_source && (task.broadcast_state || task.load_checkpoint)).then(|| replica.clone());
        let Some(contributions) = shared.poll_all_gather(group, INIT_BARRIER, contribution, is_partitioned)? else {
            return Ok(None);
        };
        self.blocked_on_collective = false;
        if task.broadcast_state && !is_source {
            verify_collective(&mut self.faults, shared)?;
        }
        let source = contributions[&task.source_rank].as_ref().unwrap_or(replica);
        *replica = Replica { divergence_detected: false, ..source.clone() };
        Ok(Some(TaskOutcome::ReplicaState(replica.to_state())))
    }

    fn train_step(&mut self, task: &TrainSteps, shared: &mut SharedState, is_partitioned: bool) -> TaskPoll {
        let (Some(LoadedStage { spec, key, replica }), Some(group)) = (&mut self.stage, &self.process_group) else {
            panic!("received TrainSteps without a process group")
        };
        let step_index = replica.step.checked_sub(task.first_step).expect("TrainSteps must not skip steps") as usize;
        if step_index == 0 {
            replica.apply_progress(&task.progress);
        }
        let counts = &mut shared.fault_counts;
        if !self.has_trained && self.faults.poll_first_pass(false, counts) {
            return Ok(None);
        }
        if counts.take_pending(&mut self.faults.device_error, FaultKind::DeviceError) {
            // Invalid state that appears to be ahead of every peer's.
            replica.weights = !replica.weights;
            replica.step += 1;
            self.ticks_since_device_error.get_or_insert(0);
            return Err(FailureKind::Device);
        }
        if counts.take_pending(&mut self.faults.allocation_failure, FaultKind::AllocationFailure) {
            return Err(FailureKind::OutOfMemory);
        }
        let duration = shared.step_model.map(|step_model| step_model(spec, group.world_size as u64));
        self.step_ticks += 1;
        if duration.is_some_and(|ticks| self.step_ticks < ticks.compute + ticks.all_reduce) {
            return Ok(None);
        }
        // Corrupt the weights only when peers will compare them: corruption on a single rank is undetectable.
        let is_last_to_arrive = shared
            .barriers
            .get(&(group.name.clone(), replica.step))
            .is_some_and(|arrived| !arrived.contains_key(&group.rank) && arrived.len() + 1 == group.world_size);
        let is_detectable = is_last_to_arrive && !is_partitioned;
        if is_detectable && counts.take_pending(&mut self.faults.corrupt_memory, FaultKind::CorruptMemory) {
            replica.weights ^= 1;
        }
        let Some(peers) = shared.poll_all_gather(group, replica.step, Some(replica.clone()), is_partitioned)? else {
            self.blocked_on_collective = true;
            return Ok(None);
        };
        if group.world_size > 1 {
            verify_collective(&mut self.faults, shared)?;
        }
        if peers.values().flatten().any(|peer| peer.weights != replica.weights) {
            replica.divergence_detected = true;
            return Err(FailureKind::Diverged);
        }
        if step_index == 0 && task.save_checkpoint && group.rank == 0 {
            shared.put_checkpoint(*key, replica);
        }
        let is_head_only = task.trainable_layers == TrainableLayers::Head;
        let learning_rate_bits = task.learning_rates[step_index].to_bits();
        replica.weights = compute_hash((replica.weights, replica.step, learning_rate_bits, is_head_only));
        replica.step += 1;
        shared.step_count += u64::from(group.rank == 0);
        self.progress_counter += 1;
        self.has_trained = true;
        self.step_ticks = 0;
        let step_count = task.learning_rates.len();
        let is_complete = step_index + 1 == step_count;
        Ok(is_complete.then(|| TaskOutcome::Train(build_train_result(step_count, group.world_size, duration))))
    }

    /// A shard has 10 records, and takes one second unless its output is in the store.
    fn predict_shard(&mut self, task: &PredictShard, shared: &mut SharedState) -> TaskPoll {
        shared.check_store()?;
        let is_cached = shared.shard_outputs.contains_key(&(task.input, task.key));
        if shared.fault_counts.take_pending(&mut self.faults.device_error, FaultKind::DeviceError) {
            self.ticks_since_device_error.get_or_insert(0);
            return Err(FailureKind::Device);
        }
        if shared.fault_counts.take_pending(&mut self.faults.allocation_failure, FaultKind::AllocationFailure) {
            return Err(FailureKind::OutOfMemory);
        }
        self.progress_counter += 1;
        self.step_ticks += 1;
        if !is_cached && self.step_ticks < TICKS_PER_SECOND {
            return Ok(None);
        }
        self.step_ticks = 0;
        *shared.shard_outputs.entry((task.input, task.key)).or_default() += usize::from(!is_cached);
        Ok(Some(TaskOutcome::Shard(ShardResult { record_count: 10, is_cached })))
    }

    fn save_checkpoint(&mut self, progress: &TrainingProgress, shared: &mut SharedState) -> TaskPoll {
        let stage = self.stage.as_mut().unwrap();
        stage.replica.apply_progress(progress);
        if self.process_group.as_ref().unwrap().rank == 0 {
            shared.check_store()?;
            shared.put_checkpoint(stage.key, &stage.replica);
        }
        Ok(Some(TaskOutcome::ReplicaState(stage.replica.to_state())))
    }

    fn save_prefix(&mut self, task: &SavePrefix, shared: &mut SharedState, is_partitioned: bool) -> TaskPoll {
        let LoadedStage { spec, replica, .. } = self.stage.as_mut().unwrap();
        let group = self.process_group.as_ref().unwrap();
        if replica.progress.best_step > task.progress.best_step {
            return Ok(Some(TaskOutcome::ReplicaState(replica.to_state())));
        }
        replica.apply_progress(&task.progress);
        let barrier = PREFIX_BARRIER_OFFSET + replica.step;
        let Some(peers) = shared.poll_all_gather(group, barrier, Some(replica.clone()), is_partitioned)? else {
            self.blocked_on_collective = true;
            return Ok(None);
        };
        let is_equal = |peer: &Replica| (peer.weights, peer.best_weights) == (replica.weights, replica.best_weights);
        let can_store = !shared.is_store_down && !shared.discards_prefixes;
        if group.rank == 0 && can_store && peers.values().flatten().all(is_equal) {
            let checkpoint = replica.clone();
            shared.prefixes.entry(spec.compute_prefix().unwrap().key).or_default().insert(replica.step, checkpoint);
        }
        Ok(Some(TaskOutcome::ReplicaState(replica.to_state())))
    }

    fn validate_weights(&mut self, shared: &mut SharedState) -> Option<TaskOutcome> {
        if !self.has_validated && self.faults.poll_first_pass(true, &mut shared.fault_counts) {
            return None;
        }
        self.has_validated = true;
        let LoadedStage { spec, replica, .. } = self.stage.as_ref().unwrap();
        let sums_by_decoding = Decoding::list_candidates(&spec.architecture.network)
            .iter()
            .map(|decoding| self.score_shard(spec.dataset.valid_count, replica.weights, decoding.threshold))
            .collect();
        let weights_sha256 = compute_digest(replica.weights);
        Some(TaskOutcome::Validation(ValidationResult { sums_by_decoding, weights_sha256 }))
    }

    fn finalize_stage(&mut self, task: &FinalizeStage, shared: &mut SharedState) -> TaskPoll {
        let stage = self.stage.as_mut().unwrap();
        stage.replica.apply_progress(&task.progress);
        let weights = stage.replica.best_weights;
        let weights_sha256 = compute_digest(weights);
        let record_count = stage.spec.dataset.test_count;
        if self.process_group.as_ref().unwrap().rank == 0 {
            shared.check_store()?;
            shared.blobs.insert(weights_sha256, weights);
        }
        let sums = self.score_shard(record_count, weights, task.decoding.threshold);
        let sums_by_family = [("family".to_owned(), sums)].into();
        Ok(Some(TaskOutcome::Finalize(FinalizeResult { weights_sha256, sums_by_family })))
    }

    /// Returns pseudorandom scores for this rank's shard of `record_count` records.
    fn score_shard(&self, record_count: usize, weights: u64, threshold: f32) -> MetricSums {
        let group = self.process_group.as_ref().expect("scoring requires a process group");
        let mut sums = MetricSums::default();
        for record_index in (group.rank..record_count).step_by(group.world_size) {
            let get_score = |salt| (compute_hash((weights, record_index, salt)) % 1000) as f64 / 1000.0;
            sums += MetricSums::from_record(get_score(0), get_score(threshold.to_bits()), 0.5, 0.5);
        }
        sums
    }
}

impl Replica {
    fn apply_progress(&mut self, progress: &TrainingProgress) {
        if progress.best_step != self.progress.best_step {
            assert_eq!(progress.best_step, self.step, "`best_step` refers to weights that the worker no longer has");
            self.best_weights = self.weights;
        }
        self.progress = progress.clone();
    }

    fn restore_prefix_checkpoint(&mut self, checkpoint: &Self) {
        let History { validations, loss_curve, .. } = (*checkpoint.progress.history).clone();
        let reused_steps = self.progress.history.reused_steps + checkpoint.step - self.step;
        let history = History { validations, loss_curve, reused_steps, ..(*self.progress.history).clone() };
        *self = checkpoint.clone();
        self.progress.history = Arc::new(history);
    }

    fn to_state(&self) -> ReplicaState {
        ReplicaState {
            step: self.step,
            progress: self.progress.clone(),
            weights_sha256: None,
            divergence_detected: self.divergence_detected,
        }
    }
}

impl SharedState {
    /// Adds this rank's `contribution` to the collective of `step`. Returns every rank's, once all have arrived.
    fn poll_all_gather(
        &mut self,
        group: &ProcessGroupConfig,
        step: u64,
        contribution: Option<Replica>,
        is_partitioned: bool,
    ) -> Result<Option<Contributions>, FailureKind> {
        let contributions = self.barriers.entry((group.name.clone(), step)).or_default();
        if !self.fault_counts.record_if(is_partitioned && group.world_size > 1, FaultKind::PeerPartition) {
            contributions.insert(group.rank, contribution);
            if contributions.len() == group.world_size {
                return Ok(Some(contributions.clone()));
            }
        }
        if self.aborted_groups.contains(&group.name) { Err(FailureKind::Collective) } else { Ok(None) }
    }

    /// Returns the state of the stage `spec` at step 0.
    fn create_replica(&mut self, spec: &StageSpec) -> Result<Replica, FailureKind> {
        self.check_store()?;
        let load_blob = |digest| self.blobs.get(digest).ok_or(FailureKind::CorruptInitialWeights);
        let initial_weights = spec.initial_weights.as_ref().map(|initial| load_blob(&initial.weights)).transpose()?;
        // Like real weights, these do not depend on the schedule, the number of steps or `rerun`.
        let mut spec = StageSpec { rerun: None, ..spec.clone() };
        if let StageTask::Train(task) = &mut spec.task {
            task.schedule = LrSchedule::Constant;
            task.max_steps = 0;
        }
        let weights = compute_hash((initial_weights, spec.compute_key().to_string()));
        Ok(Replica { weights, best_weights: weights, ..Replica::default() })
    }

    fn find_prefix_checkpoint(&self, spec: &StageSpec) -> Option<&Replica> {
        let prefix = spec.compute_prefix()?;
        let mut checkpoints = self.prefixes.get(&prefix.key)?.range(..=prefix.step_count).map(|(_, replica)| replica);
        checkpoints.rfind(|replica| !spec.stops_before(replica.step, &replica.progress.history.validations))
    }

    fn put_checkpoint(&mut self, key: StageKey, replica: &Replica) {
        if !self.is_store_down && !replica.divergence_detected {
            self.checkpoints.entry(key).or_default().insert(replica.step, replica.clone());
        }
    }

    fn check_store(&mut self) -> Result<(), FailureKind> {
        let is_down = self.fault_counts.record_if(self.is_store_down, FaultKind::StoreOutage);
        if is_down { Err(FailureKind::StoreUnreachable) } else { Ok(()) }
    }
}

/// Returns one rank's result for `step_count` steps, each of which took `duration`.
fn build_train_result(step_count: usize, world_size: usize, duration: Option<StepTicks>) -> TrainResult {
    let result = TrainResult { loss: 1.0, sequence_count: 1, cost: 1.0, compute_seconds: 1.0, ..Default::default() };
    let Some(StepTicks { compute, all_reduce }) = duration else { return result };
    let step_count = step_count as f64;
    TrainResult {
        cost: step_count / world_size as f64,
        input_wait_seconds: step_count * 0.01,
        compute_seconds: step_count * compute as f64 / TICKS_PER_SECOND as f64,
        all_reduce_seconds: step_count * all_reduce as f64 / TICKS_PER_SECOND as f64,
        update_seconds: step_count * 0.02,
        ..result
    }
}

/// Checks the result of a completed collective on one rank. The other ranks may accept theirs.
fn verify_collective(faults: &mut DeviceFaults, shared: &mut SharedState) -> Result<(), FailureKind> {
    let is_corrupt = shared.fault_counts.take_pending(&mut faults.corrupt_collective, FaultKind::CorruptCollective);
    if is_corrupt { Err(FailureKind::CorruptCollective) } else { Ok(()) }
}

fn compute_digest(weights: u64) -> Digest {
    Digest::from_content(&weights.to_le_bytes())
}

fn compute_hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
