//! `stemloop predict --distributed`: stores the input as shards, submits a job, and writes the outputs in input order.

use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use stemloop_client::CoordinatorClient;
use stemloop_core::Digest;
use stemloop_core::attempt::AttemptId;
use stemloop_core::error::format_error_chain;
use stemloop_core::job::Job;
use stemloop_core::prediction::{MAX_SHARDS, PredictionJob};
use stemloop_core::run_options::Resources;
use stemloop_core::status::{RunState, RunStatus};
use stemloop_data::PreparationReport;
use stemloop_inference::{ModelData, ShardEncoder, ShardOptions};
use stemloop_store::{LoadedModelSet, generate_id};
use tokio::sync::mpsc;

use super::Args;
use super::shard_transfer::{ShardStore, ShardWriter};
use super::writer::PredictionWriter;
use crate::args::ReconnectArg;
use crate::commands::data::input::RecordReader;
use crate::commands::data::output::OutputFormat;
use crate::exit_code::ExitCode;
use crate::monitor::RunMonitor;
use crate::signals::listen_for_shutdown;

/// The prefix of the run ID.
const JOB_NAME: &str = "predict";
const MAX_CONCURRENT_UPLOADS: usize = 4;
/// How long an exiting client waits for the coordinator to cancel its run.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
#[command(next_help_heading = "Distributed prediction")]
pub struct DistributedArgs {
    /// Predict on the coordinator's workers, instead of on this machine's device and threads.
    #[arg(long)]
    pub distributed: bool,
    /// Use only the workers of this pool.
    #[arg(long, requires = "distributed", value_name = "NAME")]
    pool: Option<String>,
    /// Use only the workers of this device class. By default, that of the first worker, preferring a GPU.
    #[arg(long, requires = "distributed", value_name = "CLASS")]
    device_class: Option<String>,
    /// From -1000 to 1000; 0 by default. Runs with a higher priority get workers first.
    #[arg(long, requires = "distributed", allow_negative_numbers = true)]
    #[arg(value_parser = clap::value_parser!(i32).range(-stemloop_config::MAX_PRIORITY..=stemloop_config::MAX_PRIORITY))]
    priority: Option<i32>,
    /// Use at most this many workers at a time.
    #[arg(long, requires = "distributed", value_name = "COUNT")]
    max_workers: Option<NonZeroUsize>,
    #[command(flatten)]
    reconnect: ReconnectArg,
}

impl DistributedArgs {
    fn get_resources(&self) -> Resources {
        Resources {
            pool: self.pool.clone(),
            device_class: self.device_class.clone(),
            priority: self.priority.unwrap_or_default(),
            max_workers: self.max_workers.map(NonZeroUsize::get),
            max_device_hours: None,
        }
    }
}

pub async fn run(args: Args) -> Result<()> {
    let writer = PredictionWriter::open(&args.output)?;
    let client = args.source.create_client()?;
    let reconnect_timeout = args.distributed.reconnect.timeout;
    let store = ShardStore::new(client.open_store().await?, reconnect_timeout);
    let job = prepare_job(&args, &store).await?;
    let shards = job.prediction.as_ref().map_or_else(Vec::new, |prediction| prediction.shards.clone());
    let mut shard_writer = ShardWriter::new(store, shards, writer);

    let shutdown = listen_for_shutdown()?;
    let submission_id = generate_id();
    let mut attempt = client.submit_job(&job, &submission_id).await?;
    tracing::info!("submitted run {}", attempt.run_id);
    let mut watcher = client.watch_run(attempt.clone(), reconnect_timeout).with_resubmission(job, submission_id);
    let mut monitor = RunMonitor::new(PreparationReport::default());
    let write_until_next_status = async || {
        let status = watcher.next_status().await?;
        if let Some(status) = &status {
            attempt = status.get_attempt_id();
            shard_writer.write_finished_shards(status).await?;
        }
        Ok(status)
    };
    let result = tokio::select! {
        result = monitor.follow_run(write_until_next_status) => result,
        () = shutdown => Err(ExitCode::Interrupted.into_error("interrupted; the same command resumes the prediction")),
    };
    if let Err(error) = result {
        cancel_attempt(&client, &attempt).await;
        return Err(error);
    }
    check_success(monitor.into_last_status()?)?;
    shard_writer.finish().await
}

/// Stores the model set, the options and the input, and returns the job that refers to them.
async fn prepare_job(args: &Args, store: &ShardStore) -> Result<Job> {
    let export_file = args.source.load_model(&args.model).await?.export(false).await?;
    let model_set = LoadedModelSet::from_export_bytes(args.model.clone(), &export_file)?;
    let options = ShardOptions {
        routing: args.routing.get_routing(),
        threshold: args.threshold,
        include_scores: args.output.format == OutputFormat::Probabilities,
    };
    let needs_libtorch = ModelData::fetch(&model_set, options.routing.clone()).await?.needs_libtorch();
    let mut read_options = args.get_read_options();
    read_options.features = model_set.set.list_features();
    let reader = RecordReader::open(&args.input.inputs, read_options).await?;
    drop(model_set);
    let model = store.put_input(export_file.into()).await?;
    let options = store.put_input(serde_json::to_vec(&options)?.into()).await?;
    let (shards, record_count) = upload_shards(reader, store).await?;

    let note = format!("{record_count} records in {} shards; each step of `predict` is one shard", shards.len());
    let mut job = Job::from_prediction(JOB_NAME, PredictionJob { model, options, shards, needs_libtorch });
    job.options.resources = args.distributed.get_resources();
    job.provenance.submitter = store.get_submitter().to_owned();
    job.provenance.data_notes = vec![note];
    Ok(job)
}

/// Returns the digests of the shards in input order, and the number of records. Only a few shards are in memory.
async fn upload_shards(reader: RecordReader, store: &ShardStore) -> Result<(Vec<Digest>, usize)> {
    let (sender, mut receiver) = mpsc::channel(1);
    let reader_task = tokio::task::spawn_blocking(move || {
        let mut encoder = ShardEncoder::default();
        let mut record_count = 0;
        reader.for_each_record(|record| {
            record_count += 1;
            Ok(encoder.push_record(record).map_or(Ok(()), |shard| sender.blocking_send(shard))?)
        })?;
        encoder.take_shard().map_or(Ok(()), |shard| sender.blocking_send(shard))?;
        anyhow::Ok(record_count)
    });
    let shards = stream::poll_fn(|context| receiver.poll_recv(context)).take(MAX_SHARDS + 1);
    let digests: Vec<Digest> =
        shards.map(|shard| store.put_input(shard)).buffered(MAX_CONCURRENT_UPLOADS).try_collect().await?;
    if digests.len() > MAX_SHARDS {
        return Err(ExitCode::InvalidInput.into_error(format!("the input has more than {MAX_SHARDS} shards; split it")));
    }
    let record_count = reader_task.await.context("the input thread panicked")??;
    if digests.is_empty() {
        return Err(ExitCode::InvalidInput.into_error("the input has no valid record"));
    }
    Ok((digests, record_count))
}

/// Frees the workers of an attempt whose results nobody will read. Its finished shards stay in the store.
async fn cancel_attempt(client: &CoordinatorClient, attempt: &AttemptId) {
    let cause = match tokio::time::timeout(CANCEL_TIMEOUT, client.cancel_run(&attempt.to_string())).await {
        // The request is invalid if the attempt has already ended.
        Ok(Ok(_) | Err(stemloop_client::Error::InvalidRequest(_))) => return,
        Ok(Err(error)) => format_error_chain(&error),
        Err(error) => error.to_string(),
    };
    tracing::warn!("the run may continue; `stemloop cancel {attempt}` stops it: {cause}");
}

fn check_success(status: RunStatus) -> Result<()> {
    if status.state == RunState::Done {
        return Ok(());
    }
    let reason = status.reason.unwrap_or_default();
    Err(ExitCode::Failed.into_error(format!("run {} is {}: {reason}", status.run_id, status.state)))
}
