//! How many workers each team lacks of its guaranteed share, in each pool.

use std::collections::BTreeMap;

use stemloop_core::access::LimitsByTeam;
use stemloop_core::protocol::WorkerInfo;

use crate::policy::team_share::apportion_workers;
use crate::worker_registry::WorkerRegistry;

/// The teams' limits, and the time slice that determines how their shares are rounded.
#[derive(Default)]
pub struct TeamShares {
    /// The configured teams.
    pub limits: LimitsByTeam,
    /// From `get_time_slice`.
    pub time_slice: u64,
}

/// The guaranteed number of workers minus the assigned number, by team and pool.
pub struct TeamDeficits<'a>(BTreeMap<(&'a str, Option<&'a str>), isize>);

impl<'a> TeamDeficits<'a> {
    /// Returns the deficits before any worker is counted.
    pub fn new(shares: &'a TeamShares, workers: &'a WorkerRegistry) -> Self {
        let mut pool_sizes = BTreeMap::<_, usize>::new();
        for (_, worker) in workers.iter_workers().filter(|_| !shares.limits.is_empty()) {
            *pool_sizes.entry(worker.info.pool.as_deref()).or_default() += 1;
        }
        let mut deficits = BTreeMap::new();
        for (pool, size) in pool_sizes {
            let counts = apportion_workers(shares.limits.values().map(|limits| limits.share), size, shares.time_slice);
            deficits
                .extend(shares.limits.keys().zip(counts).map(|(team, count)| ((team.as_str(), pool), count as isize)));
        }
        Self(deficits)
    }

    /// Returns the deficit of `team` in the pool of `worker`; `None` if the team has no share.
    pub fn get_deficit(&self, team: Option<&'a str>, worker: &'a WorkerInfo) -> Option<isize> {
        self.0.get(&(team?, worker.pool.as_deref())).copied()
    }

    /// Counts `delta` more workers for `team` in the pool of `worker`.
    pub fn adjust_worker_count(&mut self, team: &'a str, worker: &'a WorkerInfo, delta: isize) {
        if let Some(deficit) = self.0.get_mut(&(team, worker.pool.as_deref())) {
            *deficit -= delta;
        }
    }
}
