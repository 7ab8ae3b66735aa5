//! Explains why a run makes no progress.

use super::StateView;
use crate::run_table::Run;
use crate::worker_registry::{Assignment, Worker};

impl StateView<'_> {
    /// Returns why `run` is waiting, or `None` if it is running or has completed.
    pub(super) fn get_waiting_reason(self, run: &Run) -> Option<String> {
        if !run.is_active() {
            return None;
        }
        // A run with running stages is waiting only if the store blocks all of them.
        let get_store_error = |key| self.stages.get_group(key)?.get_last_store_error();
        let mut store_errors = run.stage_index.iter_running_keys().map(get_store_error);
        if let Some(first_error) = store_errors.next() {
            return first_error.filter(|_| store_errors.all(|error| error.is_some())).map(str::to_owned);
        }
        let needs_worker = !self.stages.is_assignment_blocked() && run.stage_index.iter_queued_keys().next().is_some();
        if !needs_worker && run.stage_index.is_waiting_for_prefix() {
            return Some("another run is computing its first steps".to_owned());
        }
        (needs_worker || run.entry.device_class.is_none()).then(|| self.describe_worker_shortage(run))
    }

    fn describe_worker_shortage(self, run: &Run) -> String {
        let pool = run.get_resources().pool.as_ref().map(|pool| format!(" in pool {pool}")).unwrap_or_default();
        let mut workers = self.workers.iter_workers().map(|(_, worker)| worker);
        let usable_workers: Vec<&Worker> = workers.clone().filter(|worker| run.can_use_worker(&worker.info)).collect();
        if usable_workers.is_empty() {
            return match run.get_device_class_name() {
                Some(name) if workers.any(|worker| run.accepts_pool_of(&worker.info)) => {
                    format!("it is pinned to device class {name}, and no worker{pool} has that class")
                }
                _ => format!("no worker{pool} is connected"),
            };
        }
        let subject = format!("the workers{pool} that it can use ({})", usable_workers.len());
        if usable_workers.iter().all(|worker| matches!(worker.assignment, Assignment::Cooldown { .. })) {
            return format!("{subject} are in cooldown after a failure");
        }
        let stage_keys = usable_workers.iter().filter_map(|worker| worker.get_stage_key());
        let other_runs = stage_keys.flat_map(|key| self.stages.iter_runs(key)).filter_map(|id| self.runs.get_run(id));
        match other_runs.map(|run| (run.get_resources().priority, &run.id)).max() {
            Some((priority, id)) => format!("{subject} are busy; run {id} has the highest priority, {priority}"),
            None => format!("{subject} are busy"),
        }
    }
}
