//! Tests of the executor on the CPU backend, with one rank and a local store.

use std::assert_matches;
use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::Arc;

use stemloop_core::architecture::{Architecture, ModelConfig, OutputActivation};
use stemloop_core::optimizer::TrainableLayers;
use stemloop_core::preset::Preset;
use stemloop_core::protocol::{CollectiveBackend, TrainingProgress};
use stemloop_core::stage::{EvaluateTask, InitialWeights, StageKind, StageSpec, StageTask, TrainTask};
use stemloop_rna::{Record, Split};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use super::*;
use crate::services::{BackendServices, ProfilerError, RendezvousHandle};

const DECODING: Decoding = Decoding { threshold: 0.05, blend: 0.3 };

struct UnusedServices;

impl BackendServices for UnusedServices {
    fn start_rendezvous_server(&self, _: IpAddr) -> Result<RendezvousHandle, ModelError> {
        unreachable!("only the session starts a rendezvous server")
    }

    fn check_graph(&self, _: &Arc<stemloop_graph::Graph>, _: &[u8]) -> Result<(), Box<dyn std::error::Error>> {
        unreachable!("the network is built in")
    }

    fn start_profiler(&self, _: bool) -> Result<(), ProfilerError> {
        unreachable!("profiling is disabled")
    }

    fn save_profile(&self, _: &Path) -> Result<(), ProfilerError> {
        unreachable!("profiling is disabled")
    }
}

struct TestWorker {
    executor: Executor,
    spec: StageSpec,
    runtime: Runtime,
    _store_directory: TempDir,
}

impl TestWorker {
    /// Stores a dataset of hairpins, and creates an executor and a pre-training spec for it.
    fn new() -> Self {
        let runtime = Runtime::new().unwrap();
        let directory = TempDir::new().unwrap();
        let store = Store::open(directory.path().to_str().unwrap().parse().unwrap()).unwrap();
        let build_record = |index: usize| Record {
            id: format!("record-{index}"),
            family: Some("hairpin".into()),
            split: Some(if index < 4 { Split::Train } else { Split::Test }),
            sequence: format!("GGGGAAAACCCC{}", "A".repeat(index)),
            pairs: Some(vec![(0, 11), (1, 10), (2, 9), (3, 8)]),
            ..Record::default()
        };
        let records: Vec<Record> = (0..8).map(build_record).collect();
        let dataset = runtime.block_on(store.datasets().put_dataset(&records.iter().collect::<Vec<_>>())).unwrap();
        let engine = Engine::open_cpu(1).unwrap();
        let spec = StageSpec {
            kind: StageKind::Pretrain,
            family: None,
            dataset,
            initial_weights: None,
            parameter_patterns: Default::default(),
            architecture: Architecture {
                network: ModelConfig::hybrid().into(),
                activation: OutputActivation::PartnerSoftmax,
                constraint: false,
                features: Vec::new(),
            },
            precision: engine.get_fast_precision(),
            micro_batch_cells: 512,
            device_class: engine.get_device_class(),
            rerun: None,
            task: StageTask::Train(TrainTask::new(&Preset::Hybrid.get_pretrain_defaults(), 0, dataset.train_count)),
        };
        let store = BlockingStore::new(store, runtime.handle().clone());
        let pipeline = InputPipeline::new(&engine).unwrap();
        let profiler = StepProfiler::new(Arc::new(UnusedServices), None, false);
        let executor = Executor::new(
            engine,
            Ipv4Addr::LOCALHOST.into(),
            store,
            pipeline,
            profiler,
            GraphLoader::new(Arc::new(UnusedServices)),
        );
        Self { executor, spec, runtime, _store_directory: directory }
    }

    fn execute_task(&mut self, task: TaskKind) -> Option<TaskOutcome> {
        self.executor.execute_task(task, &TaskContext::default())
    }

    /// Loads `spec` and initializes a group of one rank. Returns the step of the checkpoint that was loaded, or 0.
    fn start_stage(&mut self) -> u64 {
        let outcome = self.execute_task(TaskKind::LoadStage(LoadStage { spec: Arc::new(self.spec.clone()) }));
        assert_matches!(outcome, Some(TaskOutcome::ReplicaState(ReplicaState { weights_sha256: Some(_), .. })));
        let group = ProcessGroupConfig {
            name: "test".into(),
            rendezvous_address: String::new(),
            rank: 0,
            world_size: 1,
            backend: CollectiveBackend::Gloo,
        };
        let task = InitProcessGroup {
            group,
            source_rank: 0,
            broadcast_state: false,
            load_checkpoint: true,
            reset_state: false,
        };
        match self.execute_task(TaskKind::InitProcessGroup(task)) {
            Some(TaskOutcome::ReplicaState(state)) => state.step,
            other => panic!("unexpected outcome {other:?}"),
        }
    }

    fn train_two_steps(&mut self, first_step: u64, save_checkpoint: bool) -> Option<TaskOutcome> {
        self.execute_task(TaskKind::TrainSteps(TrainSteps {
            progress: TrainingProgress::default(),
            first_step,
            learning_rates: vec![1e-3; 2],
            relative_throughputs: vec![1.0],
            trainable_layers: TrainableLayers::All,
            save_checkpoint,
        }))
    }

    fn finalize_stage(&mut self, best_step: u64) -> FinalizeResult {
        let progress = TrainingProgress { best_step, ..TrainingProgress::default() };
        let task = FinalizeStage { progress, relative_throughputs: vec![1.0], decoding: DECODING };
        match self.execute_task(TaskKind::FinalizeStage(task)) {
            Some(TaskOutcome::Finalize(result)) => result,
            other => panic!("unexpected outcome {other:?}"),
        }
    }

    fn count_sample_predictions(&self) -> usize {
        let request = self.executor.store.inner.stages().read_sample_predictions(self.spec.compute_key());
        self.runtime.block_on(request).unwrap().map_or(0, |samples| samples.0.len())
    }
}

#[test]
fn training_resumed_from_a_background_checkpoint_gives_identical_results() {
    let mut worker = TestWorker::new();
    assert_eq!(worker.start_stage(), 0);
    assert_matches!(worker.train_two_steps(0, false), Some(TaskOutcome::Train(_)));
    assert_matches!(worker.train_two_steps(2, true), Some(TaskOutcome::Train(_)));
    assert_eq!(worker.executor.stage.as_ref().unwrap().checkpoint_step, 2);
    worker.executor.store.finish_upload(&TaskContext::default()).unwrap();
    let expected = worker.finalize_stage(4);

    assert_eq!(worker.execute_task(TaskKind::UnloadStage(UnloadStage { save_checkpoint: false })), None);
    assert_eq!(worker.start_stage(), 2);
    assert_matches!(worker.train_two_steps(2, false), Some(TaskOutcome::Train(_)));
    assert_eq!(worker.finalize_stage(4), expected);
}

#[test]
fn evaluation_reproduces_the_test_accuracy_of_training_and_cannot_train() {
    let mut worker = TestWorker::new();
    worker.start_stage();
    worker.train_two_steps(0, false);
    let trained = worker.finalize_stage(2);
    assert_eq!(worker.count_sample_predictions(), 3);

    worker.spec.kind = StageKind::Evaluate;
    worker.spec.task = StageTask::Evaluate(EvaluateTask { decoding: DECODING });
    worker.spec.initial_weights =
        Some(InitialWeights { weights: trained.weights_sha256, trained_on: Vec::new(), valid_f1: None });
    worker.start_stage();
    let evaluated = worker.finalize_stage(0);
    assert_eq!(evaluated.weights_sha256, trained.weights_sha256);
    let get_accuracy = |result: &FinalizeResult| MetricSums { loss: 0, ..result.sums_by_family["hairpin"] };
    assert!(get_accuracy(&trained).f1 > 0);
    assert_eq!(get_accuracy(&evaluated), get_accuracy(&trained));
    assert_eq!(worker.count_sample_predictions(), 0);
    let outcome = worker.train_two_steps(0, false);
    assert_matches!(outcome, Some(TaskOutcome::Failure(TaskFailure { kind: FailureKind::Internal, .. })));
}

#[test]
fn training_from_another_step_fails_and_names_both_steps() {
    let mut worker = TestWorker::new();
    worker.start_stage();
    let expected = TaskFailure::new(FailureKind::Internal, "`first_step` is 5, but the replica is at step 0");
    assert_eq!(worker.train_two_steps(5, false), Some(TaskOutcome::Failure(expected)));
}
