//! The estimates of the remaining time, against the simulated time that follows them.

use stemloop_core::status::StageState;

use crate::jobs;
use crate::simulator::Simulator;

#[test]
fn estimates_are_close_to_the_time_that_remains() {
    let halving = "sweep.halving={key: finetune.epochs, budgets: [10, 30], factor: 2}";
    let plain = ["pretrain.epochs=30", "pretrain.schedule=constant", "finetune.epochs=30"];
    let sweep = [&plain[..2], &["sweep.grid.finetune.lr=[1, 2, 3, 4]", halving]].concat();
    for overrides in [&plain[..], &sweep] {
        let mut statuses = Vec::new();
        let run = Simulator::new(jobs::build_job(overrides), 1, 0)
            .run_to_completion(|simulator| statuses.extend(simulator.get_status()));
        assert_eq!(run.remaining_seconds, None);
        // With one worker, the device time is the wall-clock time.
        for status in [&statuses[statuses.len() / 4], &statuses[statuses.len() / 2]] {
            let ratio = status.remaining_seconds.unwrap() / (run.device_seconds - status.device_seconds);
            assert!((0.5..2.0).contains(&ratio), "the estimate is {ratio} times the actual time");
        }
        let mut pretrain_statuses = statuses.iter().flat_map(|status| &status.stages).filter(|stage| {
            stage.name == "pretrain" && stage.state == StageState::Running && 2 * stage.steps >= stage.planned_steps
        });
        let halfway = pretrain_statuses.next().unwrap();
        let total_seconds = run.stages.iter().find(|stage| stage.name == "pretrain").unwrap().elapsed_seconds.unwrap();
        let ratio = (halfway.elapsed_seconds.unwrap() + halfway.remaining_seconds.unwrap()) / total_seconds;
        assert!((0.8..1.25).contains(&ratio), "the estimate is {ratio} times the actual time");
    }
}
