//! The cache key of a stage.
//!
//! The key hashes [`StageKeyInput`], whose names and layout are independent of the Rust types, the stored documents and
//! the wire. Every struct is destructured without `..`, so a new field does not compile until it is handled here. Add a
//! field so that its default value leaves existing keys unchanged, or increment [`NUMERICS`].

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{EvaluateTask, InitialWeights, StageSpec, StageTask, TrainTask};
use crate::Digest;
use crate::architecture::{Architecture, ExportedNetwork, ModelConfig, NetworkConfig, ParameterPatterns};
use crate::dataset::DatasetRef;
use crate::decoding::Decoding;
use crate::lr_schedule::{LinearSchedule, LrSchedule, PlateauSchedule, WsdSchedule};
use crate::optimizer::OptimizerConfig;

/// The version of the numerical algorithms. Increment it whenever the same spec would give different weights, which
/// invalidates all cached results.
pub const NUMERICS: u32 = 2;

/// Identifies a stage by its inputs. Stages with equal keys have bitwise identical results.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct StageKey(pub Digest);

impl fmt::Display for StageKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl FromStr for StageKey {
    type Err = hex::FromHexError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().map(Self)
    }
}

impl StageSpec {
    /// Returns the key under which the stage's checkpoints and result are stored.
    pub fn compute_key(&self) -> StageKey {
        StageKey(Digest::from_content(&StageKeyInput::new(self).text))
    }
}

/// The text that a key hashes: one `name=value` line per input, with the value in JSON.
struct StageKeyInput {
    text: Vec<u8>,
}

impl StageKeyInput {
    fn new(spec: &StageSpec) -> Self {
        let StageSpec {
            kind,
            family,
            dataset,
            initial_weights,
            architecture,
            parameter_patterns,
            precision,
            micro_batch_cells,
            device_class,
            rerun,
            task,
        } = spec;
        let mut input = Self { text: Vec::with_capacity(1024) };
        input.add("numerics", NUMERICS);
        input.add_name("kind", kind);
        input.add("family", family);
        input.add_dataset(dataset);
        if let Some(InitialWeights { weights, trained_on, valid_f1 }) = initial_weights {
            input.add("initial.weights", weights);
            input.add("initial.trained_on", trained_on);
            input.add("initial.valid_f1", valid_f1);
        }
        input.add_architecture(architecture);
        if !parameter_patterns.is_empty() {
            let ParameterPatterns { frozen, head } = parameter_patterns;
            input.add("parameters.frozen", frozen);
            input.add("parameters.head", head);
        }
        input.add_name("precision", precision);
        input.add("micro_batch_cells", micro_batch_cells);
        input.add("device_class", device_class);
        input.add("rerun", rerun);
        match task {
            StageTask::Train(task) => input.add_train_task(task),
            StageTask::Evaluate(EvaluateTask { decoding: Decoding { threshold, blend } }) => {
                input.add("evaluate.threshold", threshold);
                input.add("evaluate.blend", blend);
            }
        }
        input
    }

    /// Adds a line. `value` must consist of numbers, booleans, strings and digests, never of a stored document.
    fn add(&mut self, name: &str, value: impl Serialize) {
        self.text.extend_from_slice(name.as_bytes());
        self.text.push(b'=');
        serde_json::to_writer(&mut self.text, &value).expect("the value contains no map");
        self.text.push(b'\n');
    }

    /// Adds a line with the user-visible name of an enum's variant.
    fn add_name(&mut self, name: &str, variant: impl Into<&'static str>) {
        self.add(name, variant.into());
    }

    fn add_dataset(&mut self, dataset: &DatasetRef) {
        let DatasetRef { blob, train_count, valid_count, test_count, max_length, train_cells } = dataset;
        self.add("dataset.blob", blob);
        self.add("dataset.counts", [train_count, valid_count, test_count]);
        self.add("dataset.max_length", max_length);
        self.add("dataset.train_cells", train_cells);
    }

    fn add_architecture(&mut self, architecture: &Architecture) {
        let Architecture { network, activation, constraint, features } = architecture;
        match network {
            NetworkConfig::BuiltIn(model_config) => self.add_model_config(model_config),
            NetworkConfig::Exported(network) => {
                let ExportedNetwork { graph, initial_weights, parameter_count, reads_pair_probabilities } = network;
                self.add("model.graph", graph);
                self.add("model.initial_weights", initial_weights);
                self.add("model.parameter_count", parameter_count);
                self.add("model.reads_pair_probabilities", reads_pair_probabilities);
            }
        }
        self.add_name("model.activation", activation);
        self.add("model.constraint", constraint);
        if !features.is_empty() {
            self.add("model.features", features);
        }
    }

    fn add_model_config(&mut self, model_config: &ModelConfig) {
        let ModelConfig { dim, layers, heads, ffn, channels, top, blocks, priors, thermodynamics, energies, dropout } =
            model_config;
        self.add("model.dim", dim);
        self.add("model.layers", layers);
        self.add("model.heads", heads);
        self.add("model.ffn", ffn);
        self.add("model.channels", channels);
        self.add("model.top", top);
        self.add("model.blocks", blocks);
        self.add("model.priors", priors);
        self.add("model.thermodynamics", thermodynamics);
        if !energies.is_default() {
            self.add("model.energies", energies);
        }
        self.add("model.dropout", dropout);
    }

    fn add_train_task(&mut self, task: &TrainTask) {
        let TrainTask {
            loss,
            optimizer: OptimizerConfig { kind, betas, weight_decay, max_gradient_norm },
            seed,
            strategy,
            learning_rate,
            schedule,
            batch_size,
            max_steps,
            mutation_rate,
            shards,
        } = task;
        self.add_name("train.loss", loss.get_kind());
        self.add("train.loss_parameters", loss.list_parameters());
        self.add_name("train.optimizer", kind);
        self.add("train.betas", betas);
        self.add("train.weight_decay", weight_decay);
        self.add("train.max_gradient_norm", max_gradient_norm);
        self.add("train.seed", seed);
        self.add_name("train.strategy", strategy);
        self.add("train.learning_rate", learning_rate);
        match schedule {
            LrSchedule::Constant => self.add("train.schedule", ["constant"]),
            LrSchedule::Linear(LinearSchedule { warmup, decay }) => {
                self.add("train.schedule", ("linear", warmup, decay));
            }
            LrSchedule::Wsd(WsdSchedule { warmup_steps, decay }) => {
                self.add("train.schedule", ("wsd", warmup_steps, decay));
            }
            LrSchedule::Plateau(PlateauSchedule { min_delta, patience, factor, stop_after }) => {
                self.add("train.schedule", ("plateau", min_delta, patience, factor, stop_after));
            }
        }
        self.add("train.batch_size", batch_size);
        self.add("train.max_steps", max_steps);
        self.add("train.mutation_rate", mutation_rate);
        self.add("train.shards", shards);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;
    use crate::architecture::{OutputActivation, Precision};
    use crate::experiment_config::FinetuneStrategy;
    use crate::loss::Loss;
    use crate::optimizer::OptimizerKind;
    use crate::stage::StageKind;

    fn build_train_task() -> TrainTask {
        TrainTask {
            loss: Loss::WeightedLogistic { pw: 256.0 },
            optimizer: OptimizerConfig {
                kind: OptimizerKind::Muon,
                betas: [0.9, 0.98],
                weight_decay: 0.05,
                max_gradient_norm: 1.0,
            },
            seed: 7,
            strategy: FinetuneStrategy::Head,
            learning_rate: 0.002,
            schedule: LrSchedule::Linear(LinearSchedule { warmup: 0.05, decay: 0.6 }),
            batch_size: 8,
            max_steps: 100,
            mutation_rate: 0.4,
            shards: Some(2),
        }
    }

    fn build_spec(task: StageTask) -> StageSpec {
        let parse_digest = |byte: &str| byte.repeat(32).parse().unwrap();
        StageSpec {
            kind: StageKind::Finetune,
            family: Some("tRNA".into()),
            dataset: DatasetRef {
                blob: parse_digest("aa"),
                train_count: 42,
                valid_count: 6,
                test_count: 5,
                max_length: 89,
                train_cells: 239_910,
            },
            initial_weights: Some(InitialWeights {
                weights: parse_digest("bb"),
                trained_on: vec![parse_digest("cc")],
                valid_f1: Some(0.75),
            }),
            architecture: Architecture {
                network: ModelConfig::hybrid().into(),
                activation: OutputActivation::PartnerSoftmax,
                constraint: false,
                features: Vec::new(),
            },
            parameter_patterns: ParameterPatterns::default(),
            precision: Precision::Float32,
            micro_batch_cells: 8192,
            device_class: "cpu/amd-avx2".into(),
            rerun: None,
            task,
        }
    }

    /// A change to this text invalidates every cached stage.
    #[test]
    fn key_input_of_a_training_stage_is_pinned() {
        let expected = r#"numerics=2
kind="finetune"
family="tRNA"
dataset.blob="aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa"
dataset.counts=[42,6,5]
dataset.max_length=89
dataset.train_cells=239910
initial.weights="bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb"
initial.trained_on=["cccccccccccccccccccccccccccccccccccccccccccccccccccccccccccccccc"]
initial.valid_f1=0.75
model.dim=48
model.layers=1
model.heads=2
model.ffn=96
model.channels=[32,48,64]
model.top=16
model.blocks=1
model.priors=true
model.thermodynamics=true
model.dropout=0.0
model.activation="partner"
model.constraint=false
precision="float32"
micro_batch_cells=8192
device_class="cpu/amd-avx2"
rerun=null
train.loss="weighted_logistic"
train.loss_parameters=[["pw",256.0]]
train.optimizer="muon"
train.betas=[0.9,0.98]
train.weight_decay=0.05
train.max_gradient_norm=1.0
train.seed=7
train.strategy="top"
train.learning_rate=0.002
train.schedule=["linear",0.05,0.6]
train.batch_size=8
train.max_steps=100
train.mutation_rate=0.4
train.shards=2
"#;
        let spec = build_spec(StageTask::Train(build_train_task()));
        assert_eq!(String::from_utf8(StageKeyInput::new(&spec).text).unwrap(), expected);
        assert_eq!(spec.compute_key(), StageKey(Digest::from_content(expected.as_bytes())));
    }

    #[test]
    fn key_input_of_an_exported_network_is_pinned() {
        let [graph, weights] = ["dd", "ee"].map(|byte| byte.repeat(32));
        let mut spec = build_spec(StageTask::Train(build_train_task()));
        spec.architecture.network = NetworkConfig::Exported(ExportedNetwork {
            graph: graph.parse().unwrap(),
            initial_weights: weights.parse().unwrap(),
            parameter_count: 7,
            reads_pair_probabilities: false,
        });
        spec.parameter_patterns.frozen = vec!["encoder".into()];
        let expected_lines = format!(
            r#"initial.valid_f1=0.75
model.graph="{graph}"
model.initial_weights="{weights}"
model.parameter_count=7
model.reads_pair_probabilities=false
model.activation="partner"
model.constraint=false
parameters.frozen=["encoder"]
parameters.head=[]
precision="#
        );
        let text = String::from_utf8(StageKeyInput::new(&spec).text).unwrap();
        assert!(text.contains(&expected_lines), "{text}");
    }

    #[test]
    fn key_input_of_features_is_pinned() {
        let mut spec = build_spec(StageTask::Train(build_train_task()));
        spec.architecture.features = vec!["shape".into(), "dms".into()];
        let text = String::from_utf8(StageKeyInput::new(&spec).text).unwrap();
        assert!(text.contains("model.constraint=false\nmodel.features=[\"shape\",\"dms\"]\n"), "{text}");
    }

    #[test]
    fn key_inputs_of_the_other_variants_are_pinned_and_distinct() {
        let with_schedule = |schedule| StageTask::Train(TrainTask { schedule, ..build_train_task() });
        let plateau = PlateauSchedule { min_delta: 0.5, patience: 3, factor: 0.7, stop_after: 30 };
        let cases = [
            (with_schedule(LrSchedule::Constant), "\ntrain.schedule=[\"constant\"]\n"),
            (with_schedule(LrSchedule::Wsd(WsdSchedule::default())), "\ntrain.schedule=[\"wsd\",null,0.5]\n"),
            (with_schedule(LrSchedule::Plateau(plateau)), "\ntrain.schedule=[\"plateau\",0.5,3,0.7,30]\n"),
            (
                StageTask::Evaluate(EvaluateTask { decoding: Decoding { threshold: 0.55, blend: 0.15 } }),
                "\nrerun=null\nevaluate.threshold=0.55\nevaluate.blend=0.15\n",
            ),
        ];
        let mut keys = HashSet::new();
        for (task, expected_lines) in cases {
            let spec = build_spec(task);
            let text = String::from_utf8(StageKeyInput::new(&spec).text).unwrap();
            assert!(text.contains(expected_lines), "{text}");
            assert!(keys.insert(spec.compute_key()));
        }
    }
}
