//! The kinds of stage, with all behaviour that depends on the kind.
//!
//! To add a kind, add a variant and its row of properties here, and create its stages in the scheduler's graph. Other
//! crates call the methods below instead of matching on the kind, and the wire carries the kind's name.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr, VariantArray};

/// The role of a stage in a run.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display, EnumString, IntoStaticStr, VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum StageKind {
    /// Reads, filters and splits the records before submission. It appears only in a status.
    Prepare,
    /// Trains briefly with one candidate value of `pw`.
    Probe,
    /// Trains the general model of one length bucket.
    Pretrain,
    /// Trains the model of one family and one length bucket.
    Finetune,
    /// Scores a model for a gate.
    Evaluate,
    /// Predicts the shards of a [`crate::prediction::PredictionJob`]. Each shard is one of its steps.
    Predict,
}

/// The behaviour of one kind. The [`StageKind`] method of the same name documents each field.
struct KindProperties {
    runs_on_workers: bool,
    produces_model: bool,
    has_dependents: bool,
    selects_trainable_layers: bool,
    validates_every_epoch: bool,
    scores_test_split: bool,
}

const DEFAULTS: KindProperties = KindProperties {
    runs_on_workers: true,
    produces_model: false,
    has_dependents: false,
    selects_trainable_layers: false,
    validates_every_epoch: true,
    scores_test_split: true,
};

impl StageKind {
    fn get_properties(self) -> KindProperties {
        match self {
            Self::Prepare => KindProperties { runs_on_workers: false, ..DEFAULTS },
            // A probe selects a hyperparameter, so it must not see the test records.
            Self::Probe => KindProperties {
                has_dependents: true,
                validates_every_epoch: false,
                scores_test_split: false,
                ..DEFAULTS
            },
            Self::Pretrain => KindProperties { produces_model: true, has_dependents: true, ..DEFAULTS },
            Self::Finetune => KindProperties { produces_model: true, selects_trainable_layers: true, ..DEFAULTS },
            Self::Evaluate | Self::Predict => DEFAULTS,
        }
    }

    /// Returns whether the scheduler assigns workers to the stage.
    pub fn runs_on_workers(self) -> bool {
        self.get_properties().runs_on_workers
    }

    /// Returns whether the stage's model belongs to the run's model set.
    pub fn produces_model(self) -> bool {
        self.get_properties().produces_model
    }

    /// Returns whether the stage runs on workers only to inform a decision, and adds no model to the set.
    pub fn is_auxiliary(self) -> bool {
        self.runs_on_workers() && !self.produces_model()
    }

    /// Returns whether the keys of other stages of its pipeline can depend on the stage's result.
    pub fn has_dependents(self) -> bool {
        self.get_properties().has_dependents
    }

    /// Returns whether other stages can start from the stage's weights.
    pub fn provides_initial_weights(self) -> bool {
        self.produces_model() && self.has_dependents()
    }

    /// Returns whether the stage's status reports which layers it trains.
    pub fn selects_trainable_layers(self) -> bool {
        self.get_properties().selects_trainable_layers
    }

    /// Returns whether the stage validates after every epoch, as opposed to only after its last step.
    pub fn validates_every_epoch(self) -> bool {
        self.get_properties().validates_every_epoch
    }

    /// Returns whether the stage scores its test records.
    pub fn scores_test_split(self) -> bool {
        self.get_properties().scores_test_split
    }
}
