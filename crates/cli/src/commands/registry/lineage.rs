//! `stemloop lineage`.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::{Value, json};
use stemloop_config::flatten_experiment;
use stemloop_coordinator::dashboard::lineage::{list_scalar_fields, serialize_lineage};
use stemloop_core::lineage::Lineage;
use stemloop_core::sweep::format_value;

use super::load_lineage;
use crate::args::JsonArg;
use crate::data_source::DataSourceArgs;
use crate::output::{Table, format_timestamp, print_json, print_line};

#[derive(clap::Args)]
pub struct Args {
    /// A version or alias such as rna@production, a run, an experiment's name, or an exported file.
    #[arg(value_name = "REF")]
    model: String,
    #[command(flatten)]
    source: DataSourceArgs,
    #[command(flatten)]
    output: JsonArg,
}

pub async fn run(args: Args) -> Result<()> {
    let store = args.source.resolve_for_models()?.open_store().await?;
    let (set_digest, lineage) = load_lineage(&args.model, &store).await?;
    let experiment = &lineage.pipeline.experiment;
    let sources = &lineage.provenance.sources;
    let fields = list_lineage_fields(&lineage);
    if args.output.json {
        let mut object = serialize_lineage(set_digest, &lineage);
        object["submitted"] = fields["submitted"].clone();
        return print_json(&object);
    }
    print_line(Table::new(&["model set", &set_digest.to_string()], 2, format_field_rows(fields)))?;
    let source_rows = sources
        .iter()
        .map(|source| vec![source.name.clone(), source.sha256.to_string(), source.record_count.to_string()]);
    print_line(format!("\n{}", Table::new(&["source", "SHA-256 of its records", "records"], 2, source_rows)))?;
    let stage_rows =
        lineage.stages.iter().filter_map(|stage| Some(vec![stage.name.clone(), stage.weights_sha256?.to_string()]));
    print_line(format!("\n{}", Table::new(&["stage", "SHA-256 of its weights"], 2, stage_rows)))?;
    let setting_rows = format_field_rows(flatten_experiment(experiment));
    print_line(format!("\n{}", Table::new(&["setting", "value"], 2, setting_rows)))
}

/// Lists the scalar fields of `lineage`, under the names that `--json` gives them.
pub fn list_lineage_fields(lineage: &Lineage) -> BTreeMap<String, Value> {
    let mut fields = list_scalar_fields(lineage);
    fields.insert("submitted".into(), json!(format_timestamp(lineage.provenance.submitted_at)));
    fields
}

fn format_field_rows(fields: BTreeMap<String, Value>) -> impl Iterator<Item = Vec<String>> {
    fields.into_iter().filter(|(_, value)| !value.is_null()).map(|(key, value)| vec![key, format_value(&value)])
}
