//! Generates a random schedule of faults.

use crate::device::{NcclFault, TICKS_PER_SECOND};
use crate::fault_counts::FaultKind;
use crate::host::Host;
use crate::jobs;
use crate::simulator::Simulator;

const MAX_FAULTS: u32 = 40;
/// These stay below the limits at which repeated failures fail a stage.
const MAX_DEVICE_ERRORS: u32 = 4;
const MAX_ALLOCATION_FAILURES: u32 = 2;
const MAX_MEMORY_CORRUPTIONS: u32 = 2;

/// Returns a function to call before each tick. It uses the simulator's generator, whose seed determines the schedule.
pub fn create_fault_injector() -> impl FnMut(&mut Simulator) {
    let mut injector = FaultInjector::default();
    move |simulator| injector.handle_tick(simulator)
}

#[derive(Default)]
struct FaultInjector {
    /// The probability of a fault in each tick.
    fault_probability: f64,
    fault_count: u32,
    device_error_count: u32,
    allocation_failure_count: u32,
    memory_corruption_count: u32,
    coordinator_restart_tick: u64,
    store_recovery_tick: u64,
}

impl FaultInjector {
    fn handle_tick(&mut self, simulator: &mut Simulator) {
        if simulator.tick == 0 {
            self.fault_probability = 0.005 + 0.08 * simulator.rng.f64().powi(2);
            simulator.network.delay_probability = 0.6 * simulator.rng.f64();
            simulator.network.duplicate_probability = 0.2 * simulator.rng.f64();
        }
        simulator.shared.is_store_down = simulator.tick < self.store_recovery_tick;
        if simulator.tick >= self.coordinator_restart_tick {
            simulator.start_coordinator();
        }
        if self.fault_count == MAX_FAULTS || simulator.rng.f64() >= self.fault_probability {
            return;
        }
        self.fault_count += 1;
        let host_index = simulator.rng.usize(..simulator.hosts.len());
        if simulator.rng.u8(..4) == 0 {
            self.inject_device_fault(simulator, host_index);
        } else {
            self.inject_cluster_fault(simulator, host_index);
        }
    }

    fn inject_cluster_fault(&mut self, simulator: &mut Simulator, host_index: usize) {
        // Most faults last under a second. A quarter last up to 30 s, which can exceed the timeouts.
        let max_duration = if simulator.rng.u8(..4) == 0 { 30 * TICKS_PER_SECOND } else { TICKS_PER_SECOND };
        let duration = simulator.rng.u64(1..max_duration);
        let end_tick = simulator.tick + duration;
        let is_any_host_working = simulator.hosts.iter().any(|host| host.worker.process_group.is_some());
        let host = &mut simulator.hosts[host_index];
        let is_host_working = host.worker.process_group.is_some();
        let (kind, has_effect) = match simulator.rng.u8(..16) {
            0 | 1 => {
                simulator.crash_worker(host_index, duration);
                (FaultKind::Crash, is_host_working)
            }
            2 => {
                simulator.power_off_host(host_index, duration);
                (FaultKind::PowerLoss, is_host_working)
            }
            3 => {
                for index in 0..simulator.hosts.len() {
                    simulator.crash_worker(index, duration);
                }
                (FaultKind::AllWorkersCrash, is_any_host_working)
            }
            4 => {
                host.worker.save_final_checkpoint(&mut simulator.shared);
                simulator.crash_worker(host_index, duration);
                (FaultKind::Drain, is_host_working)
            }
            5 => {
                host.frozen_until = end_tick;
                (FaultKind::Freeze, is_host_working)
            }
            6 => {
                host.hung_until = end_tick;
                (FaultKind::Hang, is_host_working)
            }
            7 => {
                host.coordinator_unreachable_until = end_tick;
                (FaultKind::CoordinatorPartition, is_host_working)
            }
            9 => {
                simulator.reset_connection(host_index);
                (FaultKind::ConnectionReset, is_host_working)
            }
            10 => {
                let was_running = simulator.kill_coordinator();
                self.coordinator_restart_tick = end_tick;
                (FaultKind::CoordinatorRestart, was_running && is_any_host_working)
            }
            12 => {
                let checkpoints =
                    simulator.shared.checkpoints.values_mut().chain(simulator.shared.prefixes.values_mut());
                let lost_count = checkpoints.filter_map(|by_step| by_step.pop_last()).count();
                (FaultKind::CorruptCheckpoint, lost_count > 0)
            }
            14 => {
                let seed = format!("seed={}", u64::MAX - simulator.tick);
                let overrides = [&seed, "resources.priority=1", "pretrain={steps: 4}", "finetune=false"];
                simulator.submit_job(jobs::build_job(&overrides));
                (FaultKind::HighPriorityRun, is_any_host_working)
            }
            // The mock worker counts the next three when it encounters them.
            8 => {
                host.peers_unreachable_until = end_tick;
                return;
            }
            11 => {
                self.store_recovery_tick = end_tick;
                return;
            }
            13 if self.memory_corruption_count < MAX_MEMORY_CORRUPTIONS => {
                self.memory_corruption_count += 1;
                host.worker.faults.corrupt_memory = true;
                return;
            }
            _ => {
                simulator.hosts.push(Host::default());
                (FaultKind::NewWorker, is_any_host_working)
            }
        };
        simulator.shared.fault_counts.record_if(has_effect, kind);
    }

    /// Makes a fault pending on the host with index `host_index`. The mock worker counts it when it occurs.
    fn inject_device_fault(&mut self, simulator: &mut Simulator, host_index: usize) {
        let faults = &mut simulator.hosts[host_index].worker.faults;
        match simulator.rng.u8(..16) {
            0..3 if self.device_error_count < MAX_DEVICE_ERRORS => {
                self.device_error_count += 1;
                faults.device_error = true;
            }
            3 | 4 if simulator.has_gpus && self.allocation_failure_count < MAX_ALLOCATION_FAILURES => {
                self.allocation_failure_count += 1;
                faults.allocation_failure = true;
            }
            5 => faults.slow_initialization = true,
            6 => faults.stuck_initialization = true,
            7 => faults.slow_training_pass = true,
            8 => faults.slow_validation_pass = true,
            9 => {
                simulator.shared.nccl_fault =
                    Some(if simulator.rng.bool() { NcclFault::Error } else { NcclFault::Hang })
            }
            10 | 11 => simulator.hosts.iter_mut().for_each(|host| host.worker.faults.corrupt_collective = true),
            _ => faults.corrupt_collective = true,
        }
    }
}
