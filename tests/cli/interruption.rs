//! Interrupting `stemloop run`, or killing its workers, during training.

use rustix::process::{Pid, Signal, kill_process};
use stemloop_core::status::RunState;

use crate::support::{Process, TestWorkspace, list_weights, wait_until};

const LONGER: &str = "--set pretrain.pw=16 --set pretrain.epochs=12 --set finetune=false";

fn start_training(workspace: &TestWorkspace, store: &str) -> Process {
    let mut run = workspace.start(&format!("run tiny.yaml --json --workers 2 --store {store} {LONGER}"));
    run.wait_for_log("validation loss");
    run
}

/// The parent of a process that is neither gone nor a zombie.
fn get_parent_pid(pid: i32) -> Option<i32> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    fields.next().filter(|&state| state != "Z").and(fields.next())?.parse().ok()
}

fn list_worker_pids(run: &Process) -> Vec<i32> {
    let pids = std::fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    pids.filter(|&pid| get_parent_pid(pid) == Some(run.pid().as_raw_pid())).collect()
}

#[test]
fn interrupted_run_leaves_no_worker_and_resumes_to_the_same_weights() {
    let workspace = TestWorkspace::new();
    let fault_free_weights = list_weights(&workspace.train(&format!("--store fault-free {LONGER}")));
    for (signal, store) in [(Signal::INT, "interrupted"), (Signal::KILL, "killed")] {
        let mut run = start_training(&workspace, store);
        let workers = list_worker_pids(&run);
        assert_eq!(workers.len(), 2);
        run.signal(signal);
        let ended = run.finish();
        if signal == Signal::INT {
            assert_eq!(ended.expect(130).status().state, RunState::Interrupted);
        }
        wait_until(
            || "the workers to exit".into(),
            || workers.iter().all(|&pid| get_parent_pid(pid).is_none()).then_some(()),
        );
        let resumed = workspace.run_stemloop(&format!("run tiny.yaml --json --store {store} {LONGER}"));
        assert_eq!(
            list_weights(&resumed.expect(0).assert_stderr_contains(&["resuming at step"]).status()),
            fault_free_weights
        );
    }

    let run = start_training(&workspace, "replaced");
    kill_process(Pid::from_raw(list_worker_pids(&run)[0]).unwrap(), Signal::KILL).unwrap();
    assert_eq!(
        list_weights(&run.finish().expect(0).assert_stderr_contains(&["starting another"]).status()),
        fault_free_weights
    );
}
