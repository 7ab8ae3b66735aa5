//! The rungs of a sweep, the scores of its trials, and its leaderboard.

use std::sync::Arc;

use stemloop_core::device_class::DeviceClass;
use stemloop_core::job::Job;
use stemloop_core::metrics::{Metric, Metrics};
use stemloop_core::search::{Point, Search};
use stemloop_core::stage::{StageKind, StageSpec};
use stemloop_core::status::{RungResult, TrialState, TrialStatus};
use stemloop_core::sweep::{Sweep, format_trial_name};

use super::node::Node;
use super::pipeline::expand_pipeline;
use super::{Graph, SharedStepCounter, StageLookup, StageOutcome};
use crate::policy::successive_halving::{TrialScore, rank_trials, select_promoted_trials};

/// Returns the index and the stage-name prefix of each pipeline of `trial` in `rung`, one per seed. A job without a
/// sweep has one trial and one rung.
pub(super) fn list_trial_pipelines(job: &Job, trial: usize, rung: usize) -> Vec<(usize, String)> {
    let Some(sweep) = &job.sweep else { return vec![(0, String::new())] };
    let budget = sweep.get_budget(rung).map(|budget| format!("budget-{budget}/")).unwrap_or_default();
    let describe_pipeline = |repeat| {
        let seed = sweep.seeds.get(repeat).map(|seed: &u64| format!("seed-{seed}/")).unwrap_or_default();
        (sweep.get_pipeline_index(trial, rung, repeat), format!("{}/{seed}{budget}", format_trial_name(trial)))
    };
    (0..sweep.count_repeats()).map(describe_pipeline).collect()
}

/// Returns the batch of `search` that follows `points`, whose scores are `scores`. Returns `None` after the last batch,
/// and while any trial is pending, so that the order of completion cannot affect the batch.
pub(super) fn suggest_next_batch(search: &Search, points: &[Point], scores: &[TrialScore]) -> Option<Vec<Point>> {
    if points.len() == search.trial_count || scores.contains(&TrialScore::Pending) {
        return None;
    }
    Some(search.suggest_batch(points, &Vec::from_iter(scores.iter().map(|score| score.get_value()))))
}

/// Returns `metric` of the pipeline that consists of `nodes`, pooled over its fine-tuned models, or over its
/// pre-trained models if it has no others.
pub(super) fn compute_pipeline_score<'a>(
    nodes: impl Iterator<Item = &'a Node> + Clone,
    metric: Metric,
    lookup: StageLookup,
) -> TrialScore {
    let has_finetuning = nodes.clone().any(|node| node.spec.kind == StageKind::Finetune);
    let scored_kind = if has_finetuning { StageKind::Finetune } else { StageKind::Pretrain };
    let mut metrics = Vec::new();
    let mut is_pending = false;
    for node in nodes {
        match node.key.map(lookup).unwrap_or_default() {
            StageOutcome::Failed => return TrialScore::Failed,
            StageOutcome::Pending => is_pending = true,
            StageOutcome::Done(result) if node.spec.kind == scored_kind => {
                metrics.push(Metrics { valid: result.valid, test: result.test, ..Metrics::default() });
            }
            StageOutcome::Done(_) => {}
        }
    }
    if is_pending {
        return TrialScore::Pending;
    }
    metric.compute_pooled_mean(&metrics).map_or(TrialScore::Failed, |(mean, _)| TrialScore::Scored(mean))
}

impl Graph {
    /// Returns the status of every trial of `sweep`, ordered by descending rung and then by descending score.
    pub fn build_leaderboard(&self, sweep: &Sweep, lookup: StageLookup) -> Vec<TrialStatus> {
        let mut leaderboard = Vec::new();
        let mut is_listed = vec![false; sweep.count_trials()];
        for rung in (0..sweep.count_rungs()).rev() {
            let has_next_rung_started = !leaderboard.is_empty();
            for (trial, score) in rank_trials(self.list_trial_scores(sweep, rung, lookup)) {
                if std::mem::replace(&mut is_listed[trial], true) {
                    continue;
                }
                let state = match score {
                    TrialScore::Scored(_) if has_next_rung_started => TrialState::Stopped,
                    TrialScore::Scored(_) if rung + 1 == sweep.count_rungs() => TrialState::Done,
                    TrialScore::Scored(_) | TrialScore::Pending => TrialState::Running,
                    TrialScore::Failed => TrialState::Failed,
                };
                let seed_scores = self.list_seed_scores(sweep, trial, rung, lookup);
                leaderboard.push(TrialStatus {
                    trial: format_trial_name(trial),
                    state,
                    settings: sweep.get_trial_settings(trial, &self.points),
                    budget: sweep.get_budget(rung),
                    score: score.get_value(),
                    scores: seed_scores.into_iter().filter_map(TrialScore::get_value).collect(),
                    stages: self.list_stage_names(sweep, trial, rung),
                    lower_rungs: (0..rung)
                        .filter_map(|rung| self.get_rung_result(sweep, trial, rung, lookup))
                        .collect(),
                });
            }
        }
        leaderboard
    }

    /// Adds the first rung, and each further rung whose trials have been selected.
    pub(super) fn expand_rungs(&mut self, job: &Job, sweep: &Sweep, device_class: &DeviceClass, lookup: StageLookup) {
        match &sweep.search {
            Some(search) => self.add_search_batches(job, sweep, search, device_class, lookup),
            None => self.add_rung(job, 0, &Vec::from_iter(0..sweep.count_trials()), device_class, lookup),
        }
        self.rename_common_stages();
        for rung in 1..sweep.count_rungs() {
            let scores = self.list_trial_scores(sweep, rung - 1, lookup);
            let Some(promoted) = select_promoted_trials(scores, sweep.count_trials_at_rung(rung)) else { break };
            self.add_rung(job, rung, &promoted, device_class, lookup);
        }
    }

    /// Adds each batch of `search` to the first rung, up to the first one that has a pending trial.
    fn add_search_batches(
        &mut self,
        job: &Job,
        sweep: &Sweep,
        search: &Search,
        device_class: &DeviceClass,
        lookup: StageLookup,
    ) {
        let mut scores = Vec::new();
        while let Some(batch) = suggest_next_batch(search, &self.points, &scores) {
            let trials = Vec::from_iter(self.points.len()..self.points.len() + batch.len());
            self.points.extend(batch);
            self.add_rung(job, 0, &trials, device_class, lookup);
            let list_seed_scores = |&trial: &usize| self.list_seed_scores(sweep, trial, 0, lookup);
            scores.extend(trials.iter().map(|trial| TrialScore::from_seed_scores(&list_seed_scores(trial))));
        }
    }

    /// Adds the pipelines of `trials` in `rung`.
    pub(super) fn add_rung(
        &mut self,
        job: &Job,
        rung: usize,
        trials: &[usize],
        device_class: &DeviceClass,
        lookup: StageLookup,
    ) {
        for (index, name_prefix) in trials.iter().flat_map(|&trial| list_trial_pipelines(job, trial, rung)) {
            let pipeline = job.resolve_pipeline(index, &self.points);
            self.pipeline_nodes[index] =
                self.add_nodes(&expand_pipeline(job, &pipeline, &name_prefix, device_class, lookup));
        }
    }

    /// Removes the trial prefix from the name of each stage that all pipelines so far need. Any other shared stage is
    /// named after the first trial that needs it.
    pub(super) fn rename_common_stages(&mut self) {
        let mut reference_counts = vec![0; self.nodes.len()];
        for &index in self.pipeline_nodes.iter().flatten() {
            reference_counts[index] += 1;
        }
        let pipeline_count = self.pipeline_nodes.iter().filter(|indices| !indices.is_empty()).count();
        for (node, reference_count) in self.nodes.iter_mut().zip(reference_counts) {
            if reference_count == pipeline_count && node.name != node.local_name {
                Arc::make_mut(node).name = node.local_name.clone();
            }
        }
    }

    /// Returns the index of a pipeline of the best trial, once the last rung is complete.
    pub(super) fn select_best_pipeline(&self, sweep: &Sweep, lookup: StageLookup) -> Option<usize> {
        let last_rung = sweep.count_rungs() - 1;
        let best_trial = *select_promoted_trials(self.list_trial_scores(sweep, last_rung, lookup), 1)?.first()?;
        // Use the first seed, because the score of the best seed would be biased upward.
        Some(sweep.get_pipeline_index(best_trial, last_rung, 0))
    }

    /// Returns the index and the score of each trial that has reached `rung`.
    fn list_trial_scores(&self, sweep: &Sweep, rung: usize, lookup: StageLookup) -> Vec<(usize, TrialScore)> {
        (0..sweep.count_trials())
            .filter(|&trial| !self.pipeline_nodes[sweep.get_pipeline_index(trial, rung, 0)].is_empty())
            .map(|trial| (trial, TrialScore::from_seed_scores(&self.list_seed_scores(sweep, trial, rung, lookup))))
            .collect()
    }

    /// Returns `None` unless `trial` has a score in `rung`.
    fn get_rung_result(&self, sweep: &Sweep, trial: usize, rung: usize, lookup: StageLookup) -> Option<RungResult> {
        let score = TrialScore::from_seed_scores(&self.list_seed_scores(sweep, trial, rung, lookup)).get_value()?;
        Some(RungResult { budget: sweep.get_budget(rung)?, score, stages: self.list_stage_names(sweep, trial, rung) })
    }

    /// Lists the names of the stages of the first seed.
    fn list_stage_names(&self, sweep: &Sweep, trial: usize, rung: usize) -> Vec<String> {
        self.iter_pipeline_nodes(sweep.get_pipeline_index(trial, rung, 0)).map(|node| node.name.clone()).collect()
    }

    fn list_seed_scores(&self, sweep: &Sweep, trial: usize, rung: usize, lookup: StageLookup) -> Vec<TrialScore> {
        (0..sweep.count_repeats())
            .map(|repeat| self.iter_pipeline_nodes(sweep.get_pipeline_index(trial, rung, repeat)))
            .map(|nodes| compute_pipeline_score(nodes, sweep.metric, lookup))
            .collect()
    }
}

/// The cost of a sweep from an empty store, in the unit of the cost function.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SweepCost {
    /// With shared stages and shared prefixes computed once, and with successive halving.
    pub as_sweep: f64,
    /// With every trial and seed as an independent run at the full budget.
    pub as_separate_runs: f64,
}

/// Sums `get_stage_cost` over the stages of `sweep`. Its second argument is the number of steps that the stage
/// reuses. It assumes that halving promotes the trials of the lowest indices, and that a search samples at random.
pub fn estimate_sweep_cost(
    job: &Job,
    sweep: &Sweep,
    device_class: &DeviceClass,
    get_stage_cost: impl Fn(&StageSpec, u64) -> f64,
) -> SweepCost {
    let lookup: StageLookup = &|_| StageOutcome::Pending;
    let trials: Vec<usize> = (0..sweep.count_trials()).collect();
    let sample_points = |search: &Search| trials.iter().map(|&trial| search.sample_point(trial)).collect();
    let points: Vec<Point> = sweep.search.as_ref().map(sample_points).unwrap_or_default();
    let mut all_rungs = Graph { points: points.clone(), ..Graph::new(job) };
    for rung in 0..sweep.count_rungs() {
        all_rungs.add_rung(job, rung, &trials[..sweep.count_trials_at_rung(rung)], device_class, lookup);
    }
    let mut last_rung = Graph { points, ..Graph::new(job) };
    last_rung.add_rung(job, sweep.count_rungs() - 1, &trials, device_class, lookup);
    let mut shared_steps = SharedStepCounter::default();
    let separate_nodes = (0..last_rung.pipeline_nodes.len()).flat_map(|index| last_rung.iter_pipeline_nodes(index));
    SweepCost {
        as_sweep: all_rungs.iter_nodes().map(|node| get_stage_cost(&node.spec, shared_steps.add_node(node))).sum(),
        as_separate_runs: separate_nodes.map(|node| get_stage_cost(&node.spec, 0)).sum(),
    }
}
