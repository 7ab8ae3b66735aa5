//! Converts the tasks that the coordinator sends to workers.

use std::sync::Arc;

use stemloop_core::protocol::{
    CollectiveBackend, FinalizeStage, HealthCheck, InitProcessGroup, LoadStage, ProcessGroupConfig, SaveCheckpoint,
    SavePrefix, Task, TaskKind, TrainSteps, TrainingProgress, UnloadStage, Validate,
};

use super::error::ConversionError;
use super::field::{Result, WireEnum, convert_enum, convert_field, convert_required, require_field};
use crate::generated as proto;
use crate::generated::task::Kind;

impl From<&Task> for proto::Task {
    fn from(value: &Task) -> Self {
        let Task { id, ref kind } = *value;
        let kind = match kind {
            TaskKind::LoadStage(task) => Kind::LoadStage(task.into()),
            TaskKind::InitProcessGroup(task) => Kind::InitProcessGroup(task.into()),
            TaskKind::TrainSteps(task) => Kind::TrainSteps(task.into()),
            TaskKind::Validate(task) => Kind::Validate(task.into()),
            TaskKind::FinalizeStage(task) => Kind::FinalizeStage(task.into()),
            TaskKind::SaveCheckpoint(task) => Kind::SaveCheckpoint(task.into()),
            TaskKind::SavePrefix(task) => Kind::SavePrefix(task.into()),
            TaskKind::UnloadStage(task) => Kind::UnloadStage(task.into()),
            TaskKind::HealthCheck(task) => Kind::HealthCheck(task.into()),
            TaskKind::PredictShard(task) => Kind::PredictShard(task.into()),
        };
        Self { id, kind: Some(kind) }
    }
}

impl TryFrom<proto::Task> for Task {
    type Error = ConversionError;

    fn try_from(message: proto::Task) -> Result<Self> {
        let kind = match require_field("kind", message.kind)? {
            Kind::LoadStage(task) => TaskKind::LoadStage(convert_field("load_stage", task)?),
            Kind::InitProcessGroup(task) => TaskKind::InitProcessGroup(convert_field("init_process_group", task)?),
            Kind::TrainSteps(task) => TaskKind::TrainSteps(convert_field("train_steps", task)?),
            Kind::Validate(task) => TaskKind::Validate(convert_field("validate", task)?),
            Kind::FinalizeStage(task) => TaskKind::FinalizeStage(convert_field("finalize_stage", task)?),
            Kind::SaveCheckpoint(task) => TaskKind::SaveCheckpoint(convert_field("save_checkpoint", task)?),
            Kind::SavePrefix(task) => TaskKind::SavePrefix(convert_field("save_prefix", task)?),
            Kind::UnloadStage(task) => TaskKind::UnloadStage(convert_field("unload_stage", task)?),
            Kind::HealthCheck(task) => TaskKind::HealthCheck(convert_field("health_check", task)?),
            Kind::PredictShard(task) => TaskKind::PredictShard(convert_field("predict_shard", task)?),
        };
        Ok(Self { id: message.id, kind })
    }
}

impl From<&LoadStage> for proto::LoadStage {
    fn from(value: &LoadStage) -> Self {
        let LoadStage { ref spec } = *value;
        Self { spec: Some(spec.as_ref().into()) }
    }
}

impl TryFrom<proto::LoadStage> for LoadStage {
    type Error = ConversionError;

    fn try_from(message: proto::LoadStage) -> Result<Self> {
        Ok(Self { spec: Arc::new(convert_required("spec", message.spec)?) })
    }
}

impl From<&ProcessGroupConfig> for proto::ProcessGroupConfig {
    fn from(value: &ProcessGroupConfig) -> Self {
        let ProcessGroupConfig { ref name, ref rendezvous_address, rank, world_size, backend } = *value;
        Self {
            name: name.clone(),
            rendezvous_address: rendezvous_address.clone(),
            rank: rank as u64,
            world_size: world_size as u64,
            backend: backend.to_wire(),
        }
    }
}

impl TryFrom<proto::ProcessGroupConfig> for ProcessGroupConfig {
    type Error = ConversionError;

    fn try_from(message: proto::ProcessGroupConfig) -> Result<Self> {
        Ok(Self {
            name: message.name,
            rendezvous_address: message.rendezvous_address,
            rank: convert_field("rank", message.rank)?,
            world_size: convert_field("world_size", message.world_size)?,
            backend: convert_enum("backend", message.backend)?,
        })
    }
}

impl WireEnum for CollectiveBackend {
    fn to_wire(self) -> i32 {
        let value = match self {
            Self::Gloo => proto::CollectiveBackend::Gloo,
            Self::Nccl => proto::CollectiveBackend::Nccl,
        };
        value.into()
    }
}

impl From<&InitProcessGroup> for proto::InitProcessGroup {
    fn from(value: &InitProcessGroup) -> Self {
        let InitProcessGroup { ref group, source_rank, broadcast_state, load_checkpoint, reset_state } = *value;
        Self {
            group: Some(group.into()),
            source_rank: source_rank as u64,
            broadcast_state,
            load_checkpoint,
            reset_state,
        }
    }
}

impl TryFrom<proto::InitProcessGroup> for InitProcessGroup {
    type Error = ConversionError;

    fn try_from(message: proto::InitProcessGroup) -> Result<Self> {
        Ok(Self {
            group: convert_required("group", message.group)?,
            source_rank: convert_field("source_rank", message.source_rank)?,
            broadcast_state: message.broadcast_state,
            load_checkpoint: message.load_checkpoint,
            reset_state: message.reset_state,
        })
    }
}

impl From<&HealthCheck> for proto::HealthCheck {
    fn from(value: &HealthCheck) -> Self {
        let HealthCheck { ref group } = *value;
        Self { group: Some(group.into()) }
    }
}

impl TryFrom<proto::HealthCheck> for HealthCheck {
    type Error = ConversionError;

    fn try_from(message: proto::HealthCheck) -> Result<Self> {
        Ok(Self { group: convert_required("group", message.group)? })
    }
}

impl From<&TrainingProgress> for proto::TrainingProgress {
    fn from(value: &TrainingProgress) -> Self {
        let TrainingProgress { best_step, ref history } = *value;
        Self { best_step, history: Some(history.as_ref().into()) }
    }
}

impl TryFrom<proto::TrainingProgress> for TrainingProgress {
    type Error = ConversionError;

    fn try_from(message: proto::TrainingProgress) -> Result<Self> {
        Ok(Self { best_step: message.best_step, history: Arc::new(convert_required("history", message.history)?) })
    }
}

impl From<&TrainSteps> for proto::TrainSteps {
    fn from(value: &TrainSteps) -> Self {
        let TrainSteps {
            ref progress,
            first_step,
            ref learning_rates,
            ref relative_throughputs,
            trainable_layers,
            save_checkpoint,
        } = *value;
        Self {
            progress: Some(progress.into()),
            first_step,
            learning_rates: learning_rates.clone(),
            relative_throughputs: relative_throughputs.clone(),
            trainable_layers: trainable_layers.to_wire(),
            save_checkpoint,
        }
    }
}

impl TryFrom<proto::TrainSteps> for TrainSteps {
    type Error = ConversionError;

    fn try_from(message: proto::TrainSteps) -> Result<Self> {
        Ok(Self {
            progress: convert_required("progress", message.progress)?,
            first_step: message.first_step,
            learning_rates: message.learning_rates,
            relative_throughputs: message.relative_throughputs,
            trainable_layers: convert_enum("trainable_layers", message.trainable_layers)?,
            save_checkpoint: message.save_checkpoint,
        })
    }
}

impl From<&Validate> for proto::Validate {
    fn from(value: &Validate) -> Self {
        let Validate { ref relative_throughputs } = *value;
        Self { relative_throughputs: relative_throughputs.clone() }
    }
}

impl TryFrom<proto::Validate> for Validate {
    type Error = ConversionError;

    fn try_from(message: proto::Validate) -> Result<Self> {
        Ok(Self { relative_throughputs: message.relative_throughputs })
    }
}

impl From<&FinalizeStage> for proto::FinalizeStage {
    fn from(value: &FinalizeStage) -> Self {
        let FinalizeStage { ref progress, ref relative_throughputs, ref decoding } = *value;
        Self {
            progress: Some(progress.into()),
            relative_throughputs: relative_throughputs.clone(),
            decoding: Some(decoding.into()),
        }
    }
}

impl TryFrom<proto::FinalizeStage> for FinalizeStage {
    type Error = ConversionError;

    fn try_from(message: proto::FinalizeStage) -> Result<Self> {
        Ok(Self {
            progress: convert_required("progress", message.progress)?,
            relative_throughputs: message.relative_throughputs,
            decoding: convert_required("decoding", message.decoding)?,
        })
    }
}

impl From<&SaveCheckpoint> for proto::SaveCheckpoint {
    fn from(value: &SaveCheckpoint) -> Self {
        let SaveCheckpoint { ref progress } = *value;
        Self { progress: Some(progress.into()) }
    }
}

impl TryFrom<proto::SaveCheckpoint> for SaveCheckpoint {
    type Error = ConversionError;

    fn try_from(message: proto::SaveCheckpoint) -> Result<Self> {
        Ok(Self { progress: convert_required("progress", message.progress)? })
    }
}

impl From<&SavePrefix> for proto::SavePrefix {
    fn from(value: &SavePrefix) -> Self {
        let SavePrefix { ref progress, ref retained_steps, wait_for_upload } = *value;
        Self { progress: Some(progress.into()), retained_steps: retained_steps.clone(), wait_for_upload }
    }
}

impl TryFrom<proto::SavePrefix> for SavePrefix {
    type Error = ConversionError;

    fn try_from(message: proto::SavePrefix) -> Result<Self> {
        Ok(Self {
            progress: convert_required("progress", message.progress)?,
            retained_steps: message.retained_steps,
            wait_for_upload: message.wait_for_upload,
        })
    }
}

impl From<&UnloadStage> for proto::UnloadStage {
    fn from(value: &UnloadStage) -> Self {
        let UnloadStage { save_checkpoint } = *value;
        Self { save_checkpoint }
    }
}

impl TryFrom<proto::UnloadStage> for UnloadStage {
    type Error = ConversionError;

    fn try_from(message: proto::UnloadStage) -> Result<Self> {
        Ok(Self { save_checkpoint: message.save_checkpoint })
    }
}
