//! Jobs without data, and a worker that completes their tasks without training. `benches/scale.rs` uses them too.

use std::path::Path;

use stemloop_config::{ExperimentFile, PipelineConfig};
use stemloop_core::Digest;
use stemloop_core::architecture::{ModelConfig, Precision};
use stemloop_core::dataset::DatasetRef;
use stemloop_core::decoding::Decoding;
use stemloop_core::device_class::DeviceClass;
use stemloop_core::experiment_config::{FamilyFilter, PretrainMode};
use stemloop_core::job::Job;
use stemloop_core::pipeline::{Bucket, Initialization, Pipeline};
use stemloop_core::protocol::{
    CoordinatorMessage, FinalizeResult, HEARTBEAT_INTERVAL, HealthCheckResult, Heartbeat, MetricSums, RegisterWorker,
    ReplicaState, Task, TaskKind, TaskOutcome, TaskResult, TrainResult, ValidationResult, WorkerInfo, WorkerMessage,
    get_version,
};
use stemloop_proto::worker_service_client::WorkerServiceClient;
use stemloop_proto::{Channel, OpenSessionRequest, OpenSessionResponse, SubmitRequest};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Status, Streaming};

/// The weights that every stage reports. A model can be registered only if the store has them.
pub const MOCK_WEIGHTS: &[u8] = b"mock weights";

/// Returns a job of the experiment with the top-level keys `yaml`. Each pipeline fine-tunes `family_count` families of
/// 10 to 30 training records, after pre-training unless `yaml` disables that.
pub fn create_job(name: &str, yaml: &str, family_count: usize) -> Job {
    let text = format!("data: {{sources: none}}\n{yaml}");
    let file = ExperimentFile::parse(Path::new("mock.yaml"), &text, &[]).expect("the experiment is valid");
    let create_dataset = |index: usize| {
        let train_count = 10 + index % 21;
        DatasetRef {
            blob: Digest::from_content(&index.to_le_bytes()),
            train_count,
            valid_count: 1,
            test_count: 1,
            max_length: 100,
            train_cells: train_count as u64 * 10_000,
        }
    };
    let create_pipeline = |PipelineConfig { experiment, .. }| {
        let initialization = match experiment.pretrain {
            PretrainMode::Skip => Initialization::Scratch,
            _ => Initialization::Pretrain(create_dataset(family_count)),
        };
        let families = (0..family_count).map(|index| (format!("family-{index}"), create_dataset(index))).collect();
        let buckets = vec![Bucket { max_length: 512, initialization, families }];
        Pipeline { experiment, buckets, pretrain_families: FamilyFilter::All }
    };
    Job {
        name: name.to_owned(),
        options: file.options,
        pipelines: file.pipelines.into_iter().map(create_pipeline).collect(),
        sweep: file.sweep,
        rerun: None,
        provenance: Default::default(),
        prediction: None,
    }
}

pub fn create_submit_request(job: &Job) -> SubmitRequest {
    SubmitRequest { version: get_version(), job: Some(job.into()), submission_id: "mock".into() }
}

pub fn create_registration(name: &str) -> RegisterWorker {
    let info = WorkerInfo {
        name: name.to_owned(),
        device_class: DeviceClass {
            name: "mock".into(),
            libtorch_name: None,
            is_gpu: false,
            precision: Precision::Float32,
        },
        gpu_uuid: None,
        supports_nccl: false,
        pool: None,
        rendezvous_address: "127.0.0.1:0".into(),
        loaded_stage_key: None,
    };
    RegisterWorker { version: get_version(), info }
}

/// One session of a worker. It sends heartbeats until it is dropped.
pub struct MockWorker {
    sender: mpsc::UnboundedSender<OpenSessionRequest>,
    incoming: Streaming<OpenSessionResponse>,
}

impl MockWorker {
    pub async fn connect(channel: Channel, registration: RegisterWorker) -> Result<Self, Status> {
        let (sender, receiver) = mpsc::unbounded_channel();
        let _ = sender.send((&WorkerMessage::Register(registration)).into());
        let response = WorkerServiceClient::new(channel).open_session(UnboundedReceiverStream::new(receiver)).await?;
        tokio::spawn(send_heartbeats(sender.downgrade()));
        Ok(Self { sender, incoming: response.into_inner() })
    }

    /// A send fails only after the session has ended, which [`Self::receive_task`] reports.
    pub fn send_message(&self, message: OpenSessionRequest) {
        let _ = self.sender.send(message);
    }

    /// Returns the next task, or the status with which the session ended.
    pub async fn receive_task(&mut self) -> Result<Task, Status> {
        loop {
            let message = self.incoming.message().await?.ok_or_else(|| Status::unavailable("the stream has ended"))?;
            if let CoordinatorMessage::Task(task) = message.try_into()? {
                return Ok(task);
            }
        }
    }

    /// Reports that `task` has succeeded, with constant metrics and weights.
    pub fn complete_task(&self, task: &Task) {
        let weights_sha256 = Digest::from_content(MOCK_WEIGHTS);
        let sums = MetricSums::from_record(1.0, 0.5, 0.5, 0.5);
        let outcome = match task.kind {
            TaskKind::UnloadStage(_) => return,
            TaskKind::LoadStage(_)
            | TaskKind::InitProcessGroup(_)
            | TaskKind::SaveCheckpoint(_)
            | TaskKind::SavePrefix(_) => TaskOutcome::ReplicaState(ReplicaState::default()),
            TaskKind::TrainSteps(_) => TaskOutcome::Train(TrainResult {
                loss: 1.0,
                sequence_count: 1,
                cost: 1.0,
                compute_seconds: 1.0,
                ..TrainResult::default()
            }),
            TaskKind::Validate(_) => {
                let sums_by_decoding = vec![sums; Decoding::list_candidates(&ModelConfig::hybrid().into()).len()];
                TaskOutcome::Validation(ValidationResult { sums_by_decoding, weights_sha256 })
            }
            TaskKind::FinalizeStage(_) => {
                TaskOutcome::Finalize(FinalizeResult { weights_sha256, sums_by_family: [("f".into(), sums)].into() })
            }
            TaskKind::HealthCheck(_) => TaskOutcome::HealthCheck(HealthCheckResult { bytes: 1, seconds: 1.0 }),
            TaskKind::PredictShard(_) => TaskOutcome::Shard(Default::default()),
        };
        self.send_message((&WorkerMessage::TaskResult(TaskResult { task_id: task.id, outcome })).into());
    }

    /// Completes every task immediately, until the session ends.
    pub async fn complete_all_tasks(mut self) {
        while let Ok(task) = self.receive_task().await {
            self.complete_task(&task);
        }
    }
}

async fn send_heartbeats(sender: mpsc::WeakUnboundedSender<OpenSessionRequest>) {
    for progress_counter in 1.. {
        let heartbeat = WorkerMessage::Heartbeat(Heartbeat { progress_counter, ..Heartbeat::default() });
        if sender.upgrade().is_none_or(|sender| sender.send((&heartbeat).into()).is_err()) {
            return;
        }
        tokio::time::sleep(HEARTBEAT_INTERVAL).await;
    }
}
