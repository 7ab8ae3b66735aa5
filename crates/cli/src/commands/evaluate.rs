//! `stemloop evaluate`.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;
use stemloop_core::Digest;
use stemloop_inference::{DEFAULT_MAX_LENGTH, Input, Predictor, take_batch};
use stemloop_rna::evaluate::{
    BootstrapConfig, Evaluation, GroupMetrics, ScoringRule, evaluate_predictions, match_predictions,
};
use stemloop_rna::{Pair, Record, Split, read};
use stemloop_store::LoadedModelSet;

use super::data::input::{InputArgs, RecordReader};
use crate::data_source::DataSourceArgs;
use crate::device::DeviceArgs;
use crate::device_backend::DeviceBackend;
use crate::exit_code::ExitCode;
use crate::inference::{ModelUsage, RoutingArgs, load_predictor};
use crate::output::{Table, print_json, print_line};

/// The sequence identity with a training sequence at which a label counts as seen in training.
const SEEN_IDENTITY_THRESHOLD: f64 = 0.8;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("subject").required(true))]
pub struct Args {
    #[command(flatten)]
    labels: InputArgs,
    /// Score this model set: a version, an experiment's name, a run, the reference that a run printed, or an exported file.
    #[arg(long, group = "subject", value_name = "REF")]
    model: Option<String>,
    /// Score these predictions, from any tool and in any supported input format. May be repeated.
    #[arg(long, group = "subject", conflicts_with_all = ["family", "pretrained"], value_name = "INPUT")]
    predictions: Vec<String>,
    #[command(flatten)]
    routing: RoutingArgs,
    /// Use the fine-tuned model of each label's own family, where the set has one.
    #[arg(long, conflicts_with_all = ["predictions", "family", "pretrained"])]
    own_family: bool,
    /// Score only the labels of this split: train, valid or test.
    #[arg(long)]
    split: Option<Split>,
    /// Score only the labels up to this length.
    #[arg(long, value_name = "BASES")]
    max_length: Option<usize>,
    /// Also count a pair as correct if one of its bases is shifted by up to this many positions.
    #[arg(long, default_value_t = 0, value_parser = clap::value_parser!(u32).range(0..=10), value_name = "BASES")]
    tolerance: u32,
    /// Ignore every pair other than AU, GC and GU, in the labels and in the predictions.
    #[arg(long)]
    canonical_only: bool,
    /// The number of bootstrap resamples for each confidence interval.
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u32).range(100..=1_000_000))]
    resamples: u32,
    /// The seed of the bootstrap.
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Print one JSON object.
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    source: DataSourceArgs,
    #[command(flatten)]
    device: DeviceArgs,
}

#[derive(Serialize)]
struct JsonOutput {
    #[serde(flatten)]
    evaluation: Evaluation,
    #[serde(rename = "skipped")]
    skipped_count: usize,
    #[serde(rename = "seen_in_training")]
    seen_count: Option<usize>,
}

struct Predictions {
    /// The predicted pairs of each label; `None` for a label without a prediction.
    structures: Vec<Option<Vec<Pair>>>,
    /// The number of labels with a near-duplicate in their model's training data; `None` if that data is unknown.
    seen_count: Option<usize>,
}

pub async fn run(args: Args, backend: Option<&dyn DeviceBackend>) -> Result<()> {
    let model = match &args.model {
        Some(reference) => {
            Some(load_predictor(reference, &args.source, args.routing.get_routing(), &args.device, backend).await?)
        }
        None => None,
    };
    let features = model.as_ref().map(|(loaded, _)| loaded.set.list_features()).unwrap_or_default();
    let options = read::Options { require_structure: true, features, ..args.labels.get_read_options() };
    let (labels, skipped_count) = args.read_labels(options.clone()).await?;
    let Predictions { structures, seen_count } = match &model {
        Some((loaded, predictor)) => args.predict_labels(&labels, loaded, predictor).await?,
        None => args.read_predictions(&labels, options).await?,
    };
    let bootstrap = BootstrapConfig { resample_count: args.resamples as usize, seed: args.seed };
    let rule = ScoringRule { tolerance: args.tolerance, canonical_only: args.canonical_only };
    let evaluation = evaluate_predictions(&labels, &structures, rule, bootstrap);
    if let Some(seen_count @ 1..) = seen_count {
        tracing::warn!(
            "{seen_count} of {} labels have a near-duplicate in the model's training data, which inflates its scores",
            labels.len()
        );
    }
    if args.json {
        return print_json(&JsonOutput { evaluation, skipped_count, seen_count });
    }
    print_evaluation(&evaluation)
}

impl Args {
    /// Returns the labels to score, and the number of invalid records that were skipped.
    async fn read_labels(&self, options: read::Options) -> Result<(Vec<Record>, usize)> {
        let (mut labels, skipped_count) = RecordReader::open(&self.labels.inputs, options).await?.read_all()?;
        let read_count = labels.len();
        labels.retain(|label| {
            self.split.is_none_or(|split| label.split == Some(split))
                && self.max_length.is_none_or(|max_length| label.sequence.len() <= max_length)
        });
        if labels.is_empty() {
            let message = format!("none of the {read_count} labels is left to score; see --split and --max-length");
            return Err(ExitCode::InvalidInput.into_error(message));
        }
        Ok((labels, skipped_count))
    }

    async fn read_predictions(&self, labels: &[Record], options: read::Options) -> Result<Predictions> {
        let options = read::Options { generated_ids: read::GeneratedIds::Marked, ..options };
        let (records, _) = RecordReader::open(&self.predictions, options).await?.read_all()?;
        let matched = match_predictions(labels, &records)?;
        if matched.unused_count > 0 {
            tracing::info!("predictions that belong to no scored label: {}", matched.unused_count);
        }
        Ok(Predictions { structures: matched.predicted, seen_count: None })
    }

    async fn predict_labels(
        &self,
        labels: &[Record],
        loaded: &LoadedModelSet,
        predictor: &Predictor,
    ) -> Result<Predictions> {
        let max_length = self.max_length.unwrap_or(DEFAULT_MAX_LENGTH);
        if let Some(Record { id, sequence, .. }) = labels.iter().find(|label| label.sequence.len() > max_length) {
            let message =
                format!("{id:?} has {} bases, over the limit of {max_length}; give --max-length", sequence.len());
            return Err(ExitCode::InvalidInput.into_error(message));
        }
        let mut structures = Vec::with_capacity(labels.len());
        let mut sequences_by_training_data: BTreeMap<&[Digest], Vec<&str>> = BTreeMap::new();
        let mut model_usage = ModelUsage::default();
        let mut pending_labels = labels.iter();
        while pending_labels.len() > 0 {
            let mut inputs: Vec<Input> = take_batch(&mut pending_labels).into_iter().map(Input::from).collect();
            if !self.own_family {
                // A family is part of the label.
                inputs.iter_mut().for_each(|input| input.family = None);
            }
            for (input, prediction) in inputs.iter().zip(predictor.predict(&inputs, None)?) {
                let model = &loaded.set.entries[prediction.model.index].model;
                sequences_by_training_data.entry(&model.trained_on).or_default().push(input.sequence);
                model_usage.count_selection(&prediction.model);
                structures.push(Some(prediction.pairs));
            }
        }
        model_usage.log_summary();
        let mut seen_counts = Vec::new();
        for (datasets, sequences) in sequences_by_training_data {
            seen_counts.push(loaded.count_near_duplicates(datasets, &sequences, SEEN_IDENTITY_THRESHOLD).await?);
        }
        Ok(Predictions { structures, seen_count: seen_counts.into_iter().sum() })
    }
}

fn print_evaluation(evaluation: &Evaluation) -> Result<()> {
    let mut rows = vec![format_metrics_row("all".into(), &evaluation.all)];
    if evaluation.families.len() > 1 {
        for (family, metrics) in &evaluation.families {
            rows.push(format_metrics_row(format!("family {family}"), metrics));
        }
    }
    for group in &evaluation.lengths {
        let name = match group.max_length {
            Some(max_length) => format!("length {} to {max_length}", group.min_length),
            None => format!("length {} and up", group.min_length),
        };
        rows.push(format_metrics_row(name, &group.metrics));
    }
    rows.extend(evaluation.pseudoknots.iter().map(|metrics| format_metrics_row("pseudoknotted pairs".into(), metrics)));
    print_line(Table::new(&["", "records", "precision", "recall", "F1", "95% interval", "MCC"], 1, rows))?;
    if evaluation.missing_count > 0 {
        print_line(format!("labels with no prediction, which score 0: {}", evaluation.missing_count))?;
    }
    if evaluation.invalid_count > 0 {
        print_line(format!(
            "predictions with a non-canonical pair or a hairpin loop under 3 bases: {}",
            evaluation.invalid_count
        ))?;
    }
    Ok(())
}

fn format_metrics_row(name: String, metrics: &GroupMetrics) -> Vec<String> {
    let [low, high] = metrics.interval.f1;
    vec![
        name,
        metrics.record_count.to_string(),
        format!("{:.4}", metrics.mean.precision),
        format!("{:.4}", metrics.mean.recall),
        format!("{:.4}", metrics.mean.f1),
        format!("{low:.3} to {high:.3}"),
        format!("{:.4}", metrics.mean.mcc),
    ]
}
