//! One attempt of a run.

use std::sync::Arc;

use stemloop_core::attempt::RunId;
use stemloop_core::device_class::DeviceClass;
use stemloop_core::job::Job;
use stemloop_core::protocol::WorkerInfo;
use stemloop_core::run_options::Resources;
use stemloop_core::status::RunStatus;

use super::stage_index::StageIndex;
use crate::event::QueueEntry;
use crate::graph::IncrementalGraph;
use crate::policy::gates::GatePlan;

/// An entry of the run table. Only the table modifies it.
pub struct Run {
    /// The key of the attempt, from `AttemptId::to_key`.
    pub id: RunId,
    /// What it trains.
    pub job: Arc<Job>,
    /// Its journal entry.
    pub entry: QueueEntry,
    /// Where it is in its lifecycle.
    pub phase: RunPhase,
    /// `None` until it has a device class, after it has completed, and for a prediction.
    pub graph: Option<IncrementalGraph>,
    /// The unblocked stages of `graph`.
    pub stage_index: StageIndex,
    /// The planning of its gates.
    pub gates: GateState,
    /// Whether it trains an exported network, or its gates score one. Its workers then need one version of libtorch.
    pub needs_libtorch: bool,
    /// Whether its cache savings are in the usage totals, so that a repeated finalization must not add them.
    pub has_credited_savings: bool,
    /// A table-wide sequence number, renewed whenever this run or one of its stages is modified.
    pub change_number: u64,
}

/// The lifecycle of a run.
pub enum RunPhase {
    /// It has stages to compute, or gates to evaluate.
    Active,
    /// `Command::FinalizeRun` is outstanding, with this status.
    Finalizing(Arc<RunStatus>),
    /// Its final status could not be stored, so this is the only copy.
    PersistFailed(Arc<RunStatus>),
}

/// Gates are planned only after training, against the champion at that time.
pub enum GateState {
    /// Training is incomplete, or the run has no gates.
    Unplanned,
    /// `Command::PlanGates` is outstanding.
    Planning,
    /// The plan's evaluations are in the graph.
    Planned(Arc<GatePlan>),
}

impl Run {
    /// Returns whether it has not completed.
    pub fn is_active(&self) -> bool {
        matches!(self.phase, RunPhase::Active)
    }

    /// Returns the `resources` section of its experiment.
    pub fn get_resources(&self) -> &Resources {
        &self.job.options.resources
    }

    /// Returns the team that it was submitted for.
    pub fn get_team(&self) -> Option<&str> {
        self.job.provenance.team.as_deref()
    }

    /// Returns whether `worker` is in the run's pool. A run without a pool accepts every worker.
    pub fn accepts_pool_of(&self, worker: &WorkerInfo) -> bool {
        let pool = &self.get_resources().pool;
        pool.is_none() || *pool == worker.pool
    }

    /// Returns whether `worker` has the run's pool and its pinned device class.
    pub fn can_use_worker(&self, worker: &WorkerInfo) -> bool {
        self.accepts_pool_of(worker)
            && self.entry.device_class.is_some()
            && self.accepts_device_class(&worker.device_class)
    }

    /// Returns whether `device_class` matches the one that it is pinned to, or else the one that it requests, if any.
    pub fn accepts_device_class(&self, device_class: &DeviceClass) -> bool {
        match &self.entry.device_class {
            Some(pinned_class) => pinned_class.is_equivalent_to(device_class, self.needs_libtorch),
            None => self.get_resources().get_device_class().is_none_or(|name| device_class.has_name(name)),
        }
    }

    /// Returns the name of the device class that it is pinned to, or else of the one that it requests.
    pub fn get_device_class_name(&self) -> Option<&str> {
        let pinned_name =
            self.entry.device_class.as_ref().map(|device_class| device_class.get_name(self.needs_libtorch));
        pinned_name.or_else(|| self.get_resources().get_device_class())
    }

    /// Returns its gate plan, once it has one.
    pub fn get_gate_plan(&self) -> Option<&GatePlan> {
        if let GateState::Planned(plan) = &self.gates { Some(plan) } else { None }
    }
}
