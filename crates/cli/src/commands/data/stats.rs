//! `stemloop data stats`.

use anyhow::Result;
use serde::Serialize;
use stemloop_rna::prepare::{PrepareOptions, PrepareReport, prepare_dataset};
use stemloop_rna::stats::{DatasetStats, FeatureStats, RecordStats};

use super::IdentityArg;
use super::input::DataArgs;
use crate::output::{Table, print_json, print_line};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    data: DataArgs,
    #[command(flatten)]
    filter: IdentityArg,
    /// Skip deduplication, which takes most of the time.
    #[arg(long, conflicts_with = "identity")]
    no_dedup: bool,
    /// Count shorter records as dropped.
    #[arg(long, default_value_t = 1, value_name = "BASES")]
    min_length: usize,
    /// Count longer records as dropped.
    #[arg(long, default_value_t = 512, value_name = "BASES")]
    max_length: usize,
    /// Print one JSON object.
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct JsonOutput {
    #[serde(flatten)]
    stats: DatasetStats,
    #[serde(rename = "skipped")]
    skipped_count: usize,
    #[serde(rename = "prepared")]
    report: PrepareReport,
}

pub async fn run(args: Args) -> Result<()> {
    let (records, skipped_count) = args.data.open_reader().await?.read_all()?;
    let stats = DatasetStats::from_records(&records);
    let Args { min_length, max_length, .. } = args;
    let identity_threshold = (!args.no_dedup).then_some(args.filter.identity);
    let options = PrepareOptions { min_length, max_length, identity_threshold, ..PrepareOptions::default() };
    let report = prepare_dataset(records, &options, &[]).report;
    if args.json {
        return print_json(&JsonOutput { stats, skipped_count, report });
    }
    print_line(build_stats_table(&stats))?;
    if !stats.features.is_empty() {
        print_line(format_args!("\n{}", build_feature_table(&stats)))?;
    }
    let filter =
        identity_threshold.map_or("no redundancy filter".to_owned(), |identity| format!("identity {identity}"));
    print_line(format_args!("\nFor training on {min_length} to {max_length} bases, with {filter}:\n{report}"))?;
    if skipped_count > 0 {
        print_line(format_args!("could not be read: {skipped_count}"))?;
    }
    Ok(())
}

fn build_stats_table(stats: &DatasetStats) -> Table {
    let header = [
        "family",
        "records",
        "distinct",
        "shortest",
        "median",
        "longest",
        "labelled",
        "pseudoknots",
        "not ACGU",
        "unpredictable pairs",
    ];
    let mut rows: Vec<_> = stats.families.iter().map(|(family, stats)| format_stats_row(family, stats)).collect();
    if stats.families.len() != 1 {
        rows.push(format_stats_row("all", &stats.all));
    }
    Table::new(&header, 1, rows)
}

fn build_feature_table(stats: &DatasetStats) -> Table {
    let format_row = |(name, stats): (&String, &FeatureStats)| {
        let mut row =
            vec![name.clone(), stats.record_count.to_string(), format!("{:.1}%", 100.0 * stats.missing_fraction)];
        row.extend([stats.min, stats.median, stats.max].map(|value| format!("{value:.3}")));
        row
    };
    let rows: Vec<_> = stats.features.iter().map(format_row).collect();
    Table::new(&["feature", "records", "missing", "min", "median", "max"], 1, rows)
}

fn format_stats_row(name: &str, stats: &RecordStats) -> Vec<String> {
    vec![
        name.to_owned(),
        stats.record_count.to_string(),
        stats.distinct_sequence_count.to_string(),
        stats.min_length.to_string(),
        stats.median_length.to_string(),
        stats.max_length.to_string(),
        stats.labelled_count.to_string(),
        stats.pseudoknot_count.to_string(),
        stats.nonstandard_base_count.to_string(),
        format!("{:.1}%", 100.0 * stats.unpredictable_pair_fraction()),
    ]
}
