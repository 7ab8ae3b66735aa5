//! Failures are reported promptly, and leave the state unchanged.

use std::assert_matches;
use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use stemloop_core::loss::Loss;
use stemloop_core::protocol::CollectiveBackend::Gloo;
use stemloop_core::replica_config::ReplicaConfig;
use stemloop_model::checkpoint::serialize_weights;
use stemloop_model::error::ArgumentError;
use stemloop_model::{Engine, Error, Example, Replica, StepMetrics, TaskContext, WeightsVersion};

use super::{
    LOOPBACK, fixtures, make_group_config, make_step, open_cpu_engines, open_libtorch_cpu, run_on_ranks,
    train_single_rank,
};
use crate::RendezvousServer;

#[test]
fn every_rank_reports_the_non_finite_micro_batch() {
    open_cpu_engines(1).iter().for_each(assert_non_finite_loss_is_reported);
}

#[test]
fn every_rank_reports_diverged_weights() {
    open_cpu_engines(1).iter().for_each(assert_divergence_is_reported);
}

#[test]
fn abort_interrupts_a_step_with_an_unresponsive_peer_and_the_replica_stays_usable() {
    open_cpu_engines(1).iter().for_each(assert_abort_interrupts_a_step);
}

#[test]
fn abort_interrupts_an_initialization_without_peers() {
    let engine = open_libtorch_cpu(1);
    let config = make_group_config(2, Gloo);
    assert_abort_is_prompt(|task| engine.join_process_group(&config, LOOPBACK, task).map(drop));
}

#[test]
fn rendezvous_server_listens_on_the_given_address() {
    let address = RendezvousServer::listen(LOOPBACK).unwrap().get_address();
    assert_eq!(address.ip(), LOOPBACK);
    assert_ne!(address.port(), 0);
}

#[test]
fn disconnected_peer_fails_the_collective() {
    let results = run_on_ranks(&open_libtorch_cpu(1), 2, Gloo, |rank, mut group| {
        (rank == 0).then(|| group.broadcast(1, None, &TaskContext::default()))
    });
    assert_matches!(results[0], Some(Err(Error::Collective(_))));
}

#[test]
fn oversized_micro_batch_or_model_is_rejected_before_allocation() {
    let long_sequence = vec![b'G'; 20_000];
    for engine in open_cpu_engines(1) {
        let engine = engine.with_memory_limit(1 << 30);
        let encoder = Replica::new(&engine, &load_config(), None).unwrap().get_encoder();
        let error = encoder.encode_batch(1, &[Example::new(&long_sequence, &[])], Some(0)).err();
        assert_matches!(error, Some(Error::OutOfMemory { micro_batch: Some(1), .. }));
        let error = Replica::new(&engine, &fixtures::load_config("paper"), None).err();
        assert_matches!(error, Some(Error::OutOfMemory { micro_batch: None, .. }));
    }
}

#[test]
fn micro_batch_of_another_device_is_rejected() {
    let encoder = Replica::new(&Engine::open_cpu(1).unwrap(), &load_config(), None).unwrap().get_encoder();
    let batch = encoder.encode_batch(0, fixtures::get_examples(), None).unwrap();
    let mut replica = Replica::new(&open_libtorch_cpu(1), &load_config(), None).unwrap();
    let result = replica.evaluate(WeightsVersion::Current, &[batch], &TaskContext::default());
    assert_matches!(result, Err(Error::InvalidArgument(ArgumentError::DeviceMismatch)));
}

pub fn assert_non_finite_loss_is_reported(engine: &Engine) {
    // The loss overflows for a sequence with labelled pairs, and the first micro-batch has none.
    let config = ReplicaConfig { loss: Loss::WeightedLogistic { pw: 3e38 }, ..load_config() };
    let trna = fixtures::get_examples()[0];
    let batches = [vec![Example { pairs: &[], ..trna }], vec![trna]];
    let errors = run_on_ranks(engine, 3, Gloo, |rank, mut group| {
        expect_error_without_state_change(Replica::new(engine, &config, None).unwrap(), |replica| {
            let step = make_step(replica, 0, &batches, |index| index == rank);
            replica.train_step(&step, &mut group, &TaskContext::default())
        })
    });
    for error in errors {
        assert_matches!(error, Error::NonFinite { micro_batches } if micro_batches == [1]);
    }
}

pub fn assert_divergence_is_reported(engine: &Engine) {
    let errors = run_on_ranks(engine, 2, Gloo, |rank, mut group| {
        let layout = fixtures::build_model(&load_config()).layout;
        let mut weights = fixtures::generate_weights(&layout);
        weights[0] = f32::from_bits(weights[0].to_bits() + rank as u32);
        let replica = Replica::new(engine, &load_config(), Some(&serialize_weights(&layout, &weights))).unwrap();
        expect_error_without_state_change(replica, |replica| {
            let step = make_step(replica, 0, &make_two_batches(), |index| index == rank);
            replica.train_step(&step, &mut group, &TaskContext::default())
        })
    });
    assert_matches!(errors[..], [Error::Diverged, Error::Diverged]);
}

/// Rank 1 never takes part in the step. Afterwards both ranks take it without a group, and must reach the same state.
pub fn assert_abort_interrupts_a_step(engine: &Engine) {
    let batches = make_two_batches();
    let barrier = Barrier::new(2);
    let states = run_on_ranks(engine, 2, Gloo, |rank, mut group| {
        let mut replica = Replica::new(engine, &load_config(), None).unwrap();
        if rank == 0 {
            assert_abort_is_prompt(|task| {
                let result =
                    replica.train_step(&make_step(&replica, 0, &batches, |index| index == 0), &mut group, task);
                drop(group);
                result.map(drop)
            });
        }
        barrier.wait();
        train_single_rank(&mut replica, 0, &batches).unwrap();
        replica.export_state().unwrap()
    });
    assert!(states[0] == states[1]);
}

fn load_config() -> ReplicaConfig {
    fixtures::load_config("no_blocks")
}

pub fn make_two_batches() -> Vec<Vec<Example<'static>>> {
    fixtures::get_examples()[..2].iter().map(|example| vec![*example]).collect()
}

/// Returns the error of `run_step`, and asserts that the state of `replica` has not changed.
pub fn expect_error_without_state_change(
    mut replica: Replica,
    run_step: impl FnOnce(&mut Replica) -> Result<StepMetrics, Error>,
) -> Error {
    let initial_state = replica.export_state().unwrap();
    let error = run_step(&mut replica).expect_err("the step should fail");
    assert!(replica.export_state().unwrap() == initial_state);
    error
}

/// Aborts `work` once it is blocked on a collective, and asserts that it then returns promptly.
pub fn assert_abort_is_prompt(work: impl FnOnce(&TaskContext) -> Result<(), Error>) {
    let task = TaskContext::default();
    thread::scope(|scope| {
        let abort_thread = scope.spawn(|| {
            while !task.is_blocked_on_collective() {
                thread::sleep(Duration::from_millis(1));
            }
            thread::sleep(Duration::from_millis(50));
            task.abort();
            Instant::now()
        });
        assert_matches!(work(&task), Err(Error::Aborted));
        // The limit is far above the poll interval, since tests share their cores.
        assert!(abort_thread.join().unwrap().elapsed() < Duration::from_millis(500));
    });
    assert!(!task.is_blocked_on_collective());
}
