//! The tree-structured Parzen estimator (Bergstra et al. 2011), with multivariate kernels.
//!
//! It models the best trials and the others as two distributions, samples candidates from the first, and selects the
//! candidate with the highest ratio of the two densities. Only the order of the scores matters.

use super::parzen::{Kernel, ParzenEstimator};
use super::{Axis, MIN_RANDOM_TRIALS, Point, Search, create_draw_generator};

/// The fraction of the scored trials that count as good.
const GOOD_FRACTION: f64 = 0.2;
/// The weight of a good trial is its rank to the power of this.
const RANK_WEIGHT_EXPONENT: f64 = -1.5;
/// The bandwidth after [`MIN_RANDOM_TRIALS`] trials, as a fraction of an axis.
const INITIAL_BANDWIDTH: f64 = 0.2;
/// The bandwidth is proportional to the trial count to the power of this.
const BANDWIDTH_EXPONENT: f64 = -0.85;
const MIN_BANDWIDTH: f64 = 0.01;
/// Added to the standard deviation of the best trials on an axis, so that no bandwidth collapses.
const MIN_SPREAD: f64 = 0.02;
const CANDIDATE_COUNT: usize = 24;
/// The limit on samples for one point, including those that repeat a trial and are therefore not candidates.
const MAX_SAMPLES: usize = 1000;

/// Returns the next point of a batch, of which `pending` have been chosen. Those count as bad trials, so that a batch
/// spreads out. A point is repeated only if sampling finds no other.
pub fn suggest_point(search: &Search, points: &[Point], scores: &[Option<f64>], pending: &[Point]) -> Point {
    let mut ranking: Vec<usize> = (0..points.len()).collect();
    let get_score = |trial: usize| scores[trial].unwrap_or(f64::NEG_INFINITY);
    ranking.sort_by(|&left, &right| get_score(right).total_cmp(&get_score(left)));
    let ranked_points = ranking.iter().map(|&trial| &points[trial]);
    let positions: Vec<_> = ranked_points.chain(pending).map(|point| convert_to_position(search, point)).collect();

    let good_count = ((GOOD_FRACTION * points.len() as f64).ceil() as usize).min(scores.iter().flatten().count());
    let kernels = create_kernels(search, &positions[..(2 * good_count).max(4).min(points.len())], points.len());
    let (good_positions, bad_positions) = positions.split_at(good_count);
    let weights = (1..).map(|rank| libm::pow(f64::from(rank), RANK_WEIGHT_EXPONENT));
    let good_observations: Vec<_> = good_positions.iter().map(Vec::as_slice).zip(weights).collect();
    let bad_observations: Vec<_> = bad_positions.iter().map(|position| (position.as_slice(), 1.0)).collect();
    let good = ParzenEstimator::new(&kernels, &good_observations);
    let bad = ParzenEstimator::new(&kernels, &bad_observations);

    let trial = points.len() + pending.len();
    let mut generator = create_draw_generator(search.seed, "", trial);
    (0..MAX_SAMPLES)
        .map(|_| convert_to_point(search, &good.sample_position(&mut generator)))
        .filter(|candidate| !points.contains(candidate) && !pending.contains(candidate))
        .take(CANDIDATE_COUNT)
        .map(|candidate| {
            let position = convert_to_position(search, &candidate);
            (good.compute_density(&position) / bad.compute_density(&position), candidate)
        })
        .max_by(|(left, _), (right, _)| left.total_cmp(right))
        .map_or_else(|| points[ranking[0]].clone(), |(_, candidate)| candidate)
}

/// Returns the kernel of each axis. An axis on which `best_positions` agree gets a narrower one than the others.
fn create_kernels(search: &Search, best_positions: &[Vec<f64>], trial_count: usize) -> Vec<Kernel> {
    let bandwidth = INITIAL_BANDWIDTH * libm::pow(trial_count as f64 / MIN_RANDOM_TRIALS as f64, BANDWIDTH_EXPONENT);
    let compute_spread = |axis_index: usize| {
        let values = best_positions.iter().map(|position| position[axis_index]);
        let mean = values.clone().sum::<f64>() / best_positions.len() as f64;
        let variance = values.map(|value| (value - mean) * (value - mean)).sum::<f64>() / best_positions.len() as f64;
        variance.sqrt() + MIN_SPREAD
    };
    let range_indices = (0..search.axes.len()).filter(|&index| search.axes[index].domain.get_range().is_some());
    let log_spreads: Vec<f64> = range_indices.map(|index| libm::log(compute_spread(index))).collect();
    let mean_spread = libm::exp(log_spreads.iter().sum::<f64>() / log_spreads.len() as f64);

    let create_kernel = |(index, axis): (usize, &Axis)| match axis.domain.get_range() {
        Some(range) => {
            // A kernel must reach the neighbors of an integer.
            let integer_bandwidth = if range.is_integer { 0.5 / (range.high - range.low + 1.0) } else { 0.0 };
            let scaled_bandwidth = bandwidth * (compute_spread(index) / mean_spread).sqrt();
            Kernel::Normal { bandwidth: scaled_bandwidth.max(integer_bandwidth).max(MIN_BANDWIDTH) }
        }
        None => Kernel::Categorical { value_count: axis.domain.count_templates(), smoothing: bandwidth.sqrt() },
    };
    search.axes.iter().enumerate().map(create_kernel).collect()
}

/// Maps each range to the interval from 0 to 1. The index of a choice is unchanged.
fn convert_to_position(search: &Search, point: &[f64]) -> Vec<f64> {
    let axes = search.axes.iter().zip(point);
    axes.map(|(axis, &value)| axis.domain.get_range().map_or(value, |range| range.get_fraction(value))).collect()
}

/// The inverse of [`convert_to_position`], which rounds each value.
fn convert_to_point(search: &Search, position: &[f64]) -> Point {
    let axes = search.axes.iter().zip(position);
    axes.map(|(axis, &value)| axis.domain.get_range().map_or(value, |range| range.get_value(value))).collect()
}

#[cfg(test)]
mod tests {
    use super::super::{Domain, Range};
    use super::*;

    fn create_search(trial_count: usize, seed: u64, domains: &[Domain]) -> Search {
        let axes =
            domains.iter().enumerate().map(|(index, domain)| Axis { key: index.to_string(), domain: domain.clone() });
        Search { trial_count, batch_size: 4, seed, axes: axes.collect() }
    }

    fn run_search(search: &Search, compute_score: impl Fn(&Point) -> Option<f64>) -> Vec<Point> {
        let mut points = Vec::new();
        while points.len() < search.trial_count {
            let scores: Vec<_> = points.iter().map(&compute_score).collect();
            points.extend(search.suggest_batch(&points, &scores));
        }
        points
    }

    fn create_mixed_domains() -> [Domain; 3] {
        let rate = Range { low: 1e-5, high: 1.0, is_logarithmic: true, is_integer: false };
        let count = Range { low: 1.0, high: 20.0, is_logarithmic: false, is_integer: true };
        [Domain::Substituted { range: rate, fields: Vec::new() }, Domain::Enumerated(count), Domain::Choice(3)]
    }

    /// The maximum is 0, at (0.001, 7, 2). A rate above 0.1 fails.
    fn compute_mixed_score(point: &Point) -> Option<f64> {
        let loss = (point[0].log10() + 3.0).powi(2) + ((point[1] - 7.0) / 5.0).powi(2) + f64::from(point[2] != 2.0);
        (point[0] <= 0.1).then_some(-loss)
    }

    #[test]
    fn median_loss_is_under_a_fifth_of_that_of_random_search() {
        let compute_median_loss = |list_points: &dyn Fn(&Search) -> Vec<Point>| {
            let compute_loss = |seed| {
                let points = list_points(&create_search(40, seed, &create_mixed_domains()));
                -points.iter().filter_map(compute_mixed_score).fold(f64::MIN, f64::max)
            };
            let mut losses: Vec<f64> = (0..11).map(compute_loss).collect();
            losses.sort_by(f64::total_cmp);
            losses[5]
        };
        let tpe_loss = compute_median_loss(&|search| run_search(search, compute_mixed_score));
        let random_loss = compute_median_loss(&|search| (0..40).map(|trial| search.sample_point(trial)).collect());
        assert!(tpe_loss < random_loss / 5.0, "{tpe_loss} against {random_loss}");
    }

    #[test]
    fn longer_search_starts_with_the_trials_of_a_shorter_one() {
        let run_trials = |count| run_search(&create_search(count, 0, &create_mixed_domains()), compute_mixed_score);
        let points = run_trials(25);
        for trial_count in [1, 8, 14] {
            assert_eq!(run_trials(trial_count), points[..trial_count]);
        }
    }

    #[test]
    fn small_space_is_exhausted_before_a_point_is_repeated_even_if_every_trial_fails() {
        let search = create_search(24, 0, &[Domain::Choice(4), Domain::Choice(3)]);
        for compute_score in [|point: &Point| Some(point[0]), |_: &Point| None] {
            let mut templates: Vec<_> =
                run_search(&search, compute_score).iter().map(|point| search.get_template_index(point)).collect();
            templates.sort_unstable();
            templates.dedup();
            assert_eq!(templates, Vec::from_iter(0..12));
        }
    }
}
