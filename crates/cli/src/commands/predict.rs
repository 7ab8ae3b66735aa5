//! `stemloop predict`.

mod distributed;
mod shard_transfer;
mod writer;

use std::sync::mpsc::{self, Receiver};

use anyhow::{Context, Result, anyhow};
use stemloop_inference::{DEFAULT_MAX_LENGTH, Input, MAX_BATCH_RECORDS, Predictor, THRESHOLD_RANGE, take_batch};
use stemloop_rna::{Record, read};

use super::data::input::{InputArgs, RecordReader};
use super::data::output::{OutputArgs, OutputFormat};
use crate::data_source::DataSourceArgs;
use crate::device::DeviceArgs;
use crate::device_backend::DeviceBackend;
use crate::exit_code::ExitCode;
use crate::inference::{RoutingArgs, load_predictor};
use distributed::DistributedArgs;
use writer::PredictionWriter;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    input: InputArgs,
    /// A version such as rna@production, an experiment's name, a run, the reference that a run printed, or an exported file.
    #[arg(long, env = "STEMLOOP_MODEL", value_name = "REF", default_value = stemloop_store::BUILTIN_MODEL)]
    model: String,
    #[command(flatten)]
    routing: RoutingArgs,
    /// The lowest score at which a pair is predicted; by default, the one selected on validation.
    #[arg(long, value_parser = parse_threshold, value_name = "SCORE")]
    threshold: Option<f32>,
    /// Read a hard constraint below each sequence, in the notation of `RNAfold -C`: . x | < > ( )
    #[arg(short = 'C', long, alias = "constraints")]
    constraint: bool,
    /// Reject a longer sequence. The default is also the maximum.
    #[arg(long, default_value_t = DEFAULT_MAX_LENGTH, value_name = "BASES")]
    max_length: usize,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    source: DataSourceArgs,
    #[command(flatten)]
    device: DeviceArgs,
    #[command(flatten)]
    distributed: DistributedArgs,
}

impl Args {
    fn get_read_options(&self) -> read::Options {
        read::Options {
            max_length: self.max_length.min(DEFAULT_MAX_LENGTH),
            constraints: self.constraint,
            // The name of a directory need not be a family, and would keep its sequences from being classified.
            ignore_path_families: true,
            ..self.input.get_read_options()
        }
    }
}

pub async fn run(args: Args, backend: Option<&dyn DeviceBackend>) -> Result<()> {
    if args.output.format == OutputFormat::Fasta {
        return Err(ExitCode::InvalidInput.into_error("FASTA cannot hold a structure; use --format dbn"));
    }
    if args.distributed.distributed {
        return distributed::run(args).await;
    }
    let (_, predictor) =
        load_predictor(&args.model, &args.source, args.routing.get_routing(), &args.device, backend).await?;
    let options = read::Options { features: predictor.get_model_set().list_features(), ..args.get_read_options() };
    let reader = RecordReader::open(&args.input.inputs, options).await?;
    let mut writer = PredictionWriter::open(&args.output)?;

    // A separate thread reads, so that a slow pipe never delays the predictions for the records already received.
    let (sender, receiver) = mpsc::sync_channel(MAX_BATCH_RECORDS);
    std::thread::scope(|scope| {
        let reader_thread = scope.spawn(move || reader.for_each_record(|record| Ok(sender.send(record)?)));
        write_predictions(receiver, &predictor, args.threshold, &mut writer)?;
        reader_thread.join().map_err(|_| anyhow!("the input thread panicked"))?.map(drop)
    })?;
    writer.finish().await
}

/// Predicts and writes the records from `receiver` in order, until it disconnects.
fn write_predictions(
    receiver: Receiver<Record>,
    predictor: &Predictor,
    threshold: Option<f32>,
    writer: &mut PredictionWriter,
) -> Result<()> {
    while let Ok(first_record) = receiver.recv() {
        let batch = take_batch(&mut std::iter::once(first_record).chain(receiver.try_iter()));
        let predictions = predictor.predict(&batch.iter().map(Input::from).collect::<Vec<_>>(), threshold)?;
        writer.write_batch(batch.into_iter().zip(predictions))?;
    }
    Ok(())
}

pub fn parse_threshold(text: &str) -> Result<f32> {
    text.parse().ok().filter(|score| THRESHOLD_RANGE.contains(score)).context("expected a number from 0.01 to 1")
}
