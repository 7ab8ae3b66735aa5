//! Collectives that complete with wrong contents.

use std::assert_matches;

use stemloop_core::protocol::CollectiveBackend;
use stemloop_core::replica_config::ReplicaConfig;
use stemloop_model::error::ChecksumSubject;
use stemloop_model::{Engine, Error, Example, ProcessGroup, Replica, TaskContext};

use super::{fixtures, make_step, open_cpu_engines, open_libtorch_cpu, run_on_ranks, train_single_rank};

const STEP_COUNT: u64 = 12;
const WORLD_SIZE: usize = 2;

#[test]
fn corrupt_all_reduces_and_broadcasts_are_never_applied() {
    let engines = open_cpu_engines(1);
    // The CPU backend is faster, so it runs more iterations than the libtorch backend.
    assert_corruption_is_never_applied(engines.last().unwrap(), 1000);
    assert_corruption_is_never_applied(&engines[0], 100);
}

#[test]
fn corrupt_sum_of_plain_values_is_rejected() {
    let engine = open_libtorch_cpu(1).with_fault_injector("corrupt_collective=1".parse().unwrap());
    let sum_ones = |_, mut group: ProcessGroup| group.all_reduce_sum(&[1; 300], &TaskContext::default());
    for result in run_on_ranks(&engine, 3, CollectiveBackend::Gloo, sum_ones) {
        assert_matches!(result, Err(Error::CorruptCollective(_)));
    }
}

/// Trains with recovery until at least `min_rejection_count` corrupt collectives were rejected. After every attempt,
/// each rank must hold exactly the fault-free state of the step that it has reached.
pub fn assert_corruption_is_never_applied(engine: &Engine, min_rejection_count: u64) {
    let expected_states = train_without_faults(engine);
    let engine = &engine.clone().with_fault_injector("seed=1,corrupt_collective=0.3".parse().unwrap());
    let mut all_reduce_rejection_count = 0;
    let mut broadcast_rejection_count = 0;
    while all_reduce_rejection_count + broadcast_rejection_count < min_rejection_count {
        let mut step_counts = vec![0; WORLD_SIZE];
        while step_counts != [STEP_COUNT; WORLD_SIZE] {
            let task = TaskContext::default();
            let attempts = run_on_ranks(engine, WORLD_SIZE, CollectiveBackend::Gloo, |rank, group| {
                let mut replica = Replica::new(engine, &make_config(), None).unwrap();
                replica.restore_state(&expected_states[step_counts[rank] as usize]).unwrap();
                let attempt = run_attempt(&mut replica, group, &step_counts, &task);
                let expected_state = &expected_states[attempt.step_count as usize];
                assert!(replica.export_state().unwrap() == *expected_state, "step {}", attempt.step_count);
                attempt
            });
            step_counts = attempts.iter().map(|attempt| attempt.step_count).collect();
            for attempt in attempts {
                match attempt.error {
                    Some(Error::CorruptCollective(mismatch)) => match mismatch.subject {
                        ChecksumSubject::Broadcast | ChecksumSubject::BroadcastHeader => broadcast_rejection_count += 1,
                        ChecksumSubject::AllReduce | ChecksumSubject::Gradient(_) => all_reduce_rejection_count += 1,
                    },
                    // The attempt has completed, or the other rank has left the group.
                    None | Some(Error::Aborted | Error::Collective(_)) => {}
                    Some(other) => panic!("corruption was reported as {other:?}"),
                }
            }
        }
    }
    println!("rejected {all_reduce_rejection_count} all-reduces and {broadcast_rejection_count} broadcasts");
    assert!(all_reduce_rejection_count > 0 && broadcast_rejection_count > 0);
}

struct Attempt {
    /// The number of steps that the replica's state has taken.
    step_count: u64,
    error: Option<Error>,
}

/// Does what a worker does in one generation: it takes the state of the most advanced rank, and trains until an error.
fn run_attempt(replica: &mut Replica, mut group: ProcessGroup, step_counts: &[u64], task: &TaskContext) -> Attempt {
    let rank = group.get_rank();
    let source_rank = (0..WORLD_SIZE).max_by_key(|&rank| step_counts[rank]).unwrap();
    let mut step_count = step_counts[rank];
    let mut recover_and_train = || {
        if step_counts.iter().any(|&count| count != step_counts[source_rank]) {
            let state = (rank == source_rank).then(|| replica.export_state().unwrap());
            replica.restore_state(&group.broadcast(source_rank, state, task)?)?;
            step_count = step_counts[source_rank];
        }
        while step_count < STEP_COUNT {
            let step = make_step(replica, step_count, &make_batches(), |index| index == rank);
            replica.train_step(&step, &mut group, task)?;
            step_count += 1;
        }
        Ok(())
    };
    // The coordinator aborts the other ranks after a failure.
    let error = recover_and_train().inspect_err(|_| task.abort()).err();
    Attempt { step_count, error }
}

/// Returns the state before the first step, and after each step.
fn train_without_faults(engine: &Engine) -> Vec<Vec<u8>> {
    let mut replica = Replica::new(engine, &make_config(), None).unwrap();
    let mut states = vec![replica.export_state().unwrap()];
    for number in 0..STEP_COUNT {
        train_single_rank(&mut replica, number, &make_batches()).unwrap();
        states.push(replica.export_state().unwrap());
    }
    states
}

fn make_config() -> ReplicaConfig {
    let mut config = fixtures::load_config("compact");
    let model_config = config.architecture.network.as_built_in_mut().unwrap();
    model_config.dim = 4;
    model_config.layers = 0;
    model_config.channels = vec![4];
    model_config.top = 4;
    model_config.blocks = 0;
    config
}

fn make_batches() -> [Vec<Example<'static>>; WORLD_SIZE] {
    [b"GGGAAACCC", b"GCGUUUCGC"].map(|sequence| vec![Example::new(sequence, &[(0, 8), (1, 7)])])
}
