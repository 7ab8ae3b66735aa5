//! Predicts the structures of records with a model set. This crate does not depend on libtorch.
//!
//! [`ModelData`] reads the weights of a model set from its store, and a [`Predictor`] loads them on an
//! [`Engine`]. The predictor selects a model for each [`Input`] by its family and length, and each [`Prediction`] names
//! that model. An engine from [`Engine::open_cpu`] runs the presets. A GPU or an exported network requires an engine
//! from `stemloop-torch`.
//!
//! ```no_run
//! use stemloop_inference::{Engine, FamilyRouting, Input, Predictor};
//! use stemloop_store::LoadedModelSet;
//!
//! # async fn example() -> Result<(), stemloop_inference::Error> {
//! let loaded = LoadedModelSet::load_builtin(stemloop_store::BuiltinModel::LATEST)?;
//! let predictor = Predictor::load(&Engine::open_cpu(1)?, &loaded, FamilyRouting::Auto).await?;
//! let predictions = predictor.predict(&[Input::new("GGGGAAAACCCC")], None)?;
//! # Ok(())
//! # }
//! ```

mod batching;
mod error;
mod input;
mod model_data;
mod predictor;
mod routing;
mod shard;

pub use batching::{MAX_BATCH_RECORDS, count_cells, take_batch};
pub use error::Error;
pub use input::{DEFAULT_MAX_LENGTH, Input};
pub use model_data::ModelData;
pub use predictor::{Prediction, Predictor, THRESHOLD_RANGE};
pub use routing::{FamilyRouting, ModelSelection, SelectionReason};
pub use shard::{ShardEncoder, ShardOptions, ShardOutput};
pub use stemloop_model::{Engine, PairScores};
