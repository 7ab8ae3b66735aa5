//! Resolves and loads versions of the served model.

use stemloop_core::Digest;
use stemloop_inference::{Engine, Error, FamilyRouting, Input, ModelData, Predictor};
use stemloop_store::{LoadedModelSet, ModelRef, Store};

/// Every model predicts this sequence before it receives a request.
const WARMUP_SEQUENCE: &str = "GGGGCGAAAGCCCC";

/// Where the served model comes from.
pub enum ModelOrigin {
    /// A model set that never changes.
    Fixed(LoadedModelSet),
    /// An alias or a name, which is resolved repeatedly.
    Named {
        /// The store in which `reference` is resolved.
        store: Store,
        /// The reference.
        reference: ModelRef,
    },
}

/// Identifies what a reference resolved to.
#[derive(Clone, PartialEq)]
pub(crate) struct ModelId {
    /// The number of a registered version, and otherwise a prefix of `digest`.
    pub version: String,
    /// The model set's digest. A model that is deleted and registered again can reuse a version number.
    pub digest: Digest,
}

/// A version whose weights are in memory.
pub struct FetchedModel {
    id: ModelId,
    data: ModelData,
}

/// A version that is ready for requests.
pub(crate) struct ServedModel {
    pub id: ModelId,
    pub short_predictor: Predictor,
    /// A predictor has a memory budget. With a shared one, long sequences could make short ones wait for memory.
    pub long_predictor: Predictor,
    /// The per-base features that its models read.
    pub feature_names: Vec<String>,
}

impl ModelOrigin {
    /// Reads the version that this origin currently resolves to.
    pub async fn fetch_model(&self, routing: &FamilyRouting) -> Result<FetchedModel, Error> {
        let resolved_set;
        let (version_number, loaded) = match self {
            Self::Fixed(loaded) => (None, loaded),
            Self::Named { store, reference: ModelRef::Registered { model, selector } } => {
                // The set is loaded by number, since the alias can move again meanwhile.
                let number = store.registry().get_version(model, selector).await?.number;
                let reference = ModelRef::Registered { model: model.clone(), selector: number.to_string() };
                resolved_set = store.load_model(&reference).await?;
                (Some(number), &resolved_set)
            }
            Self::Named { store, reference } => {
                resolved_set = store.load_model(reference).await?;
                (None, &resolved_set)
            }
        };
        let id = ModelId::new(version_number, loaded.set.compute_digest());
        Ok(FetchedModel { id, data: ModelData::fetch(loaded, routing.clone()).await? })
    }

    /// Returns what this origin currently resolves to, without reading weights.
    pub(crate) async fn resolve_id(&self) -> Result<ModelId, Error> {
        Ok(match self {
            Self::Fixed(loaded) => ModelId::new(None, loaded.set.compute_digest()),
            Self::Named { store, reference: ModelRef::Registered { model, selector } } => {
                let version = store.registry().get_version(model, selector).await?;
                ModelId::new(Some(version.number), version.model_set_sha256)
            }
            Self::Named { store, reference } => {
                ModelId::new(None, store.load_model(reference).await?.set.compute_digest())
            }
        })
    }
}

impl ModelId {
    fn new(version_number: Option<u32>, digest: Digest) -> Self {
        Self { version: version_number.map_or_else(|| digest.to_short_hex(), |number| number.to_string()), digest }
    }
}

impl FetchedModel {
    /// Returns the weights and graphs, which determine whether the engine needs libtorch.
    pub fn get_data(&self) -> &ModelData {
        &self.data
    }

    /// Loads the weights on `engine`, and checks that each family's model predicts. It blocks.
    pub(crate) fn load_on(self, engine: &Engine) -> Result<ServedModel, Error> {
        let short_predictor = Predictor::new(engine, &self.data)?;
        let long_predictor = Predictor::new(engine, &self.data)?;
        let set = short_predictor.get_model_set();
        let mut inputs = vec![Input::new(WARMUP_SEQUENCE); set.entries.len()];
        for (input, entry) in inputs.iter_mut().zip(&set.entries) {
            input.family = entry.family.as_deref();
        }
        short_predictor.predict(&inputs, None)?;
        let feature_names = set.list_features();
        Ok(ServedModel { id: self.id, short_predictor, long_predictor, feature_names })
    }
}
