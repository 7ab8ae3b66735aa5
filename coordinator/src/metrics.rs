//! Prometheus metrics, which are collected from the scheduler at each scrape.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;

use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use stemloop_core::status::{RunState, RunSummary, StageStatus, WorkerState, WorkerStatus};
use stemloop_core::telemetry::{DeviceUsage, StepSeconds};
use stemloop_scheduler::{Counters, Scheduler};

use crate::error::Error;
use crate::scheduler_client::SchedulerClient;
use crate::tasks::run_blocking;

/// The media type of the OpenMetrics text format.
pub const METRICS_CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Labels = Vec<(&'static str, String)>;
type GaugeFamily = Family<Labels, Gauge<f64, AtomicU64>>;

/// Returns all metrics in the OpenMetrics text format.
pub(crate) async fn render_metrics(scheduler: &SchedulerClient) -> Result<String, Error> {
    let mut registry = Registry::with_prefix("stemloop");
    register_counters(&mut registry, &scheduler.run_query(Scheduler::get_counters).await?);
    register_worker_gauges(&mut registry, &scheduler.run_query(Scheduler::list_workers).await?);
    register_demand_gauge(&mut registry, &scheduler.run_query(Scheduler::get_worker_demand).await?);
    register_run_gauges(&mut registry, &scheduler.run_query(Scheduler::list_run_summaries).await?);
    register_stage_gauges(&mut registry, &collect_running_stages(scheduler).await?);
    let mut text = String::new();
    encode(&mut text, &registry).expect("writing to a String cannot fail");
    Ok(text)
}

/// The key has no attempt number: the active attempts of one run share their stages, which must count once.
async fn collect_running_stages(scheduler: &SchedulerClient) -> Result<BTreeMap<Labels, StageStatus>, Error> {
    let mut stages = BTreeMap::new();
    // One query per attempt, so that no worker waits for all of them.
    for attempt in scheduler.list_attempts().await? {
        let Some(snapshot) = scheduler.get_snapshot(&attempt).await? else { continue };
        for stage in run_blocking(move || snapshot.list_running_stages()).await? {
            stages.insert(vec![("run", attempt.run_id.0.clone()), ("stage", stage.name.clone())], stage);
        }
    }
    Ok(stages)
}

fn register_counters(registry: &mut Registry, counters: &Counters) {
    let unlabelled_counters = [
        ("steps", "Training steps", counters.steps),
        ("sequences", "Sequences trained on", counters.sequences),
        ("regroupings", "Worker group generations that were started", counters.generations),
        ("workers_lost", "Workers that disconnected during a stage", counters.workers_lost),
        ("preemptions", "Workers that were reassigned to another run", counters.preemptions),
        ("scale_downs", "Workers released from a stage whose steps they did not make faster", counters.scale_downs),
        ("device_failures", "Workers evicted after a device error", counters.device_failures),
        ("corrupt_collectives", "Collectives discarded after a checksum mismatch", counters.corrupt_collectives),
        ("nccl_fallbacks", "Groups moved from NCCL to Gloo", counters.nccl_fallbacks),
        ("stages_failed", "Stages that failed", counters.stages_failed),
    ];
    for (name, help, total) in unlabelled_counters {
        let counter = Counter::<u64>::default();
        counter.inc_by(total);
        registry.register(name, help, counter);
    }

    let completed_runs = Family::<Labels, Counter>::default();
    let zero_totals =
        [RunState::Done, RunState::Failed, RunState::GateFailed, RunState::Cancelled].map(|state| (state, 0));
    for (state, total) in zero_totals.into_iter().chain(counters.completed_runs.clone()) {
        completed_runs.get_or_create(&vec![("state", state.to_string())]).inc_by(total);
    }
    registry.register("runs_ended", "Completed runs", completed_runs);
}

fn register_worker_gauges(registry: &mut Registry, workers: &[WorkerStatus]) {
    let worker_count = register_gauge(registry, "workers", "Connected workers");
    let create_labels = |pool, state: WorkerState| vec![create_pool_label(pool), ("state", state.to_string())];
    export_zero(&worker_count, &create_labels(None, WorkerState::Idle));
    let telemetry = TelemetryGauges::register(registry, "worker");
    for worker in workers {
        let pool = worker.pool.as_deref();
        worker_count.get_or_create(&create_labels(pool, worker.state)).inc();
        let labels = vec![("worker", worker.name.clone()), create_pool_label(pool)];
        telemetry.set_values(&labels, worker.step_seconds, worker.device);
    }
}

fn register_demand_gauge(registry: &mut Registry, demand_by_pool: &BTreeMap<Option<String>, usize>) {
    let demand = register_gauge(registry, "workers_wanted", "Workers that the active runs could use");
    export_zero(&demand, &vec![create_pool_label(None)]);
    for (pool, &worker_count) in demand_by_pool {
        demand.get_or_create(&vec![create_pool_label(pool.as_deref())]).inc_by(worker_count as f64);
    }
}

fn register_run_gauges(registry: &mut Registry, runs: &[RunSummary]) {
    let run_count = register_gauge(registry, "runs", "Active runs");
    let device_seconds = register_gauge(registry, "run_device_seconds", "Device time that an active run has used");
    for state in [RunState::Waiting, RunState::Running] {
        export_zero(&run_count, &vec![("state", state.to_string())]);
    }
    for run in runs {
        run_count.get_or_create(&vec![("state", run.state.to_string())]).inc();
        let labels = vec![("run", run.run_id.0.clone()), ("submitter", run.submitter.clone())];
        device_seconds.get_or_create(&labels).inc_by(run.device_seconds);
    }
}

fn register_stage_gauges(registry: &mut Registry, stages: &BTreeMap<Labels, StageStatus>) {
    let steps = register_gauge(registry, "stage_steps", "Completed steps of a running stage");
    let planned_steps = register_gauge(registry, "stage_planned_steps", "Maximum steps of a running stage");
    let loss = register_gauge(registry, "stage_loss", "Latest training loss of a running stage");
    let valid_f1 = register_gauge(registry, "stage_valid_f1", "Latest validation F1 of a running stage");
    let telemetry = TelemetryGauges::register(registry, "stage");
    for (labels, stage) in stages {
        set_gauge(&steps, labels, Some(stage.steps as f64));
        set_gauge(&planned_steps, labels, Some(stage.planned_steps as f64));
        set_gauge(&loss, labels, stage.loss);
        set_gauge(&valid_f1, labels, stage.validations.last().map(|validation| validation.scores.f1));
        telemetry.set_values(labels, stage.step_seconds, stage.device);
    }
}

/// The step-time and device gauges, which exist both for stages and for workers.
struct TelemetryGauges {
    phase_seconds: GaugeFamily,
    utilization: GaugeFamily,
    memory_used_bytes: GaugeFamily,
    memory_total_bytes: GaugeFamily,
}

impl TelemetryGauges {
    /// Registers the gauges under names that start with `prefix`.
    fn register(registry: &mut Registry, prefix: &str) -> Self {
        let mut add_gauge = |name, help| register_gauge(registry, &format!("{prefix}_{name}"), help);
        Self {
            phase_seconds: add_gauge("step_seconds", "Mean seconds per training step in each phase"),
            utilization: add_gauge("device_utilization", "Device utilization, from 0 to 1"),
            memory_used_bytes: add_gauge("device_memory_used_bytes", "Device memory in use; for a stage, the peak"),
            memory_total_bytes: add_gauge("device_memory_total_bytes", "Device memory capacity"),
        }
    }

    fn set_values(&self, labels: &Labels, step_seconds: Option<StepSeconds>, device: Option<DeviceUsage>) {
        for (phase, seconds) in step_seconds.iter().flat_map(StepSeconds::list_phases) {
            let mut labels = labels.clone();
            labels.push(("phase", phase.to_owned()));
            set_gauge(&self.phase_seconds, &labels, Some(seconds));
        }
        let device = device.unwrap_or_default();
        set_gauge(&self.utilization, labels, device.utilization);
        set_gauge(&self.memory_used_bytes, labels, device.memory_used_bytes.map(|bytes| bytes as f64));
        set_gauge(&self.memory_total_bytes, labels, device.memory_total_bytes.map(|bytes| bytes as f64));
    }
}

fn register_gauge(registry: &mut Registry, name: &str, help: &str) -> GaugeFamily {
    let family = GaugeFamily::default();
    registry.register(name, help, family.clone());
    family
}

/// Exports no series if `value` is `None`.
fn set_gauge(family: &GaugeFamily, labels: &Labels, value: Option<f64>) {
    if let Some(value) = value {
        family.get_or_create(labels).set(value);
    }
}

/// Creates a series with the value 0, since an alert cannot match a series that is absent.
fn export_zero(family: &GaugeFamily, labels: &Labels) {
    set_gauge(family, labels, Some(0.0));
}

fn create_pool_label(pool: Option<&str>) -> (&'static str, String) {
    ("pool", pool.unwrap_or_default().to_owned())
}
