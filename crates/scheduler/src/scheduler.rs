//! The scheduler's entry points. Its submodules have the operations that involve more than one of its parts.

mod accounting;
mod predictions;
mod runs;
mod stages;
mod workers;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use stemloop_core::attempt::RunId;
use stemloop_core::error::format_error_chain;
use stemloop_core::job::Job;
use stemloop_core::log::{LogEntry, LogLevel};
use stemloop_core::status::{RunState, RunSummary, WorkerStatus};

use crate::allocation::{AllocationTrigger, TeamShares};
use crate::command::Command;
use crate::config::SchedulerConfig;
use crate::event::Event;
use crate::invariants;
use crate::outbox::Outbox;
use crate::policy::team_share::get_time_slice;
use crate::prefix_table::PrefixTable;
use crate::run_table::RunTable;
use crate::shard_group::ShardGroup;
use crate::stage_table::StageTable;
use crate::stats::{Counters, WorkCounts};
use crate::status::{RunRevision, RunSnapshot, StateView};
use crate::usage_meter::UsageMeter;
use crate::worker_group::WorkerGroup;
use crate::worker_registry::{HEARTBEAT_TIMEOUT, WorkerCheckResult, WorkerRegistry};

/// The state machine that schedules stages on workers.
///
/// Pass one or more events to [`Self::handle_event`], and then call [`Self::poll_command`] until it returns `None`.
/// Queries reflect the events only after that. Their `run` argument is an attempt's key, from `AttemptId::to_key`.
pub struct Scheduler {
    config: SchedulerConfig,
    /// The time of the latest event, since the Unix epoch.
    now: Duration,
    workers: WorkerRegistry,
    runs: RunTable,
    stages: StageTable,
    prefixes: PrefixTable,
    teams: TeamShares,
    usage: UsageMeter,
    allocation: AllocationTrigger,
    outbox: Outbox,
}

impl Scheduler {
    /// Creates a scheduler without workers or runs.
    pub fn new(config: SchedulerConfig) -> Self {
        Self {
            outbox: Outbox::new(config.incarnation.clone()),
            config,
            now: Duration::ZERO,
            workers: WorkerRegistry::default(),
            runs: RunTable::default(),
            stages: StageTable::default(),
            prefixes: PrefixTable::default(),
            teams: TeamShares::default(),
            usage: UsageMeter::default(),
            allocation: AllocationTrigger::default(),
        }
    }

    /// Applies `event`. `now` is the time since the Unix epoch, and must not decrease between calls.
    pub fn handle_event(&mut self, now: Duration, event: Event) {
        self.now = now;
        match event {
            Event::RunSubmitted { job, entry } => self.submit_run(job, entry),
            Event::RunCancelled { run, cancelled_by } => {
                self.stop_run(&run, RunState::Cancelled, format!("cancelled by {cancelled_by}"));
            }
            Event::RunFinalized { run, error } => {
                let failure_reason = error.map(|error| format_error_chain(&*error));
                if let Some(state) = self.runs.complete_finalization(&run, failure_reason) {
                    *self.outbox.counters.completed_runs.entry(state).or_default() += 1;
                }
            }
            Event::GatesPlanned { run, plan } => self.handle_gate_plan(&run, plan),
            Event::AliasChanged { run } => {
                if self.runs.abort_finalization(&run) {
                    let entry = LogEntry::new(LogLevel::Info, "the alias has changed; evaluating the gates again");
                    self.outbox.log_entry(now, [&run], entry);
                }
            }
            Event::WorkerConnected { worker, info } => self.register_worker(worker, info),
            Event::WorkerDisconnected { worker, is_graceful } => self.remove_worker(worker, is_graceful),
            Event::Heartbeat { worker, heartbeat } => {
                if let Some((key, heartbeat)) = self.workers.record_heartbeat(worker, heartbeat, now) {
                    self.update_group(key, |group, _| group.handle_heartbeat(worker, heartbeat, now));
                    self.update_prediction(key, |group, _| group.handle_heartbeat(worker, heartbeat, now));
                }
            }
            Event::TaskCompleted { worker, result } => self.handle_task_result(worker, result),
            Event::StageResultLoaded { key, result } => self.handle_loaded_result(key, result),
            Event::StageResultSaved { key, error } => self.handle_saved_result(key, error),
            Event::TeamsChanged(limits) => {
                self.teams.limits = limits;
                self.allocation.request_assignment();
            }
            Event::UsageRestored(days) => {
                self.usage.advance_to(now, &mut self.outbox);
                days.iter().for_each(|usage| self.usage.restore_usage(usage));
            }
            Event::HealthCheckRequested => self.workers.start_health_check(now, &mut self.outbox),
            Event::Tick => self.handle_tick(),
        }
    }

    /// Performs the graph updates and assignments that the events so far require, and returns the next command.
    pub fn poll_command(&mut self) -> Option<Command> {
        self.update_graphs();
        if !self.stages.is_assignment_blocked() && self.allocation.take_assignment_request() {
            self.assign_idle_workers();
        }
        if self.allocation.take_metering_request() {
            self.update_usage_rates();
        }
        self.outbox.pop()
    }

    /// Returns a snapshot from which any thread can build the status of `run`; `None` once its final status is stored.
    pub fn get_run_snapshot(&self, run: &RunId) -> Option<RunSnapshot> {
        Some(self.get_state().create_run_snapshot(self.runs.get_run(run)?))
    }

    /// Returns the revision of the status of `run`, without taking a snapshot; `None` once its final status is stored.
    pub fn get_run_revision(&self, run: &RunId) -> Option<RunRevision> {
        Some(self.get_state().get_run_revision(self.runs.get_run(run)?))
    }

    /// Returns the summary of `run`, without building its status; `None` once its final status is stored.
    pub fn get_run_summary(&self, run: &RunId) -> Option<RunSummary> {
        Some(self.get_state().build_run_summary(self.runs.get_run(run)?))
    }

    /// Returns the summaries of the runs of [`Self::list_runs`].
    pub fn list_run_summaries(&self) -> Vec<RunSummary> {
        self.runs.iter_runs().map(|run| self.get_state().build_run_summary(run)).collect()
    }

    /// Returns the sorted keys of the attempts whose final status is not stored.
    pub fn list_runs(&self) -> Vec<RunId> {
        self.runs.iter_runs().map(|run| run.id.clone()).collect()
    }

    /// Returns the job of `run`; `None` once its final status is stored.
    pub fn get_job(&self, run: &RunId) -> Option<Arc<Job>> {
        self.runs.get_run(run).map(|run| run.job.clone())
    }

    /// Returns the statuses of the connected workers, in the order of their IDs.
    pub fn list_workers(&self) -> Vec<WorkerStatus> {
        self.workers.iter_workers().map(|(id, worker)| self.get_state().build_worker_status(id, worker)).collect()
    }

    /// Returns the number of connected workers.
    pub fn get_worker_count(&self) -> usize {
        self.workers.count_workers()
    }

    /// Returns the number of workers that the active runs could keep busy, by the pool that they request.
    pub fn get_worker_demand(&self) -> BTreeMap<Option<String>, usize> {
        self.runs.get_worker_demand()
    }

    /// Returns the results of the latest health check, or `None` while it is in progress.
    pub fn get_health_check_results(&self) -> Option<Vec<WorkerCheckResult>> {
        self.workers.get_health_check_results()
    }

    /// Returns the totals for metrics.
    pub fn get_counters(&self) -> Counters {
        self.outbox.counters.clone()
    }

    /// Returns the amount of work that the scheduler has done.
    pub fn get_work_counts(&self) -> WorkCounts {
        WorkCounts {
            graph_operations: self.runs.get_graph_operation_count(),
            stage_accesses: self.stages.get_access_count(),
        }
    }

    /// Recomputes every graph, index and total from scratch. For tests; call it after [`Self::poll_command`].
    ///
    /// # Panics
    ///
    /// If one differs from its incrementally maintained value.
    pub fn assert_invariants(&self) {
        invariants::assert_invariants(self.get_state());
        invariants::assert_prefix_table(self.get_state(), &self.prefixes);
    }

    fn get_state(&self) -> StateView<'_> {
        StateView { workers: &self.workers, runs: &self.runs, stages: &self.stages, store: &self.config.store }
    }

    fn handle_tick(&mut self) {
        if self.workers.expire_assignments(self.now, &mut self.outbox) {
            self.allocation.request_assignment();
        }
        for id in self.workers.list_unresponsive_workers(self.now) {
            self.disconnect_worker(id, format!("it sent no heartbeat for {} s", HEARTBEAT_TIMEOUT.as_secs()), false);
        }
        for key in self.workers.list_assigned_stages() {
            self.update_group(key, WorkerGroup::check_timeouts);
            self.update_prediction(key, ShardGroup::check_timeouts);
        }
        self.usage.advance_to(self.now, &mut self.outbox);
        self.stop_runs_over_budget();
        self.stop_runs_over_quota();
        let time_slice = get_time_slice(self.now);
        if std::mem::replace(&mut self.teams.time_slice, time_slice) != time_slice && !self.teams.limits.is_empty() {
            self.allocation.request_assignment();
        }
        if !self.stages.is_assignment_blocked() && self.allocation.take_rebalancing_request() {
            self.assign_idle_workers();
            self.preempt_workers();
        }
    }

    // Workers.
}
