//! Domain values with every field set to a distinct value, so that a lost or swapped field is detected.

use serde_json::json;
use stemloop_core::Digest;
use stemloop_core::architecture::{
    Architecture, ExportedNetwork, ModelConfig, NetworkConfig, OutputActivation, ParameterPatterns, Precision,
};
use stemloop_core::attempt::RunId;
use stemloop_core::cost::CostEstimate;
use stemloop_core::dataset::DatasetRef;
use stemloop_core::decoding::Decoding;
use stemloop_core::experiment_config::{
    DataConfig, ExperimentConfig, FamilyFilter, FinetuneConfig, FinetuneStrategy, PretrainConfig, PretrainMode,
    PwSearch, TrainingConfig,
};
use stemloop_core::gate::{Gate, GateCondition, GateDataset, GateScope};
use stemloop_core::job::Job;
use stemloop_core::loss::Loss;
use stemloop_core::lr_schedule::{LinearSchedule, LrSchedule, PlateauSchedule};
use stemloop_core::metrics::{EvaluationSplit, Metric, MetricName, Metrics, Scores};
use stemloop_core::optimizer::{OptimizerConfig, OptimizerKind, TrainableLayers};
use stemloop_core::pipeline::{Bucket, Initialization, Pipeline};
use stemloop_core::provenance::{Provenance, SourceDigest};
use stemloop_core::results::{History, LossSample, TrainedModel, Validation};
use stemloop_core::run_options::{Resources, RunOptions};
use stemloop_core::search::{Axis, Domain, Range, Search};
use stemloop_core::stage::{InitialWeights, StageKey, StageKind, StageSpec, StageTask, TrainTask};
use stemloop_core::status::{
    GateStatus, Registration, RunState, RunStatus, RungResult, StageState, StageStatus, TrialState, TrialStatus,
    WorkerState, WorkerStatus,
};
use stemloop_core::sweep::{Halving, Sweep, TrialSettings};
use stemloop_core::telemetry::{DeviceUsage, StageTelemetry, StepSeconds};

pub const DECODING: Decoding = Decoding { threshold: 0.35, blend: -0.0 };
pub const STEP_SECONDS: StepSeconds = StepSeconds { input_wait: 0.1, compute: 0.2, all_reduce: 0.3, update: 0.4 };
pub const DEVICE_USAGE: DeviceUsage =
    DeviceUsage { utilization: Some(0.0), memory_used_bytes: Some(0), memory_total_bytes: Some(u64::MAX) };
const METRIC: Metric = Metric { split: EvaluationSplit::Test, name: MetricName::Recall };

pub fn build_digest(content: &str) -> Digest {
    Digest::from_content(content.as_bytes())
}

pub fn build_run_id() -> RunId {
    RunId("rna-0123456789ab".into())
}

fn build_dataset() -> DatasetRef {
    DatasetRef {
        blob: build_digest("records"),
        train_count: 80,
        valid_count: 11,
        test_count: 9,
        max_length: 76,
        train_cells: 1 << 40,
    }
}

fn build_exported_network() -> NetworkConfig {
    NetworkConfig::Exported(ExportedNetwork {
        graph: Digest::from_content(b"graph"),
        initial_weights: Digest::from_content(b"initial weights"),
        parameter_count: 4321,
        reads_pair_probabilities: true,
    })
}

fn build_parameter_patterns() -> ParameterPatterns {
    ParameterPatterns { frozen: vec!["encoder.*".into()], head: vec!["output".into()] }
}

fn build_model_config() -> ModelConfig {
    ModelConfig {
        dim: 48,
        layers: 3,
        heads: 2,
        ffn: 96,
        channels: vec![64, 32],
        top: 16,
        blocks: 1,
        priors: true,
        thermodynamics: false,
        energies: stemloop_core::architecture::EnergySet::Learned1,
        dropout: -0.0,
    }
}

pub fn build_model() -> TrainedModel {
    TrainedModel {
        architecture: Architecture {
            network: build_model_config().into(),
            activation: OutputActivation::PartnerSoftmax,
            constraint: true,
            features: vec!["shape".into()],
        },
        weights: build_digest("weights"),
        decoding: DECODING,
        valid_f1: Some(0.1 + 0.2),
        trained_on: vec![build_digest("b"), build_digest("a")],
    }
}

fn build_training_config(schedule: LrSchedule) -> TrainingConfig {
    TrainingConfig {
        loss: Loss::WeightedLogistic { pw: 1.0 / 3.0 },
        optimizer: OptimizerConfig {
            kind: OptimizerKind::Muon,
            betas: [0.9, 0.98],
            weight_decay: -0.0,
            max_gradient_norm: f64::MAX,
        },
        learning_rate: 5e-324,
        schedule,
        batch_size: 16,
        epochs: Some(0),
        steps: Some(u64::MAX),
        mutation_rate: 0.4,
        micro_batch_cells: Some(8192),
        shards: Some(4),
    }
}

fn build_pipeline(pretrain: PretrainMode) -> Pipeline {
    let data = DataConfig {
        min_length: 5,
        max_length: 512,
        dedup: Some(0.8),
        split: [0.7, 0.3, -0.0],
        families: FamilyFilter::Only(Vec::new()),
        holdout: vec!["SRP".into()],
        pseudoknots_only: false,
        skip_invalid: true,
        features: vec!["shape".into(), "dms".into()],
    };
    let plateau = PlateauSchedule { min_delta: 4e-4, patience: 3, factor: 0.7, stop_after: 30 };
    let finetune = FinetuneConfig {
        parameter_patterns: build_parameter_patterns(),
        families: FamilyFilter::All,
        strategy: FinetuneStrategy::Auto,
        constraint: true,
        training: build_training_config(LrSchedule::Plateau(plateau)),
    };
    let initializations = [
        Initialization::Scratch,
        Initialization::Pretrain(build_dataset()),
        Initialization::Pretrained(Box::new(build_model())),
        Initialization::ContinuedPretraining(Box::new(build_model()), build_dataset()),
    ];
    let families = vec![("tRNA".to_owned(), build_dataset()), ("5S".to_owned(), build_dataset())];
    Pipeline {
        experiment: ExperimentConfig {
            seed: u64::MAX,
            data,
            network: build_exported_network(),
            precision: Some(Precision::Bfloat16),
            pretrain,
            finetune: Some(finetune),
        },
        buckets: initializations
            .map(|initialization| Bucket { max_length: 128, initialization, families: families.clone() })
            .into(),
        pretrain_families: FamilyFilter::Only(vec!["tRNA".into(), "5S".into()]),
    }
}

pub fn build_gates() -> Vec<Gate> {
    let build_gate = |scope, condition| Gate {
        metric: METRIC,
        scope,
        condition,
        config_key: "gates[0]".into(),
        min_records: Some(0),
        dataset: Some(GateDataset {
            name: "gate.csv".into(),
            location: String::new(),
            blob: Some(build_digest("gate")),
        }),
    };
    vec![
        build_gate(GateScope::Overall, GateCondition::Min(-0.0)),
        build_gate(GateScope::Family(String::new()), GateCondition::MaxDrop(0.0)),
        build_gate(GateScope::EachFamily, GateCondition::MaxDrop(0.02)),
    ]
}

fn build_settings() -> TrialSettings {
    let values = json!([null, false, 0, 1, 1.0, -1, -0.0, u64::MAX, i64::MIN, "", [], {}, {"b": [0.5], "a": null}]);
    [("model.channels".into(), values), ("pretrain.steps".into(), json!(null)), (String::new(), json!(0))].into()
}

pub fn build_job() -> Job {
    let pretrain = PretrainConfig {
        parameter_patterns: build_parameter_patterns(),
        base_model: Some("rna@3".into()),
        families: FamilyFilter::All,
        buckets: vec![128, 512],
        pw_search: Some(PwSearch { low: 1.0, high: 300.0, steps: Some(7) }),
        training: build_training_config(LrSchedule::Linear(LinearSchedule { warmup: -0.0, decay: 0.6 })),
    };
    let modes = [PretrainMode::Train(Box::new(pretrain)), PretrainMode::Reuse("rna@1".into()), PretrainMode::Skip];
    Job {
        name: "rna".into(),
        options: RunOptions {
            gates: build_gates(),
            champion: Some("rna@production".parse().unwrap()),
            target: Some("rna@staging".parse().unwrap()),
            notify: vec!["chat".into()],
            resources: Resources {
                pool: Some(String::new()),
                device_class: Some("cpu/avx2".into()),
                priority: -1000,
                max_workers: Some(3),
                max_device_hours: Some(1.5),
            },
            retire: vec!["Vault".into()],
        },
        pipelines: modes.map(build_pipeline).into(),
        sweep: Some(Sweep {
            metric: METRIC,
            trials: vec![build_settings(), TrialSettings::new()],
            seeds: vec![2, 0],
            halving: Some(Halving { key: "pretrain.steps".into(), budgets: vec![10, 30], factor: 3 }),
            search: Some(build_search()),
        }),
        rerun: Some("nonce".into()),
        provenance: Provenance {
            team: Some("vision".into()),
            attempt: 2,
            submitter: "ann".into(),
            submitted_at: 1_700_000_000,
            git_commit: Some("abc123".into()),
            sources: vec![SourceDigest { name: "rna.csv".into(), record_count: 100, sha256: build_digest("source") }],
            data_notes: vec!["kept 100 records".into()],
            tags: vec!["nightly".into()],
        },
        prediction: None,
    }
}

pub fn build_stage_spec() -> StageSpec {
    let model = build_model();
    StageSpec {
        parameter_patterns: build_parameter_patterns(),
        kind: StageKind::Finetune,
        family: Some("tRNA".into()),
        dataset: build_dataset(),
        initial_weights: Some(InitialWeights::from(&model)),
        architecture: model.architecture,
        precision: Precision::Float32,
        micro_batch_cells: 4096,
        device_class: "cpu/avx2".into(),
        rerun: Some("nonce".into()),
        task: StageTask::Train(TrainTask {
            max_steps: 50,
            ..TrainTask::new(&build_training_config(LrSchedule::Constant), 7, 80)
        }),
    }
}

fn build_scores(record_count: u64) -> Scores {
    Scores { record_count, loss: -0.0, f1: 0.6, precision: 0.7, recall: 0.5 }
}

/// Has 10 validations and 40 loss samples, like a stage with the default number of epochs.
pub fn build_history() -> History {
    History {
        validations: (1..=10).map(|step| Validation { step, decoding: DECODING, scores: build_scores(11) }).collect(),
        loss_curve: (1..=40).map(|step| LossSample { step, loss: 1.0 / step as f32, learning_rate: -0.0 }).collect(),
        train_seconds: 1.5,
        device_seconds: 2.5,
        sequences_by_worker: [("a".into(), 0), ("b".into(), 160)].into(),
        telemetry: StageTelemetry {
            step_seconds: Some(STEP_SECONDS),
            step_count: 40,
            device: Some(DEVICE_USAGE),
            utilization_sample_count: 3,
            elapsed_seconds: Some(2.0),
        },
        reused_steps: 10,
    }
}

pub fn build_stage_status() -> StageStatus {
    let history = build_history();
    StageStatus {
        name: "finetune/tRNA".into(),
        kind: StageKind::Finetune,
        state: StageState::Done,
        cached: true,
        key: Some(StageKey(build_digest("key"))),
        dependencies: vec!["pretrain".into()],
        family: Some("tRNA".into()),
        max_length: 128,
        pw: Some(256.0),
        pw_intervals: vec![[1.0, 300.0], [-0.0, 2.0]],
        strategy: Some(TrainableLayers::Head),
        train_records: 80,
        planned_steps: 50,
        steps: 40,
        sequences: 640,
        reused_steps: history.reused_steps,
        train_seconds: history.train_seconds,
        device_seconds: history.device_seconds,
        elapsed_seconds: Some(2.0),
        remaining_seconds: Some(0.5),
        step_seconds: Some(STEP_SECONDS),
        device: Some(DEVICE_USAGE),
        loss: Some(0.25),
        sequences_by_worker: history.sequences_by_worker,
        weights_sha256: Some(build_digest("weights")),
        model: Some("store/stages/key.json".into()),
        threshold: Some(0.35),
        blend: Some(0.0),
        metrics: Metrics {
            valid: Some(build_scores(11)),
            test: Some(build_scores(9)),
            test_by_family: [("5S".into(), Scores::default()), ("tRNA".into(), build_scores(8))].into(),
        },
        validations: history.validations,
        loss_curve: history.loss_curve,
        lr_reduction_steps: vec![20, 30],
        notes: vec!["selected the head".into()],
        error: Some("the store is unreachable".into()),
        estimate: Some(CostEstimate {
            train_seconds: 3.0,
            input_seconds: 1.0,
            seconds: 4.0,
            bytes: 1 << 33,
            max_workers: 6,
        }),
    }
}

fn build_search() -> Search {
    let range = Range { low: 1.0, high: 8.0, is_logarithmic: true, is_integer: false };
    let domains = [
        Domain::Choice(2),
        Domain::Enumerated(Range { is_logarithmic: false, is_integer: true, ..range }),
        Domain::Substituted { range, fields: vec!["/finetune/training/lr".into()] },
    ];
    let axes = domains.map(|domain| Axis { key: "finetune.lr".into(), domain });
    Search { trial_count: 40, batch_size: 4, seed: 7, axes: axes.into() }
}

pub fn build_run_status() -> RunStatus {
    let trial = TrialStatus {
        trial: "trial-1".into(),
        state: TrialState::Stopped,
        settings: build_settings(),
        budget: Some(10),
        score: Some(0.5),
        scores: vec![0.75, 0.25],
        stages: vec!["trial-1/pretrain".into()],
        lower_rungs: vec![RungResult { budget: 5, score: 0.25, stages: vec!["trial-1/budget-5/pretrain".into()] }],
    };
    RunStatus {
        tags: vec!["nightly".into()],
        run_id: build_run_id(),
        attempt: 2,
        state: RunState::GateFailed,
        reason: Some("a gate failed".into()),
        model: Some("store/models/rna.json".into()),
        report: Some("store/reports/rna.html".into()),
        device_class: Some("cpu/avx2".into()),
        code_version: "0.1.0".into(),
        stages: vec![build_stage_status(), StageStatus::new("prepare".into(), StageKind::Prepare, StageState::Blocked)],
        gates: vec![GateStatus {
            gate: "valid.f1 >= 0.8".into(),
            passed: true,
            detail: "0.9".into(),
            margin: Some(0.1),
            champion: Some("rna@2".into()),
        }],
        trials: vec![trial],
        registration: Some(Registration {
            version: "rna@3".into(),
            alias: Some("rna@staging".into()),
            note: Some("note".into()),
            former_alias: Some("rna@production".into()),
        }),
        submitter: "ann".into(),
        priority: -5,
        submitted_at: 100,
        ended_at: Some(200),
        remaining_seconds: Some(1.5),
        device_seconds: 2.5,
    }
}

pub fn build_worker_status(name: &str) -> WorkerStatus {
    WorkerStatus {
        name: name.into(),
        device_class: "cpu/avx2".into(),
        pool: Some("spot".into()),
        state: WorkerState::Preempting,
        runs: vec![build_run_id()],
        stage: Some("pretrain".into()),
        cells_per_second: Some(1e6),
        sequence_fraction: Some(0.5),
        step_seconds: Some(STEP_SECONDS),
        device: Some(DEVICE_USAGE),
        joined_at: 100,
    }
}
