//! Device time, by the account that it is charged to.

use serde::{Deserialize, Serialize};

use crate::calendar::Date;

/// The device time of one coordinator process on one day.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DailyUsage {
    /// The day, in UTC.
    pub date: Date,
    /// The time of each account that has any.
    pub accounts: Vec<(Account, DeviceTime)>,
}

/// What device time is charged to.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Account {
    /// The run's team; `None` if it has none.
    pub team: Option<String>,
    /// The run's submitter.
    pub submitter: String,
    /// The worker's pool. For a cached stage, it is the pool that the run requested.
    pub pool: Option<String>,
}

/// An amount of device time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DeviceTime {
    /// The time for which workers were assigned to the account's stages. Runs that share a stage divide it equally.
    pub used_seconds: f64,
    /// The additional time that the account would have used without cached stages, shared stages and prefixes.
    pub saved_seconds: f64,
}

impl std::ops::AddAssign for DeviceTime {
    fn add_assign(&mut self, other: Self) {
        self.used_seconds += other.used_seconds;
        self.saved_seconds += other.saved_seconds;
    }
}
