//! Uploads the fixed datasets that gates refer to.

use std::collections::{BTreeSet, HashMap};

use stemloop_config::{PolicyFile, SourceMap};
use stemloop_core::alias_policy::AliasPolicy;
use stemloop_core::gate::Gate;
use stemloop_core::pipeline::Pipeline;
use stemloop_core::registry_target::RegistryTarget;
use stemloop_core::run_options::RunOptions;
use stemloop_rna::read;
use stemloop_rna::{Record, Split};
use stemloop_store::{ModelRef, Store};

use crate::error::Error;
use crate::source_policy::SourcePolicy;

/// Uploads the gate datasets of `file`, and returns the policy that refers to them.
pub async fn prepare_policy(file: PolicyFile, store: &Store) -> Result<AliasPolicy, Error> {
    let PolicyFile { mut policy, source_map } = file;
    // The models that the policy will apply to are unknown, so the records keep all of their features.
    let read_options = read::Options { detects_features: true, ..read::Options::default() };
    upload_gate_datasets(&mut policy.gates, &read_options, &source_map, SourcePolicy::Unrestricted, store).await?;
    Ok(policy)
}

/// Uploads the gate datasets of a job, with the features that its `pipelines` or its champion read.
pub async fn upload_job_gate_datasets(
    options: &mut RunOptions,
    pipelines: &[Pipeline],
    source_map: &SourceMap,
    policy: SourcePolicy<'_>,
    store: &Store,
) -> Result<(), Error> {
    if options.gates.iter().all(|gate| gate.dataset.is_none()) {
        return Ok(());
    }
    let mut features: BTreeSet<String> =
        pipelines.iter().flat_map(|pipeline| &pipeline.experiment.data.features).cloned().collect();
    if let Some(alias) = options.champion.as_ref().or(options.target.as_ref().and_then(RegistryTarget::get_alias))
        && let Some(version) = store.registry().get_model_or_empty(&alias.model).await?.find_version(&alias.name)
    {
        let reference = ModelRef::Registered { model: alias.model.clone(), selector: version.number.to_string() };
        features.extend(store.load_model(&reference).await?.set.list_features());
    }
    let read_options = read::Options { features: features.into_iter().collect(), ..read::Options::default() };
    upload_gate_datasets(&mut options.gates, &read_options, source_map, policy, store).await
}

/// Reads the `data` source of each gate, stores all of its records, and sets the `blob` of the gate's dataset.
async fn upload_gate_datasets(
    gates: &mut [Gate],
    read_options: &read::Options,
    source_map: &SourceMap,
    policy: SourcePolicy<'_>,
    store: &Store,
) -> Result<(), Error> {
    // Each source is read once, since it may be standard input.
    let mut records_by_location = HashMap::new();
    for gate in gates {
        let key = format!("{}.data", gate.config_key);
        let min_records = gate.get_min_records();
        let Some(dataset) = &mut gate.dataset else { continue };
        if !records_by_location.contains_key(&dataset.location) {
            let records = read_test_records(&dataset.location, read_options.clone(), policy)
                .await
                .map_err(|error| Error::attribute_to_key(error, source_map, &key))?;
            records_by_location.insert(dataset.location.clone(), records);
        }
        let records: Vec<&Record> = records_by_location[&dataset.location].iter().collect();
        let paired_count = records.iter().filter(|record| record.pairs.iter().flatten().next().is_some()).count();
        if paired_count < min_records {
            let message = format!("{paired_count} records have a base pair, and `min_records` is {min_records}");
            return Err(source_map.create_error(&key, message).into());
        }
        dataset.blob = Some(store.datasets().put_dataset(&records).await?.blob);
    }
    Ok(())
}

/// Returns the records in a canonical order, all in the test split.
async fn read_test_records(
    location: &str,
    options: read::Options,
    policy: SourcePolicy<'_>,
) -> Result<Vec<Record>, Error> {
    let mut records = policy.open_input(location).await?.read_labelled_records(options)?.records;
    for record in &mut records {
        record.split = Some(Split::Test);
    }
    records.sort_by(|left, right| {
        (&left.sequence, &left.pairs, &left.family, &left.id, &left.features).cmp(&(
            &right.sequence,
            &right.pairs,
            &right.family,
            &right.id,
            &right.features,
        ))
    });
    Ok(records)
}
