//! The scheduler's operations on device time: metering it, and stopping the runs that exceed a limit.

use std::collections::BTreeMap;

use stemloop_core::attempt::RunId;
use stemloop_core::results::StageResult;
use stemloop_core::status::RunState;
use stemloop_core::usage::{Account, DeviceTime};

use super::Scheduler;
use crate::run_table::Run;
use crate::stage_table::StagePhase;

impl Scheduler {
    /// Meters the time so far, and continues with the current assignments.
    pub(super) fn update_usage_rates(&mut self) {
        let mut worker_counts = BTreeMap::<_, usize>::new();
        for (_, worker) in self.workers.iter_workers() {
            if let Some(key) = worker.get_stage_key() {
                *worker_counts.entry((key, worker.info.pool.as_deref())).or_default() += 1;
            }
        }
        let mut rates = BTreeMap::<_, DeviceTime>::new();
        for ((key, pool), worker_count) in worker_counts {
            let runs: Vec<&Run> = self.stages.iter_runs(key).filter_map(|id| self.runs.get_run(id)).collect();
            let used_seconds = worker_count as f64 / runs.len() as f64;
            let rate = DeviceTime { used_seconds, saved_seconds: worker_count as f64 - used_seconds };
            for run in runs {
                *rates.entry(create_account(run, pool)).or_default() += rate;
            }
        }
        self.usage.advance_to(self.now, &mut self.outbox);
        self.usage.set_rates(rates);
    }

    /// Credits the run `id` with the time that cached stages and prefixes have saved it, and saves the totals.
    pub(super) fn record_cache_savings(&mut self, id: &RunId) {
        self.usage.advance_to(self.now, &mut self.outbox);
        if let Some(run) = self.runs.get_run(id).filter(|run| !run.has_credited_savings) {
            let get_saved_seconds = |key| match &self.stages.get_stage(key)?.phase {
                StagePhase::Done(result) => Some(estimate_saved_seconds(result, &run.entry.submission_id)),
                _ => None,
            };
            let saved_seconds = run.stage_index.iter_keys().filter_map(get_saved_seconds).sum();
            let account = create_account(run, run.get_resources().pool.as_deref());
            self.usage.add_time(&account, DeviceTime { used_seconds: 0.0, saved_seconds });
        }
        self.usage.save_totals(&mut self.outbox);
    }

    /// Stops each run that needs a worker and has exceeded `resources.max_device_hours`.
    pub(super) fn stop_runs_over_budget(&mut self) {
        for (run, hours) in self.runs.list_runs_over_budget() {
            let reason =
                format!("it has used its {hours} device hours; increase `resources.max_device_hours` to resume it");
            self.stop_run(&run, RunState::Failed, reason);
        }
    }

    /// Stops each run that needs a worker, and whose team has used its device hours for the month.
    pub(super) fn stop_runs_over_quota(&mut self) {
        let check_quota = |run: &Run| {
            let team = run.get_team()?;
            let hours = self.teams.limits.get(team)?.device_hours_per_month?;
            let is_exhausted = self.usage.get_monthly_seconds(team) >= hours * 3600.0;
            (is_exhausted && run.stage_index.get_worker_demand() > 0).then(|| {
                let month = self.usage.format_month();
                let reason = format!(
                    "team {team} has used its {hours} device hours for {month}; submit the run again next month, or \
                     after `device_hours_per_month` is increased, to resume it"
                );
                (run.id.clone(), reason)
            })
        };
        let stopped_runs: Vec<_> = self.runs.iter_active_runs().filter_map(check_quota).collect();
        for (run, reason) in stopped_runs {
            self.stop_run(&run, RunState::Failed, reason);
        }
    }
}

fn create_account(run: &Run, pool: Option<&str>) -> Account {
    let provenance = &run.job.provenance;
    Account { team: provenance.team.clone(), submitter: provenance.submitter.clone(), pool: pool.map(str::to_owned) }
}

/// Returns the time of the steps of `result` that were not computed for `submission_id`. The steps that were restored
/// from a prefix are valued at the mean time of the others.
fn estimate_saved_seconds(result: &StageResult, submission_id: &str) -> f64 {
    let history = &result.history;
    let computed_steps = result.steps.saturating_sub(history.reused_steps).max(1);
    let prefix_seconds = history.device_seconds * history.reused_steps as f64 / computed_steps as f64;
    if result.was_computed_for(submission_id) { prefix_seconds } else { prefix_seconds + history.device_seconds }
}
