//! Reads the weights and graphs of a model set.

use std::sync::Arc;

use bytes::Bytes;
use futures::future::try_join_all;
use stemloop_graph::Graph;
use stemloop_store::LoadedModelSet;

use crate::error::Error;
use crate::routing::{FamilyRouting, Router};

/// Everything that a [`Predictor`](crate::Predictor) needs from the store, in memory.
pub struct ModelData {
    pub(crate) router: Arc<Router>,
    pub(crate) entries: Vec<EntryData>,
}

pub(crate) struct EntryData {
    /// The index in the model set's entries.
    pub index: usize,
    pub weights: Bytes,
    /// `None` for a built-in network.
    pub graph: Option<Arc<Graph>>,
}

impl ModelData {
    /// Reads and verifies every model that `routing` can select.
    pub async fn fetch(loaded: &LoadedModelSet, routing: FamilyRouting) -> Result<Self, Error> {
        let router = Router::new(loaded, routing).await?;
        let fetch_entry = |index: usize| async move {
            let model = &loaded.set.entries[index].model;
            let weights = loaded.get_blob(model.weights).await?;
            Ok::<_, Error>(EntryData { index, weights, graph: loaded.read_graph(model).await? })
        };
        let entries = try_join_all(router.list_selectable_indices()?.into_iter().map(fetch_entry)).await?;
        Ok(Self { router: Arc::new(router), entries })
    }

    /// Whether any of the models has an exported network, which only an engine with libtorch can run.
    pub fn needs_libtorch(&self) -> bool {
        self.entries.iter().any(|entry| entry.graph.is_some())
    }
}
