//! Trains the family classifier of a new model set, before its gates are planned.

use std::collections::{BTreeMap, BTreeSet};

use stemloop_core::Digest;
use stemloop_core::job::Job;
use stemloop_core::model_set::ModelSet;
use stemloop_rna::family_classifier::train_classifier;
use stemloop_scheduler::policy::gates::GatePlan;
use stemloop_store::Store;

use super::error::PlanError;
use super::plan_gates;

/// Stores a classifier for `model_set` if it can use one, and plans the gates of the set with that classifier.
pub(crate) async fn plan_classified_set(
    store: &Store,
    job: &Job,
    pipeline_index: usize,
    model_set: &ModelSet,
) -> Result<GatePlan, PlanError> {
    let classifier = if model_set.supports_classifier() { store_classifier(store, model_set).await? } else { None };
    let plan = plan_gates(store, job, pipeline_index, &ModelSet { classifier, ..model_set.clone() }).await?;
    Ok(GatePlan { classifier, ..plan })
}

/// It reads only the sequences in the training split of each fine-tuning stage. Returns `None` if every family has too
/// few of them.
async fn store_classifier(store: &Store, model_set: &ModelSet) -> Result<Option<Digest>, PlanError> {
    let mut sequences_by_family = BTreeMap::<String, BTreeSet<String>>::new();
    for entry in &model_set.entries {
        if let (Some(family), Some(&dataset)) = (&entry.family, entry.model.trained_on.last()) {
            let sequences = store.datasets().get_training_sequences(&[dataset]).await?;
            sequences_by_family.entry(family.clone()).or_default().extend(sequences);
        }
    }
    let training = tokio::task::spawn_blocking(move || {
        let families = sequences_by_family.iter();
        train_classifier(
            &families.map(|(name, set)| (name.as_str(), set.iter().map(String::as_str).collect())).collect(),
        )
    });
    let Some(bytes) = training.await.map_err(PlanError::ClassifierFailed)? else { return Ok(None) };
    Ok(Some(store.blobs().put_blob(bytes.into()).await?))
}
