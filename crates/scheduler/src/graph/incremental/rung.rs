//! The scores of the trials in one rung of a sweep.

use std::collections::{BTreeMap, BTreeSet};

use crate::policy::successive_halving::{TrialScore, select_promoted_trials};

/// Tracks when the trials of a rung can be ranked.
pub struct Rung {
    /// The score of each seed, by trial index.
    seed_scores: BTreeMap<usize, Vec<TrialScore>>,
    seed_count: usize,
    pending_trials: BTreeSet<usize>,
    /// Whether a trial's score has changed since the latest selection.
    is_selection_stale: bool,
    /// The lowest trial whose score has changed since [`Self::take_first_changed_trial`].
    first_changed_trial: Option<usize>,
}

impl Rung {
    /// Creates an empty rung, whose trials will each have `seed_count` pipelines.
    pub fn new(seed_count: usize) -> Self {
        Self {
            seed_scores: BTreeMap::new(),
            seed_count,
            pending_trials: BTreeSet::new(),
            is_selection_stale: false,
            first_changed_trial: None,
        }
    }

    /// Adds `trial`, with every seed pending.
    pub fn add_trial(&mut self, trial: usize) {
        self.seed_scores.insert(trial, vec![TrialScore::Pending; self.seed_count]);
        self.pending_trials.insert(trial);
    }

    /// Removes `first_trial` and all higher trials.
    pub fn remove_trials_from(&mut self, first_trial: usize) {
        self.seed_scores.retain(|&trial, _| trial < first_trial);
        self.pending_trials.retain(|&trial| trial < first_trial);
    }

    /// Returns the lowest trial whose score has changed since the previous call.
    pub fn take_first_changed_trial(&mut self) -> Option<usize> {
        self.first_changed_trial.take()
    }

    /// Returns the score of each trial in ascending order of index, or `None` while a trial is pending.
    pub fn list_final_scores(&self) -> Option<Vec<TrialScore>> {
        let scores = self.seed_scores.values().map(|scores| TrialScore::from_seed_scores(scores));
        self.pending_trials.is_empty().then(|| scores.collect())
    }

    /// Returns the trial indices, in ascending order.
    pub fn iter_trials(&self) -> impl Iterator<Item = usize> {
        self.seed_scores.keys().copied()
    }

    /// Returns the number of trials times the number of seeds.
    pub fn count_pipelines(&self) -> usize {
        self.seed_scores.len() * self.seed_count
    }

    /// Records the `score` of the seed with index `repeat` of `trial`.
    pub fn record_score(&mut self, trial: usize, repeat: usize, score: TrialScore) {
        let seed_scores = self.seed_scores.get_mut(&trial).expect("the trial is in this rung");
        if seed_scores[repeat] == score {
            return;
        }
        let old_trial_score = TrialScore::from_seed_scores(seed_scores);
        seed_scores[repeat] = score;
        let trial_score = TrialScore::from_seed_scores(seed_scores);
        if trial_score != old_trial_score {
            self.is_selection_stale = true;
            self.first_changed_trial = Some(self.first_changed_trial.map_or(trial, |first| first.min(trial)));
        }
        if trial_score == TrialScore::Pending {
            self.pending_trials.insert(trial);
        } else {
            self.pending_trials.remove(&trial);
        }
    }

    /// Returns up to `max_count` trials for the next rung, or `None` if no trial's score has changed since the
    /// previous call. The list is empty while a trial is pending.
    pub fn update_selection(&mut self, max_count: usize) -> Option<Vec<usize>> {
        if !std::mem::take(&mut self.is_selection_stale) {
            return None;
        }
        let Some(scores) = self.list_final_scores() else { return Some(Vec::new()) };
        select_promoted_trials(self.iter_trials().zip(scores).collect(), max_count)
    }
}
