//! Builds the [`GatePlan`] of a trained model set, from the job's gates and the policy of the alias that it targets.
//!
//! The champion, the policy and every record are read from the store here, so a job cannot omit or weaken a required
//! gate.

mod checks;
mod classifier;
mod corpus;
mod coverage;
mod error;
mod routes;
mod samples;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use stemloop_core::Digest;
use stemloop_core::experiment_config::ExperimentConfig;
use stemloop_core::gate::{Gate, GateCondition};
use stemloop_core::job::Job;
use stemloop_core::model_set::ModelSet;
use stemloop_core::registry_target::{Alias, RegistryTarget};
use stemloop_store::{ModelRef, Store};

pub(crate) use classifier::plan_classified_set;
use corpus::Corpus;
pub(crate) use error::PlanError;
use routes::ServedSet;
use stemloop_scheduler::policy::gates::GatePlan;

/// Plans checks of the challenger, against one champion or none.
struct Planner<'a> {
    store: &'a Store,
    corpus: &'a Corpus,
    experiment: &'a ExperimentConfig,
    retired_families: &'a [String],
    challenger: &'a ServedSet,
    champion: Option<&'a ServedSet>,
}

/// A gate, with the registry version that it compares with.
struct BoundGate {
    gate: Gate,
    /// The model's name and version number. `None` for a `min` gate, and if the alias has no version yet.
    champion: Option<(String, u32)>,
    is_required: bool,
}

/// Plans the gates of `job` for `challenger`, the model set of the pipeline at `pipeline_index`.
async fn plan_gates(
    store: &Store,
    job: &Job,
    pipeline_index: usize,
    challenger: &ModelSet,
) -> Result<GatePlan, PlanError> {
    let mut plan = GatePlan::default();
    let gates = bind_gates(store, job, &mut plan).await?;
    if gates.is_empty() {
        return Ok(plan);
    }
    let mut champion_sets = BTreeMap::new();
    for version @ (model, number) in gates.iter().filter_map(|bound| bound.champion.as_ref()) {
        if !champion_sets.contains_key(version) {
            let reference = ModelRef::Registered { model: model.clone(), selector: number.to_string() };
            champion_sets.insert(version, store.load_model(&reference).await?.set);
        }
    }
    let sets: Vec<&ModelSet> = champion_sets.values().chain([challenger]).collect();
    let fixed_datasets: Vec<Digest> = gates.iter().filter_map(|bound| bound.gate.get_dataset_digest()).collect();
    let corpus = Corpus::load(store, &sets, &fixed_datasets).await?;
    let challenger = load_served_set(store, &corpus, String::new(), challenger.clone()).await?;
    let mut champions = BTreeMap::new();
    for (version @ (model, number), set) in champion_sets {
        champions.insert(version, load_served_set(store, &corpus, format!("{model}@{number}"), set).await?);
    }

    let create_planner = |version: Option<&(String, u32)>| Planner {
        store,
        corpus: &corpus,
        experiment: &job.pipelines[pipeline_index].experiment,
        retired_families: &job.options.retire,
        challenger: &challenger,
        champion: version.and_then(|version| champions.get(version)),
    };
    for BoundGate { gate, champion, is_required } in &gates {
        for mut check in create_planner(champion.as_ref()).plan_checks(gate).await? {
            if *is_required {
                check.name.insert_str(0, "policy: ");
            }
            plan.checks.push(check);
        }
    }
    for (&version, champion) in &champions {
        if gates.iter().any(|bound| bound.champion.as_ref() == Some(version) && bound.gate.protects_served_models()) {
            plan.checks.push(create_planner(Some(version)).plan_coverage_check(champion));
        }
    }
    Ok(plan)
}

/// Lists the job's gates, then those that its alias requires. Records in `plan` the state of that alias.
async fn bind_gates(store: &Store, job: &Job, plan: &mut GatePlan) -> Result<Vec<BoundGate>, PlanError> {
    let target = job.options.target.as_ref().and_then(RegistryTarget::get_alias);
    if let Some(alias) = target {
        let registered = store.registry().get_model_or_empty(&alias.model).await?;
        plan.alias_version = registered.find_version(&alias.name).map(|version| version.number);
        plan.policy = registered.get_policy(&alias.name);
    }
    let qualify_version = |alias: &Alias, number| (alias.model.clone(), number);
    let target_version = target.zip(plan.alias_version).map(|(alias, number)| qualify_version(alias, number));
    let job_champion = match job.options.champion.as_ref().filter(|&alias| Some(alias) != target) {
        Some(alias) => {
            Some(qualify_version(alias, store.registry().get_version(&alias.model, &alias.name).await?.number))
        }
        None => target_version.clone(),
    };
    let is_comparison = |gate: &Gate| matches!(gate.condition, GateCondition::MaxDrop(_));
    let bind_gate = |gate: Gate, champion: &Option<(String, u32)>, is_required| BoundGate {
        champion: champion.clone().filter(|_| is_comparison(&gate)),
        gate,
        is_required,
    };
    let own_gates = job.options.gates.iter().map(|gate| bind_gate(gate.clone(), &job_champion, false));
    let required_gates = plan.policy.list_required_gates().into_iter();
    let required_gates = required_gates.filter(|gate| target_version.is_some() || !is_comparison(gate));
    Ok(own_gates.chain(required_gates.map(|gate| bind_gate(gate, &target_version, true))).collect())
}

async fn load_served_set(store: &Store, corpus: &Corpus, name: String, set: ModelSet) -> Result<ServedSet, PlanError> {
    let leaked_sequences = corpus.find_leaked_sequences(store, &set).await?;
    let classifier = match set.classifier {
        Some(digest) => Some(store.blobs().get_classifier(digest).await?),
        None => None,
    };
    Ok(ServedSet { name, set, classifier, leaked_sequences })
}
