//! Measured step times and device usage. No result depends on them.

use serde::{Deserialize, Serialize};

/// The duration of each phase of a training step, in seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StepSeconds {
    /// Blocked on the input pipeline.
    pub input_wait: f64,
    /// The forward and backward passes.
    pub compute: f64,
    /// Summing gradients over the ranks, including the wait for slower ranks.
    pub all_reduce: f64,
    /// The optimizer's update.
    pub update: f64,
}

impl StepSeconds {
    /// Returns each phase's duration with its JSON field name, in execution order.
    pub fn list_phases(&self) -> [(&'static str, f64); 4] {
        [
            ("input_wait", self.input_wait),
            ("compute", self.compute),
            ("all_reduce", self.all_reduce),
            ("update", self.update),
        ]
    }

    /// Moves each phase toward `sample` by the fraction `weight`, which updates a running or moving average.
    pub fn add_sample(&mut self, sample: &Self, weight: f64) {
        self.input_wait += weight * (sample.input_wait - self.input_wait);
        self.compute += weight * (sample.compute - self.compute);
        self.all_reduce += weight * (sample.all_reduce - self.all_reduce);
        self.update += weight * (sample.update - self.update);
    }
}

/// The load on a GPU, or on a CPU worker's process. A field is `None` if it was not measured.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DeviceUsage {
    /// From 0 to 1: the fraction of time in which a GPU ran a kernel, or CPU time per compute thread.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub utilization: Option<f64>,
    /// The GPU's allocated memory, or the process's resident memory.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory_used_bytes: Option<u64>,
    /// The capacity that `memory_used_bytes` counts against.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory_total_bytes: Option<u64>,
}

/// The measurements of one stage, aggregated over its workers. Checkpoints and results store it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StageTelemetry {
    /// The mean over steps and ranks; `None` before the first step.
    pub step_seconds: Option<StepSeconds>,
    /// The number of steps that `step_seconds` is the mean of.
    pub step_count: u64,
    /// The mean utilization, and the peak memory of any one worker.
    pub device: Option<DeviceUsage>,
    /// The number of samples that `device.utilization` is the mean of.
    pub utilization_sample_count: u64,
    /// The wall-clock time during which the stage had a worker; `None` if it was not measured.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub elapsed_seconds: Option<f64>,
}

impl StageTelemetry {
    /// Returns whether nothing has been recorded.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Returns the mean over steps and ranks, or `None` before the first step.
    pub fn get_step_seconds(&self) -> Option<StepSeconds> {
        self.step_seconds
    }

    /// Returns the mean utilization and the peak memory of any one worker, or `None` if neither was reported.
    pub fn get_device_usage(&self) -> Option<DeviceUsage> {
        self.device
    }

    /// Records `step_count` steps, at least 1, from each rank's mean seconds per step.
    pub fn record_steps(&mut self, step_count: u64, ranks: &[StepSeconds]) {
        let mut mean = StepSeconds::default();
        for (index, rank) in ranks.iter().enumerate() {
            mean.add_sample(rank, 1.0 / (index + 1) as f64);
        }
        self.step_count += step_count;
        self.step_seconds.get_or_insert_default().add_sample(&mean, step_count as f64 / self.step_count as f64);
    }

    /// Records one heartbeat's `sample`.
    pub fn record_device_usage(&mut self, sample: DeviceUsage) {
        let device = self.device.get_or_insert_default();
        if let Some(utilization) = sample.utilization {
            self.utilization_sample_count += 1;
            let mean = device.utilization.get_or_insert_default();
            *mean += (utilization - *mean) / self.utilization_sample_count as f64;
        }
        if sample.memory_used_bytes >= device.memory_used_bytes {
            device.memory_used_bytes = sample.memory_used_bytes;
            device.memory_total_bytes = sample.memory_total_bytes.or(device.memory_total_bytes);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::results::History;

    #[test]
    fn step_seconds_are_averaged_over_ranks_and_weighted_by_step_count() {
        let build_sample = |compute, all_reduce| StepSeconds { compute, all_reduce, ..StepSeconds::default() };
        let mut telemetry = StageTelemetry::default();
        telemetry.record_steps(1, &[build_sample(4.0, 0.0)]);
        telemetry.record_steps(3, &[build_sample(1.0, 3.0), build_sample(3.0, 1.0)]);
        assert_eq!(telemetry.get_step_seconds(), Some(build_sample(2.5, 1.5)));
    }

    #[test]
    fn device_usage_has_mean_utilization_and_peak_memory() {
        let build_sample = |utilization, used_bytes, total_bytes| DeviceUsage {
            utilization,
            memory_used_bytes: Some(used_bytes),
            memory_total_bytes: Some(total_bytes),
        };
        let mut telemetry = StageTelemetry::default();
        telemetry.record_device_usage(build_sample(Some(0.25), 10, 40));
        telemetry.record_device_usage(build_sample(None, 30, 80));
        telemetry.record_device_usage(build_sample(Some(0.75), 20, 40));
        assert_eq!(telemetry.get_device_usage(), Some(build_sample(Some(0.5), 30, 80)));
    }

    #[test]
    fn history_without_telemetry_round_trips_unchanged() {
        let json = r#"{"validations":[],"curve":[],"train_seconds":1.5,"device_seconds":2.5,"shares":{"w":3}}"#;
        let history: History = serde_json::from_str(json).unwrap();
        assert_eq!(serde_json::to_string(&history).unwrap(), json);
    }
}
