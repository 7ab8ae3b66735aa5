//! `stemloop plan`: shows what a run would do, and writes nothing.

use std::collections::{BTreeMap, HashMap};
use std::num::NonZeroUsize;
use std::sync::Arc;

use anyhow::Result;
use indicatif::HumanBytes;
use stemloop_core::Digest;
use stemloop_core::architecture::Precision;
use stemloop_core::cost::{CostEstimate, Hardware, count_max_micro_batch_cells, estimate_stage_cost};
use stemloop_core::device_class::DeviceClass;
use stemloop_core::job::Job;
use stemloop_core::search::Point;
use stemloop_core::stage::{StageKey, StageKind, StageSpec};
use stemloop_core::status::{RunState, RunStatus, StageState, StageStatus};
use stemloop_core::sweep::{Sweep, format_trial_name, format_value};
use stemloop_data::PreparedJob;
use stemloop_graph::GraphMemory;
use stemloop_scheduler::StorePaths;
use stemloop_scheduler::graph::{Graph, Node, SharedStepCounter, StageOutcome, estimate_sweep_cost};
use stemloop_store::{Store, layout};

use crate::args::ExperimentArgs;
use crate::data_source::DataSourceArgs;
use crate::device::DeviceArgs;
use crate::network_check::NetworkChecker;
use crate::output::{Table, format_duration, format_optional, print_json, print_line};
use crate::worker_binary::query_device_class;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    experiment: ExperimentArgs,
    #[command(flatten)]
    source: DataSourceArgs,
    /// The number of workers that the estimates assume.
    #[arg(long, env = "STEMLOOP_WORKERS", default_value = "1")]
    workers: NonZeroUsize,
    /// Project the times onto this many H100 GPUs, instead of this machine.
    #[arg(long, value_name = "COUNT")]
    gpus: Option<NonZeroUsize>,
    #[command(flatten)]
    device: DeviceArgs,
}

impl Args {
    async fn get_device_class(&self) -> Result<DeviceClass> {
        match self.gpus {
            Some(_) => Ok(DeviceClass {
                name: "a GPU".into(),
                is_gpu: true,
                precision: Precision::Bfloat16,
                libtorch_name: None,
            }),
            None => query_device_class(self.device.device).await,
        }
    }

    fn get_hardware(&self, device_class: &DeviceClass) -> Hardware {
        let worker_count = self.gpus.unwrap_or(self.workers).get();
        if device_class.is_gpu {
            Hardware::Gpus(worker_count)
        } else {
            Hardware::Cpus { worker_count, thread_count: self.device.get_thread_count(worker_count) }
        }
    }
}

pub async fn run(args: Args) -> Result<()> {
    let file = args.experiment.load_file()?;
    let store = args.source.resolve_for_models()?.open_store().await?.to_dry_run();
    let checker = NetworkChecker::new(&file);
    let (device_class, PreparedJob { job, report }) =
        tokio::try_join!(args.get_device_class(), args.experiment.prepare_job(file, &store))?;
    let memory_by_graph = checker.check_networks(&job, &store).await?;
    let hardware = args.get_hardware(&device_class);
    let class_name = device_class.get_name(!memory_by_graph.is_empty());

    let (graph, outcomes) = expand_graph(&job, &device_class, &store).await?;
    let get_outcome = |key| outcomes.get(&key).cloned().unwrap_or_default();
    let store_paths = StorePaths {
        url: store.url().to_string(),
        get_stage_path: layout::get_stage_path,
        get_model_set_path: layout::get_model_set_path,
    };
    let mut stages = vec![StageStatus::new("prepare".into(), StageKind::Prepare, StageState::Done)];
    let mut shared_steps = SharedStepCounter::default();
    for node in graph.iter_nodes() {
        stages.push(match node.key.and_then(|key| get_outcome(key).into_result()) {
            // No result was computed for the empty submission ID, so each one counts as cached.
            Some(result) => node.build_done_status(&result, "", &store_paths),
            None => {
                let reused_steps = count_stored_steps(node, &store).await?.max(shared_steps.add_node(node));
                let estimate = estimate_cost(&node.spec, hardware, &memory_by_graph);
                let estimate = Some(estimate.exclude_reused_steps(&node.spec, reused_steps));
                StageStatus { reused_steps, estimate, ..node.build_pending_status() }
            }
        });
    }
    report.update_prepare_stage(&mut stages);

    let run_id = job.compute_run_id();
    if args.experiment.output.json {
        return print_json(&RunStatus {
            state: if stages.iter().all(|stage| stage.cached) { RunState::Done } else { RunState::Waiting },
            device_class: Some(class_name.to_owned()),
            trials: job.sweep.iter().flat_map(|sweep| graph.build_leaderboard(sweep, &get_outcome)).collect(),
            ..RunStatus::new(run_id, &job, stages)
        });
    }
    print_line(format!("run {run_id} on {class_name}\n{}\n", stages[0].notes.join("\n")))?;
    print_stages(&stages[1..], &graph, hardware)?;
    if !memory_by_graph.is_empty() {
        print_line("An exported network's memory is measured, and its time is guessed from its parameter count.")?;
    }
    job.sweep.iter().try_for_each(|sweep| print_sweep(&job, sweep, graph.get_points(), &device_class, hardware))
}

/// Returns the step of the stored prefix checkpoint that `node` would continue from. A blocked node's is unknown.
async fn count_stored_steps(node: &Node, store: &Store) -> Result<u64> {
    Ok(if node.key.is_some() { store.prefixes().count_reusable_steps(&node.spec).await? } else { 0 })
}

/// Estimates the cost of `spec`, including the measured activations of an exported network.
fn estimate_cost(spec: &StageSpec, hardware: Hardware, memory_by_graph: &HashMap<Digest, GraphMemory>) -> CostEstimate {
    let mut estimate = estimate_stage_cost(spec, hardware);
    if let Some((network, task)) = spec.architecture.network.as_exported().zip(spec.get_train_task()) {
        let concurrent_pass_count = match hardware {
            Hardware::Cpus { thread_count, .. } => thread_count as u64,
            Hardware::Gpus(_) => 1,
        };
        let cell_count = count_max_micro_batch_cells(spec, task);
        let pass_bytes = memory_by_graph[&network.graph].training.estimate_bytes(cell_count, spec.dataset.max_length);
        estimate.bytes += concurrent_pass_count * pass_bytes;
    }
    estimate
}

/// Expands the job's graph as far as the stage cache allows, since each cached result may unblock more stages.
async fn expand_graph(
    job: &Job,
    device_class: &DeviceClass,
    store: &Store,
) -> Result<(Graph, BTreeMap<StageKey, StageOutcome>)> {
    let mut outcomes = BTreeMap::<StageKey, StageOutcome>::new();
    loop {
        let graph = Graph::expand(job, device_class, &|key| outcomes.get(&key).cloned().unwrap_or_default());
        let new_keys: Vec<StageKey> =
            graph.iter_nodes().filter_map(|node| node.key).filter(|key| !outcomes.contains_key(key)).collect();
        if new_keys.is_empty() {
            return Ok((graph, outcomes));
        }
        for key in new_keys {
            let result = store.stages().load_result(key, None).await?;
            outcomes.insert(key, result.map(Arc::new).map_or(StageOutcome::Pending, StageOutcome::Done));
        }
    }
}

/// `stages` are the statuses of the nodes of `graph`, in order.
fn print_stages(stages: &[StageStatus], graph: &Graph, hardware: Hardware) -> Result<()> {
    let header =
        ["stage", "state", "train", "valid", "test", "steps", "reused", "max workers", "time", "input time", "memory"];
    let rows = stages.iter().zip(graph.iter_nodes()).map(|(stage, node)| format_stage_row(stage, node));
    print_line(Table::new(&header, 2, rows))?;
    let estimates = stages.iter().filter_map(|stage| stage.estimate);
    let total_time = format_duration(estimates.fold(0.0, |sum, estimate| sum + estimate.seconds));
    print_line(match hardware {
        Hardware::Cpus { worker_count, thread_count } => {
            format!(
                "About {total_time}, with stages run sequentially, on {worker_count} workers of {thread_count} threads."
            )
        }
        Hardware::Gpus(gpu_count) => {
            format!(
                "A projection, from assumed throughputs: {total_time}, with stages run sequentially, on \
                 {gpu_count} GPUs."
            )
        }
    })?;
    if stages.iter().any(|stage| stage.kind == StageKind::Probe && !stage.cached) {
        print_line("The search for pw adds more probes: at most two for each halving of its range.")?;
    }
    Ok(())
}

fn format_stage_row(stage: &StageStatus, node: &Node) -> Vec<String> {
    let state = match stage.state {
        StageState::Done => "cached",
        StageState::Blocked => "to run, later",
        _ => "to run",
    };
    let format_estimate = |format: fn(CostEstimate) -> String| format_optional(stage.estimate.map(format));
    vec![
        stage.name.clone(),
        state.into(),
        node.spec.dataset.train_count.to_string(),
        node.spec.dataset.valid_count.to_string(),
        node.spec.dataset.test_count.to_string(),
        node.spec.get_max_steps().to_string(),
        format_optional(stage.estimate.map(|_| stage.reused_steps)),
        node.spec.count_max_workers().to_string(),
        format_estimate(|estimate| format_duration(estimate.seconds)),
        format_estimate(|estimate| format_duration(estimate.input_seconds)),
        format_estimate(|estimate| HumanBytes(estimate.bytes).to_string()),
    ]
}

/// `points` are the trials that a search has chosen so far.
fn print_sweep(
    job: &Job,
    sweep: &Sweep,
    points: &[Point],
    device_class: &DeviceClass,
    hardware: Hardware,
) -> Result<()> {
    let known_count = if sweep.search.is_some() { points.len() } else { sweep.count_trials() };
    let trials = Vec::from_iter((0..known_count).map(|trial| sweep.get_trial_settings(trial, points)));
    let header: Vec<&str> = std::iter::once("trial").chain(trials[0].keys().map(String::as_str)).collect();
    let rows = trials.iter().enumerate().map(|(trial_index, settings)| {
        std::iter::once(format_trial_name(trial_index)).chain(settings.values().map(format_value)).collect()
    });
    print_line(format!("\n{}", Table::new(&header, header.len(), rows)))?;
    if let Some(search) = sweep.search.as_ref().filter(|search| known_count < search.trial_count) {
        let remaining_count = search.trial_count - known_count;
        print_line(format!("The search adds {remaining_count} more trials, in batches of {}.", search.batch_size))?;
    }
    if let Some(halving) = &sweep.halving {
        let format_rung = |(rung, budget)| format!("{} at {budget}", sweep.count_trials_at_rung(rung));
        let rungs: Vec<String> = halving.budgets.iter().enumerate().map(format_rung).collect();
        print_line(format!("Trials by {}: {}. Each rung adds its stages.", halving.key, rungs.join(", ")))?;
    }
    let cost = estimate_sweep_cost(job, sweep, device_class, |spec, reused_steps| {
        estimate_stage_cost(spec, hardware).exclude_reused_steps(spec, reused_steps).seconds
    });
    print_line(format!(
        "From an empty store the sweep takes {}, against {} for {} separate runs: {:.0}% saved.",
        format_duration(cost.as_sweep),
        format_duration(cost.as_separate_runs),
        sweep.count_trials() * sweep.count_repeats(),
        100.0 * (1.0 - cost.as_sweep / cost.as_separate_runs)
    ))
}
