//! Sweeps whose trials a search chooses.

use stemloop_core::status::{RunState, RunStatus, TrialState};
use stemloop_core::sweep::TrialSettings;

use crate::faults::create_fault_injector;
use crate::simulator::Simulator;
use crate::{jobs, list_deterministic_fields};

/// Returns the settings of each trial, in the order in which they were chosen.
fn list_trial_settings(run: &RunStatus) -> Vec<&TrialSettings> {
    let mut trials: Vec<_> = run.trials.iter().collect();
    trials.sort_by_key(|trial| (trial.trial.len(), &trial.trial));
    trials.into_iter().map(|trial| &trial.settings).collect()
}

#[test]
fn trials_do_not_depend_on_worker_count_or_faults() {
    for seed in 0..4 {
        let baseline = Simulator::new(jobs::build_search(seed, 12), 1, seed).run_to_completion(|_| {});
        let done_count = baseline.trials.iter().filter(|trial| trial.state == TrialState::Done).count();
        assert_eq!((baseline.state, baseline.trials.len(), done_count), (RunState::Done, 12, 2));
        let mut simulator = Simulator::new(jobs::build_search(seed, 12), 2 + seed as usize, seed);
        let faulted = simulator.run_to_completion(create_fault_injector());
        assert_eq!(faulted.trials, baseline.trials);
        assert_eq!(list_deterministic_fields(&faulted), list_deterministic_fields(&baseline));
    }
}

#[test]
fn longer_search_keeps_the_trials_of_a_shorter_one() {
    let run_search = |trial_count| Simulator::new(jobs::build_search(0, trial_count), 2, 0).run_to_completion(|_| {});
    assert_eq!(list_trial_settings(&run_search(11)), list_trial_settings(&run_search(14))[..11]);
}

#[test]
fn later_batches_are_removed_and_restored_when_pretrained_weights_are_recomputed() {
    let baseline = Simulator::new(jobs::build_search(1, 14), 1, 0).run_to_completion(|_| {});
    let mut simulator = Simulator::new(jobs::build_search(1, 14), 2, 0);
    let count_trials = |simulator: &Simulator| simulator.get_status().unwrap().trials.len();
    while count_trials(&simulator) < 12 {
        simulator.advance_tick();
    }
    simulator.shared.blobs.clear();
    while count_trials(&simulator) > 8 {
        simulator.advance_tick();
    }
    assert_eq!(simulator.run_to_completion(|_| {}).trials, baseline.trials);
}
