//! Roles and team limits.

use std::collections::BTreeMap;

/// The set of operations that a token permits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString, strum::VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Role {
    /// Reads runs, logs, models and metrics.
    Viewer,
    /// Has a viewer's permissions, submits runs, and cancels or deletes its own runs.
    Submitter,
    /// Has the permissions of every other role, and modifies the model registry.
    Admin,
    /// Opens worker sessions, and reads and writes the objects that training needs.
    Worker,
    /// Has a viewer's permissions, and acts as the submitter of any Kubernetes namespace.
    Controller,
}

impl Role {
    /// Whether this role has all the permissions of `required`.
    pub fn includes(self, required: Self) -> bool {
        self == required
            || self == Self::Admin
            || (required == Self::Viewer && matches!(self, Self::Submitter | Self::Controller))
    }
}

/// The limits of each team, by its name.
pub type LimitsByTeam = BTreeMap<String, TeamLimits>;

/// The limits that the scheduler enforces for one team.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TeamLimits {
    /// The fraction of each pool's workers that the team gets whenever it can use them. The sum over all teams is at
    /// most 1.
    pub share: f64,
    /// The limit on its device time in a calendar month (UTC), in hours; `None` for no limit.
    pub device_hours_per_month: Option<f64>,
}
