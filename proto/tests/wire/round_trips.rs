//! Domain values survive conversion, encoding, decoding and the inverse conversion, bit for bit.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::{Duration, Instant, UNIX_EPOCH};

use prost::Message;
use stemloop_core::Digest;
use stemloop_core::alias_policy::AliasPolicy;
use stemloop_core::architecture::Precision;
use stemloop_core::device_class::DeviceClass;
use stemloop_core::job::Job;
use stemloop_core::lineage::Lineage;
use stemloop_core::log::{LogEntry, LogLevel, WorkerEvent};
use stemloop_core::loss::{Loss, LossKind};
use stemloop_core::lr_schedule::{LrSchedule, WsdSchedule};
use stemloop_core::optimizer::TrainableLayers;
use stemloop_core::prediction::{PredictShard, PredictionJob, ShardResult};
use stemloop_core::protocol::{
    CollectiveBackend, CoordinatorMessage, FailureKind, FinalizeResult, FinalizeStage, HealthCheck, HealthCheckResult,
    Heartbeat, InitProcessGroup, LoadStage, MetricSums, ProcessGroupConfig, RegisterWorker, ReplicaState,
    SaveCheckpoint, SavePrefix, Task, TaskFailure, TaskKind, TaskOutcome, TaskResult, TrainResult, TrainSteps,
    TrainingProgress, UnloadStage, Validate, ValidationResult, WorkerInfo, WorkerMessage, WorkerRegistered,
};
use stemloop_core::results::History;
use stemloop_core::stage::{EvaluateTask, StageKey, StageKind, StageSpec, StageTask};
use stemloop_core::status::{RunState, RunStatus, StageState, StageStatus, WorkerState, WorkerStatus};
use stemloop_proto::{self as proto, CHUNK_BYTES, ConversionError, split_into_chunks};
use stemloop_store::ObjectMeta;
use stemloop_store::registry::{AliasChange, AliasChangeKind, AuditInfo, ModelVersion, PolicyEntry, RegisteredModel};
use strum::VariantArray;

use crate::fixtures::*;

/// Returns `value` after a round trip through the encoding of `M`.
fn transmit_value<M, T>(value: &T) -> T
where
    M: Message + Default + for<'a> From<&'a T>,
    T: TryFrom<M, Error = ConversionError>,
{
    let bytes = M::from(value).encode_to_vec();
    T::try_from(M::decode(&*bytes).unwrap()).unwrap()
}

#[track_caller]
fn assert_round_trip<M, T>(value: &T)
where
    M: Message + Default + for<'a> From<&'a T>,
    T: TryFrom<M, Error = ConversionError> + PartialEq + Debug,
{
    let received = transmit_value::<M, T>(value);
    assert_eq!(received, *value);
    // Unlike `==`, the debug format distinguishes -0.0 from 0.0.
    assert_eq!(format!("{received:?}"), format!("{value:?}"));
}

fn build_progress() -> TrainingProgress {
    TrainingProgress { best_step: 30, history: Arc::new(build_history()) }
}

#[test]
fn wsd_schedule_round_trips_with_and_without_warmup_steps() {
    for warmup_steps in [None, Some(0)] {
        assert_round_trip::<proto::LrSchedule, _>(&LrSchedule::Wsd(WsdSchedule { warmup_steps, decay: 0.25 }));
    }
}

#[test]
fn job_round_trip_preserves_the_run_id() {
    let populated_job = build_job();
    let minimal_job = Job::from_pipeline("minimal", populated_job.pipelines[2].clone());
    let [model, options, shard] = [b"m", b"o", b"s"].map(|content| Digest::from_content(content));
    let prediction = PredictionJob { model, options, shards: vec![shard; 2], needs_libtorch: true };
    for job in [populated_job, minimal_job, Job::from_prediction("predict", prediction)] {
        assert_round_trip::<proto::Job, _>(&job);
        assert_eq!(transmit_value::<proto::Job, _>(&job).compute_run_id(), job.compute_run_id());
    }
}

#[test]
fn gate_dataset_location_is_not_sent() {
    let mut job = build_job();
    job.options.gates[0].dataset.as_mut().unwrap().location = "https://ann:secret@example.com/gate.csv".into();
    assert_eq!(proto::Job::from(&job), proto::Job::from(&build_job()));
}

#[test]
fn stage_spec_round_trip_preserves_the_stage_key() {
    let mut specs: Vec<_> = StageKind::VARIANTS.iter().map(|&kind| StageSpec { kind, ..build_stage_spec() }).collect();
    specs.push(StageSpec { task: StageTask::Evaluate(EvaluateTask { decoding: DECODING }), ..build_stage_spec() });
    for spec in specs {
        assert_round_trip::<proto::StageSpec, _>(&spec);
        assert_eq!(transmit_value::<proto::StageSpec, _>(&spec).compute_key(), spec.compute_key());
    }
}

#[test]
fn every_loss_round_trips() {
    for &kind in LossKind::VARIANTS {
        assert_round_trip::<proto::Loss, _>(&Loss::from_kind(kind));
    }
    assert_round_trip::<proto::Loss, _>(&Loss::WeightedLogistic { pw: -0.0 });
}

#[test]
fn measured_values_keep_non_finite_bit_patterns() {
    let nan_bits = 0x7ff8_0000_0000_1234;
    let mut history = History { train_seconds: f64::from_bits(nan_bits), ..build_history() };
    history.loss_curve[0].loss = f32::INFINITY;
    let received = transmit_value::<proto::History, _>(&history);
    assert_eq!(received.train_seconds.to_bits(), nan_bits);
    assert_eq!(received.loss_curve, history.loss_curve);
}

#[test]
fn run_status_and_summary_round_trip_in_every_state() {
    for &state in RunState::VARIANTS {
        let mut status = RunStatus { state, ..build_run_status() };
        status.reason.take_if(|_| state == RunState::Running);
        status.ended_at.take_if(|_| !state.is_terminal());
        assert_round_trip::<proto::RunStatus, _>(&status);
        assert_round_trip::<proto::RunSummary, _>(&status.to_summary());
    }
}

#[test]
fn stage_and_worker_statuses_round_trip_in_every_state() {
    for &state in StageState::VARIANTS {
        assert_round_trip::<proto::StageStatus, _>(&StageStatus { state, ..build_stage_status() });
    }
    for &state in WorkerState::VARIANTS {
        assert_round_trip::<proto::WorkerStatus, _>(&WorkerStatus { state, ..build_worker_status("worker-1") });
    }
}

#[test]
fn log_entries_round_trip_with_every_level_and_event() {
    for &level in LogLevel::VARIANTS {
        let entry = LogEntry::new(level, "text");
        assert_round_trip::<proto::LogEntry, _>(&entry);
        for &event in WorkerEvent::VARIANTS {
            let entry = LogEntry { timestamp_micros: 1 << 51, stage: Some("pretrain".into()), ..entry.clone() };
            assert_round_trip::<proto::LogEntry, _>(&entry.with_worker("worker-1").with_worker_event(event));
        }
    }
}

#[test]
fn lineage_round_trips() {
    let mut job = build_job();
    assert_round_trip::<proto::Lineage, _>(&Lineage {
        model_set_path: "models/rna.json".into(),
        run_id: build_run_id(),
        trial: Some("trial-2".into()),
        code_version: "0.1.0".into(),
        numerics: 2,
        device_class: "cpu/avx2".into(),
        provenance: job.provenance,
        pipeline: job.pipelines.remove(0),
        stages: vec![build_stage_status()],
    });
}

#[test]
fn policy_request_distinguishes_default_absent_and_empty_promoters() {
    let alias = "rna@production".parse().unwrap();
    let build_policy = |promoters| Some(AliasPolicy { gates: build_gates(), promoters });
    let policies =
        [None, Some(AliasPolicy::default()), build_policy(Some(Vec::new())), build_policy(Some(vec!["ann".into()]))];
    for policy in policies {
        let bytes = proto::SetPolicyRequest::new(&alias, policy.as_ref()).encode_to_vec();
        let parts = proto::SetPolicyRequest::decode(&*bytes).unwrap().into_parts().unwrap();
        assert_eq!(parts, (alias.clone(), policy));
    }
}

#[test]
fn registered_model_round_trips_and_lists_current_aliases() {
    let audit = AuditInfo { author: "ops".into(), timestamp: 100 };
    let build_change = |kind, previous_version, new_version| AliasChange {
        alias: "production".into(),
        kind,
        previous_version,
        new_version,
        audit: audit.clone(),
    };
    let version = ModelVersion {
        number: 2,
        model_set_path: "models/rna.json".into(),
        model_set_sha256: build_digest("set"),
        run: build_run_id(),
        attempt: 4,
        audit: audit.clone(),
    };
    let policy = PolicyEntry { policy: AliasPolicy { gates: build_gates(), promoters: None }, audit: audit.clone() };
    let model = RegisteredModel {
        name: "rna".into(),
        versions: vec![version],
        alias_changes: vec![
            build_change(AliasChangeKind::Promotion, None, 3),
            build_change(AliasChangeKind::Rollback, Some(3), 2),
        ],
        deleted_versions: [(1, audit.clone())].into(),
        policies: [("production".into(), policy)].into(),
    };
    assert_round_trip::<proto::RegisteredModel, _>(&model);
    assert_eq!(proto::RegisteredModel::from(&model).aliases, [("production".into(), 2)].into());
}

#[test]
fn object_metadata_round_trips() {
    let metadata = ObjectMeta { path: "blobs/a".into(), size: 5, last_modified: UNIX_EPOCH + Duration::from_secs(9) };
    assert_eq!(format!("{:?}", transmit_value::<proto::ObjectMeta, _>(&metadata)), format!("{metadata:?}"));
}

#[test]
fn every_coordinator_message_round_trips() {
    let build_group = |backend| ProcessGroupConfig {
        name: "group-7".into(),
        rendezvous_address: "10.0.0.1:9".into(),
        rank: 1,
        world_size: 3,
        backend,
    };
    let build_initialization = |broadcast_state, load_checkpoint, reset_state| {
        let group = build_group(CollectiveBackend::Nccl);
        TaskKind::InitProcessGroup(InitProcessGroup {
            group,
            source_rank: 2,
            broadcast_state,
            load_checkpoint,
            reset_state,
        })
    };
    let kinds = [
        TaskKind::LoadStage(LoadStage { spec: Arc::new(build_stage_spec()) }),
        build_initialization(true, false, false),
        build_initialization(false, true, false),
        build_initialization(false, false, true),
        TaskKind::TrainSteps(TrainSteps {
            progress: build_progress(),
            first_step: 40,
            learning_rates: vec![-0.0, 1e-3],
            relative_throughputs: vec![2.0, 1.0],
            trainable_layers: TrainableLayers::All,
            save_checkpoint: true,
        }),
        TaskKind::Validate(Validate { relative_throughputs: vec![1.0] }),
        TaskKind::FinalizeStage(FinalizeStage {
            progress: build_progress(),
            relative_throughputs: vec![1.0],
            decoding: DECODING,
        }),
        TaskKind::SaveCheckpoint(SaveCheckpoint { progress: TrainingProgress::default() }),
        TaskKind::SavePrefix(SavePrefix { progress: build_progress(), retained_steps: vec![3], wait_for_upload: true }),
        TaskKind::UnloadStage(UnloadStage { save_checkpoint: true }),
        TaskKind::HealthCheck(HealthCheck { group: build_group(CollectiveBackend::Gloo) }),
        TaskKind::PredictShard(PredictShard {
            submitter: "ann".into(),
            model: Digest::from_content(b"model"),
            options: Digest::from_content(b"options"),
            input: Digest::from_content(b"input"),
            key: StageKey(Digest::from_content(b"key")),
        }),
    ];
    let mut messages = Vec::from(kinds.map(|kind| CoordinatorMessage::Task(Task { id: 9, kind })));
    messages.push(CoordinatorMessage::Registered(WorkerRegistered { store_url: "s3://rna".into() }));
    messages.push(CoordinatorMessage::Notice("text".into()));
    for message in messages {
        assert_round_trip::<proto::OpenSessionResponse, _>(&message);
    }
}

#[test]
fn every_worker_message_round_trips() {
    let sums = MetricSums { record_count: 1, loss: i64::MIN, f1: 2, precision: 3, recall: i64::MAX };
    let weights_sha256 = build_digest("weights");
    let mut outcomes = vec![
        TaskOutcome::ReplicaState(ReplicaState::default()),
        TaskOutcome::ReplicaState(ReplicaState {
            step: 40,
            progress: build_progress(),
            weights_sha256: Some(weights_sha256),
            divergence_detected: true,
        }),
        TaskOutcome::Train(TrainResult {
            loss: -0.0,
            sequence_count: 16,
            cost: 1.0,
            compute_seconds: 2.0,
            input_wait_seconds: 3.0,
            all_reduce_seconds: 4.0,
            update_seconds: 5.0,
        }),
        TaskOutcome::Validation(ValidationResult {
            sums_by_decoding: vec![MetricSums::default(), sums],
            weights_sha256,
        }),
        TaskOutcome::Finalize(FinalizeResult {
            weights_sha256,
            sums_by_family: [("5S".into(), MetricSums::default()), ("tRNA".into(), sums)].into(),
        }),
        TaskOutcome::HealthCheck(HealthCheckResult { bytes: 8, seconds: 0.5 }),
        TaskOutcome::Shard(ShardResult { record_count: 3, is_cached: true }),
    ];
    outcomes.extend(FailureKind::VARIANTS.iter().map(|&kind| TaskOutcome::Failure(TaskFailure::new(kind, "text"))));
    let info = WorkerInfo {
        name: "worker-1".into(),
        device_class: DeviceClass {
            name: "cuda/h100".into(),
            libtorch_name: Some("cuda/h100/libtorch".into()),
            is_gpu: true,
            precision: Precision::Bfloat16,
        },
        gpu_uuid: Some("GPU-1".into()),
        supports_nccl: true,
        pool: Some("spot".into()),
        rendezvous_address: "10.0.0.1:9".into(),
        loaded_stage_key: Some(StageKey(build_digest("key"))),
    };
    let mut messages = vec![
        WorkerMessage::Register(RegisterWorker { version: "0.1.0".into(), info }),
        WorkerMessage::Heartbeat(Heartbeat::default()),
        WorkerMessage::Heartbeat(Heartbeat {
            progress_counter: 1 << 33,
            blocked_on_collective: true,
            device_usage: Some(DEVICE_USAGE),
        }),
    ];
    messages.extend(outcomes.into_iter().map(|outcome| WorkerMessage::TaskResult(TaskResult { task_id: 9, outcome })));
    for message in messages {
        assert_round_trip::<proto::OpenSessionRequest, _>(&message);
    }
}

#[test]
fn chunks_are_bounded_and_cover_the_input() {
    let list_lengths = |size| split_into_chunks(vec![0; size].into()).map(|chunk| chunk.len()).collect::<Vec<_>>();
    assert_eq!(list_lengths(0), [0; 0]);
    assert_eq!(list_lengths(CHUNK_BYTES), [CHUNK_BYTES]);
    assert_eq!(list_lengths(2 * CHUNK_BYTES + 1), [CHUNK_BYTES, CHUNK_BYTES, 1]);
}

/// The bound only catches superlinear behavior, since a shared machine's timing varies. `--nocapture` prints the times.
#[test]
fn status_with_10000_stages_round_trips_quickly() {
    let done_stage = build_stage_status();
    let queued_stage = StageStatus {
        key: done_stage.key,
        ..StageStatus::new(done_stage.name.clone(), done_stage.kind, StageState::Queued)
    };
    for stage in [queued_stage, done_stage] {
        let state = stage.state;
        let status = RunStatus { stages: vec![stage; 10_000], ..build_run_status() };
        let start_time = Instant::now();
        let bytes = proto::RunStatus::from(&status).encode_to_vec();
        let send_duration = start_time.elapsed();
        let received = RunStatus::try_from(proto::RunStatus::decode(&*bytes).unwrap()).unwrap();
        let total_duration = start_time.elapsed();
        println!("{state}: {} bytes, encoded in {send_duration:?}, round trip in {total_duration:?}", bytes.len());
        assert!(received == status);
        assert!(total_duration < Duration::from_secs(10), "{total_duration:?}");
    }
}
