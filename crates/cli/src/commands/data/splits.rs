//! `stemloop data splits`.

use std::collections::{BTreeSet, HashSet};

use anyhow::Result;
use stemloop_core::pipeline::{Bucket, Pipeline};
use stemloop_operations::{DataSource, load_lineage};
use stemloop_rna::Split;
use stemloop_store::Store;

use super::data_writer::DataWriter;
use super::output::OutputArgs;
use crate::data_source::DataSourceArgs;
use crate::exit_code::ExitCode;

#[derive(clap::Args)]
#[command(mut_arg("format", |format| format.default_value("csv")))]
pub struct Args {
    /// A model reference, or a run that has no model.
    #[arg(value_name = "REF")]
    reference: String,
    /// Write only the records of this split: train, valid or test.
    #[arg(long)]
    split: Option<Split>,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    source: DataSourceArgs,
}

pub async fn run(args: Args) -> Result<()> {
    let source = args.source.resolve_for_models()?;
    let store = source.open_store().await?;
    let pipeline = match load_lineage(&args.reference, &store).await {
        Ok((_, lineage)) => lineage.pipeline,
        Err(error) => find_run_pipeline(&args.reference, &source, &store).await?.ok_or(error)?,
    };
    let mut writer = DataWriter::new(&args.output, &pipeline.experiment.data.features)?;
    // A fine-tuned family's records can also be pre-training records.
    let mut earlier_records = HashSet::new();
    for dataset in pipeline.buckets.iter().flat_map(Bucket::iter_datasets) {
        let mut records = store.datasets().get_dataset(dataset.blob).await?;
        records.retain(|record| args.split.is_none_or(|split| record.split == Some(split)));
        let mut keys = Vec::new();
        for record in records {
            let key = stemloop_core::Digest::from_json(&record);
            if !earlier_records.contains(&key) {
                keys.push(key);
                writer.write_record(record)?;
            }
        }
        earlier_records.extend(keys);
    }
    writer.finish().await
}

/// Returns the pipeline of the run `name`; `None` if there is no such run.
async fn find_run_pipeline(name: &str, source: &DataSource, store: &Store) -> Result<Option<Pipeline>> {
    let Ok(attempts) = source.find_attempts(name).await else { return Ok(None) };
    let Some(job) = store.runs().read_job(&attempts[0].get_attempt_id()).await? else { return Ok(None) };
    let list_datasets = |pipeline: &Pipeline| -> Vec<_> {
        pipeline.buckets.iter().flat_map(Bucket::iter_datasets).map(|dataset| dataset.blob).collect()
    };
    if job.pipelines.iter().map(list_datasets).collect::<BTreeSet<_>>().len() > 1 {
        return Err(ExitCode::InvalidInput
            .into_error(format!("the trials of {name} have different records, and none has won yet")));
    }
    Ok(job.pipelines.into_iter().next())
}
