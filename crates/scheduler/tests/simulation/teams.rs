//! Team shares, monthly limits and usage.

use stemloop_core::access::{LimitsByTeam, TeamLimits};
use stemloop_core::job::Job;
use stemloop_core::status::RunState;

use crate::device::TICKS_PER_SECOND;
use crate::jobs::{build_default_job, build_job, build_long_job};
use crate::list_deterministic_fields;
use crate::simulator::Simulator;

fn assign_team(mut job: Job, team: &str) -> Job {
    job.provenance.team = Some(team.into());
    job
}

/// Returns a job that outlasts every test.
fn build_endless_job(team: &str, seed: u64, priority: i32) -> Job {
    let settings = [format!("seed={seed}"), format!("resources.priority={priority}")];
    assign_team(build_job(&[&settings[0], &settings[1], "pretrain={batch: 8, steps: 1000000}", "finetune=false"]), team)
}

fn create_limits<const N: usize>(teams: [(&str, f64, Option<f64>); N]) -> LimitsByTeam {
    let create_entry = |(name, share, monthly_seconds): (&str, f64, Option<f64>)| {
        (name.to_owned(), TeamLimits { share, device_hours_per_month: monthly_seconds.map(|seconds| seconds / 3600.0) })
    };
    teams.map(create_entry).into()
}

#[test]
fn a_team_gets_its_share_despite_a_higher_priority_and_lends_it_while_idle() {
    let mut simulator = Simulator::new(build_endless_job("a", 1, 10), 8, 0);
    simulator.set_team_limits(create_limits([("a", 0.5, None), ("b", 0.25, None), ("c", 0.25, None)]));
    let high_priority_run = simulator.main_run.clone();
    simulator.advance_seconds(3);
    assert_eq!(simulator.count_run_workers([&high_priority_run]), [8]);
    let low_priority_run = simulator.submit_job(build_endless_job("b", 2, -5));
    simulator.advance_seconds(3);
    assert_eq!(simulator.count_run_workers([&high_priority_run, &low_priority_run]), [6, 2]);

    // Within a team, the priority decides.
    let teammate_run = simulator.submit_job(build_endless_job("b", 3, 0));
    simulator.advance_seconds(3);
    let preemption_count = simulator.get_counters().preemptions;
    simulator.advance_seconds(10);
    assert_eq!(simulator.count_run_workers([&high_priority_run, &low_priority_run, &teammate_run]), [6, 0, 2]);
    assert_eq!(simulator.get_counters().preemptions, preemption_count);
}

#[test]
fn no_team_starves_when_there_are_fewer_workers_than_teams() {
    const DURATION_SECONDS: u64 = 21 * 300;
    let shares = [("a", 0.6, None), ("b", 0.25, None), ("c", 0.15, None)];
    let mut simulator = Simulator::new(build_endless_job("a", 1, 1000), 1, 0);
    simulator.checks_invariants = false;
    simulator.set_team_limits(create_limits(shares));
    simulator.submit_job(build_endless_job("b", 2, 0));
    simulator.submit_job(build_endless_job("c", 3, -1000));
    simulator.advance_seconds(DURATION_SECONDS);
    for (team, share, _) in shares {
        let fraction = simulator.sum_usage(Some(team)).used_seconds / DURATION_SECONDS as f64;
        assert!((fraction - share).abs() < 0.06, "team {team} had {fraction} of the time");
    }
}

#[test]
fn a_monthly_limit_holds_through_a_restart_and_the_run_resumes_when_it_is_raised() {
    let job = assign_team(build_long_job("ann", 1, 0), "a");
    let baseline = Simulator::new(job.clone(), 1, 0).run_to_completion(|_| {});
    let mut simulator = Simulator::new(job.clone(), 2, 0);
    simulator.set_team_limits(create_limits([("a", 1.0, Some(30.0))]));
    simulator.advance_seconds(8);
    simulator.kill_coordinator();
    simulator.start_coordinator();
    let stopped = simulator.run_to_completion(|_| {});
    assert!(stopped.state == RunState::Failed && stopped.reason.unwrap().starts_with("team a has used its"));
    simulator.advance_seconds(1);
    let used_seconds = simulator.sum_usage(Some("a")).used_seconds;
    assert!((30.0..30.5).contains(&used_seconds), "{used_seconds}");

    simulator.kill_coordinator();
    simulator.start_coordinator();
    simulator.submit_job(job.clone());
    assert_eq!(simulator.run_to_completion(|_| {}).state, RunState::Failed);
    simulator.advance_seconds(3);
    assert_eq!(simulator.sum_usage(Some("a")).used_seconds, used_seconds);

    simulator.set_team_limits(create_limits([("a", 1.0, None)]));
    simulator.submit_job(job);
    assert_eq!(list_deterministic_fields(&simulator.run_to_completion(|_| {})), list_deterministic_fields(&baseline));
}

#[test]
fn usage_adds_up_to_the_workers_time_through_restarts_crashes_and_shared_stages() {
    for seed in 0..4 {
        let mut simulator = Simulator::new(build_endless_job("a", 1, 0), 5, seed);
        simulator.checks_invariants = false;
        simulator.set_team_limits(create_limits([("a", 0.4, None), ("b", 0.3, None), ("c", 0.3, None)]));
        // The priority changes the run ID, but no stage key.
        simulator.submit_job(build_endless_job("b", 1, 1));
        simulator.submit_job(assign_team(build_default_job(seed), "c"));
        let mut busy_tick_count = 0;
        for tick in 1..=900 * TICKS_PER_SECOND {
            if tick % (290 * TICKS_PER_SECOND + seed * 7) == 0 {
                simulator.kill_coordinator();
                simulator.start_coordinator();
            } else if simulator.rng.u64(..60 * TICKS_PER_SECOND) == 0 {
                let host_index = simulator.rng.usize(..5);
                simulator.crash_worker(host_index, 10 * TICKS_PER_SECOND);
            }
            simulator.advance_tick();
            busy_tick_count += simulator.hosts.iter().filter(|host| host.worker.stage.is_some()).count();
        }
        let busy_seconds = busy_tick_count as f64 / TICKS_PER_SECOND as f64;
        let ratio = simulator.sum_usage(None).used_seconds / busy_seconds;
        println!("seed {seed}: usage is {ratio:.4} of {busy_seconds} s");
        assert!((0.99..=1.01).contains(&ratio), "seed {seed}: usage is {ratio} of {busy_seconds} s");
        let [first, second] = ["a", "b"].map(|team| simulator.sum_usage(Some(team)));
        assert!((first.used_seconds / second.used_seconds - 1.0).abs() < 0.001, "{first:?} {second:?}");
        assert!((first.saved_seconds / second.used_seconds - 1.0).abs() < 0.001, "{first:?} {second:?}");
    }
}

#[test]
fn a_cached_run_uses_no_time_even_over_its_limit_and_reports_the_saving() {
    let mut simulator = Simulator::new(assign_team(build_default_job(1), "a"), 2, 0);
    simulator.set_team_limits(create_limits([("a", 0.5, None), ("b", 0.5, Some(0.0))]));
    let computed = simulator.run_to_completion(|_| {});
    simulator.submit_job(assign_team(build_default_job(1), "b"));
    assert_eq!(simulator.run_to_completion(|_| {}).state, RunState::Done);
    simulator.advance_seconds(1);
    let usage = simulator.sum_usage(Some("b"));
    assert_eq!(usage.used_seconds, 0.0);
    let expected_seconds = computed.device_seconds + simulator.sum_usage(Some("a")).saved_seconds;
    assert!((usage.saved_seconds / expected_seconds - 1.0).abs() < 0.001, "{usage:?}, expected {expected_seconds}");
}
