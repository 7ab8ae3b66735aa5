//! Plans which stage each worker runs. The planners only read the scheduler's state.
//!
//! Their cost depends on the numbers of workers and runs, but not on the number of stages: they consider only the
//! stages that have workers, and the head of each run's queue.

mod assignment;
mod preemption;
mod table;
mod team_deficits;

pub use assignment::plan_assignments;
pub use preemption::{MoveReason, plan_preemptions};
pub use team_deficits::TeamShares;

/// Coalesces requests for allocation, so that a batch of events causes one assignment, and a tick one rebalancing.
#[derive(Default)]
pub struct AllocationTrigger {
    is_assignment_due: bool,
    is_rebalancing_due: bool,
    is_metering_due: bool,
}

impl AllocationTrigger {
    /// Records that a worker or a stage may have become available.
    pub fn request_assignment(&mut self) {
        self.is_assignment_due = true;
        self.is_metering_due = true;
    }

    /// Returns whether an assignment was requested since the previous call. If so, a rebalancing becomes due.
    pub fn take_assignment_request(&mut self) -> bool {
        self.is_rebalancing_due |= self.is_assignment_due;
        std::mem::take(&mut self.is_assignment_due)
    }

    /// Records that the stage of a worker, or the runs of that stage, may have changed.
    pub fn request_metering(&mut self) {
        self.is_metering_due = true;
    }

    /// Returns whether metering or an assignment was requested since the previous call.
    pub fn take_metering_request(&mut self) -> bool {
        std::mem::take(&mut self.is_metering_due)
    }

    /// Returns whether an assignment has happened since the previous call.
    pub fn take_rebalancing_request(&mut self) -> bool {
        std::mem::take(&mut self.is_rebalancing_due)
    }
}
