//! Converts the teams' shares of a pool into whole numbers of workers.

use std::time::Duration;

/// How long one rounding of the shares applies.
const TIME_SLICE: Duration = Duration::from_mins(5);
/// Its multiples are evenly distributed modulo 1, even over a few time slices.
const GOLDEN_RATIO_FRACTION: f64 = 0.618_033_988_749_895;

/// Returns the number of the time slice that contains the Unix time `now`.
pub fn get_time_slice(now: Duration) -> u64 {
    now.as_secs() / TIME_SLICE.as_secs()
}

/// Returns the number of workers that each of `shares` guarantees during `time_slice`.
///
/// Each count is the exact one, rounded up or down, and its mean over time slices is the exact one. A team whose share
/// is less than one worker therefore gets a worker part of the time. The rounding has no state, so a restart keeps it.
pub fn apportion_workers(shares: impl IntoIterator<Item = f64>, worker_count: usize, time_slice: u64) -> Vec<usize> {
    let mut boundary = (time_slice as f64 * GOLDEN_RATIO_FRACTION).fract();
    let count_workers = |share: f64| {
        let start = boundary;
        boundary += share * worker_count as f64;
        boundary as usize - start as usize
    };
    shares.into_iter().map(count_workers).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_never_exceed_the_pool_and_average_to_the_shares() {
        let shares = [0.5, 0.3, 0.15, 0.05];
        for worker_count in [1, 2, 7, 20] {
            let mut totals = [0.0; 4];
            for time_slice in 6_000_000..6_000_200 {
                let counts = apportion_workers(shares, worker_count, time_slice);
                assert_eq!(counts.iter().sum::<usize>(), worker_count);
                totals.iter_mut().zip(counts).for_each(|(total, count)| *total += count as f64);
            }
            for (total, share) in totals.into_iter().zip(shares) {
                assert!((total / 200.0 - share * worker_count as f64).abs() < 0.02, "{total} of {worker_count}");
            }
        }
    }
}
