//! Adaptive search: the trials of a sweep are chosen batch by batch, from the scores of the earlier batches.
//!
//! Data is prepared before a run starts, so a job cannot list such trials. Its pipelines are templates instead: one
//! for each combination of the axes that select one. A trial is a template with the values of the other axes written
//! into its [`ExperimentConfig`].

mod parzen;
mod range;
mod tpe;

use std::sync::Arc;

pub use range::Range;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Digest;
use crate::experiment_config::ExperimentConfig;
use crate::random::SplitMix64;

/// The minimum number of trials that are sampled at random before the first score is used.
const MIN_RANDOM_TRIALS: usize = 8;

/// The position of a trial, with one coordinate per axis: a value of a range, or the index of a choice.
pub type Point = Arc<[f64]>;

/// A search with the tree-structured Parzen estimator (TPE).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Search {
    /// The total number of trials.
    pub trial_count: usize,
    /// The number of trials that are chosen together, and can run concurrently.
    pub batch_size: usize,
    /// The seed of all sampling.
    pub seed: u64,
    /// The searched keys. The first one varies slowest in the order of the templates.
    pub axes: Vec<Axis>,
}

/// A searched key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Axis {
    /// The dotted key in the experiment file.
    pub key: String,
    /// The values that it takes.
    pub domain: Domain,
}

/// The values of an [`Axis`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Domain {
    /// This many unordered values, each with its own templates.
    Choice(usize),
    /// The integers of a range, each with its own templates.
    Enumerated(Range),
    /// The numbers of a range, which are written into the template.
    Substituted {
        /// The range.
        range: Range,
        /// The JSON pointers of the fields of the stored [`ExperimentConfig`] that take the number.
        fields: Vec<String>,
    },
}

impl Domain {
    /// Returns the range, or `None` for a choice.
    pub fn get_range(&self) -> Option<&Range> {
        match self {
            Self::Choice(_) => None,
            Self::Enumerated(range) | Self::Substituted { range, .. } => Some(range),
        }
    }

    /// Returns the factor by which the axis multiplies the number of templates.
    pub fn count_templates(&self) -> usize {
        match self {
            Self::Choice(value_count) => *value_count,
            Self::Enumerated(range) => ((range.high - range.low) as usize).saturating_add(1),
            Self::Substituted { .. } => 1,
        }
    }

    /// Returns the coordinate at `fraction` of the axis, from 0 to 1.
    fn get_coordinate(&self, fraction: f64) -> f64 {
        match self.get_range() {
            Some(range) => range.get_value(fraction),
            None => (fraction * self.count_templates() as f64).floor().min(self.count_templates() as f64 - 1.0),
        }
    }
}

/// Returns the random numbers for `key` in the draw with index `draw_index`. Each key and draw has its own stream, so
/// that adding keys or draws does not change the other samples.
pub fn create_draw_generator(seed: u64, key: &str, draw_index: usize) -> SplitMix64 {
    SplitMix64::new(Digest::from_json(&(seed, key, draw_index)).to_u64())
}

impl Search {
    /// Returns the number of templates, saturating at `usize::MAX`.
    pub fn count_templates(&self) -> usize {
        self.axes.iter().map(|axis| axis.domain.count_templates()).fold(1, usize::saturating_mul)
    }

    /// Returns the index that follows the last trial of the batch that contains `trial`. The trials that are sampled
    /// at random depend on no score, so they form one batch.
    pub fn get_batch_end(&self, trial: usize) -> usize {
        (trial + 1).max(MIN_RANDOM_TRIALS).next_multiple_of(self.batch_size).min(self.trial_count)
    }

    /// Returns the batch that follows `points`, which must end at the end of a batch; empty after the last trial.
    /// `scores` has the score of each of `points`, where higher is better, or `None` if that trial has failed.
    ///
    /// A trial does not depend on `trial_count`, so a longer search starts with the trials of a shorter one.
    pub fn suggest_batch(&self, points: &[Point], scores: &[Option<f64>]) -> Vec<Point> {
        let trials = points.len()..self.get_batch_end(points.len());
        if points.is_empty() {
            return trials.map(|trial| self.sample_point(trial)).collect();
        }
        let mut batch = Vec::new();
        for _ in trials {
            batch.push(tpe::suggest_point(self, points, scores, &batch));
        }
        batch
    }

    /// Returns the point that a random search with the same seed draws for `trial`.
    pub fn sample_point(&self, trial: usize) -> Point {
        let sample_coordinate = |axis: &Axis| {
            let mut generator = create_draw_generator(self.seed, &axis.key, trial);
            match axis.domain.get_range() {
                Some(range) => range.get_value(generator.next_f64()),
                None => generator.next_below(axis.domain.count_templates()) as f64,
            }
        };
        self.axes.iter().map(sample_coordinate).collect()
    }

    /// Returns the point at `fraction` of every axis, from 0 to 1.
    pub fn get_diagonal_point(&self, fraction: f64) -> Point {
        self.axes.iter().map(|axis| axis.domain.get_coordinate(fraction)).collect()
    }

    /// Returns the index of the template of `point`.
    pub fn get_template_index(&self, point: &[f64]) -> usize {
        self.axes.iter().zip(point).fold(0, |index, (axis, &coordinate)| {
            let offset = match &axis.domain {
                Domain::Choice(_) => coordinate,
                Domain::Enumerated(range) => coordinate - range.low,
                Domain::Substituted { .. } => 0.0,
            };
            index * axis.domain.count_templates() + offset as usize
        })
    }

    /// Iterates over the axes that are written into the template, each with its fields and its value at `point`.
    pub fn iter_substitutions(&self, point: &[f64]) -> impl Iterator<Item = (&str, &[String], Value)> {
        self.axes.iter().zip(point).filter_map(|(axis, &coordinate)| match &axis.domain {
            Domain::Substituted { range, fields } => Some((&*axis.key, &**fields, range.to_json(coordinate))),
            Domain::Choice(_) | Domain::Enumerated(_) => None,
        })
    }

    /// Returns `template` with the values of `point`, or `None` if a field is missing or has another type.
    pub fn substitute_point(&self, template: &ExperimentConfig, point: &[f64]) -> Option<ExperimentConfig> {
        let mut json = serde_json::to_value(template).ok()?;
        for (_, fields, value) in self.iter_substitutions(point) {
            for field in fields {
                *json.pointer_mut(field)? = value.clone();
            }
        }
        serde_json::from_value(json).ok()
    }
}
