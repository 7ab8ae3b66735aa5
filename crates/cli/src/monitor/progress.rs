//! Progress on standard error: bars on a terminal, and log lines elsewhere.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use indicatif::{HumanDuration, ProgressBar, ProgressFinish, ProgressStyle};
use stemloop_core::stage::StageKind;
use stemloop_core::status::{RunStatus, StageState, StageStatus};
use tracing::info;

use crate::logging::PROGRESS_BARS;
use crate::output::sanitize_line;

/// Without a terminal, a running stage logs its progress at least at this interval.
const LOG_INTERVAL: Duration = Duration::from_secs(30);
/// Shorter waits, such as for a worker that is starting, are not logged.
const MIN_LOGGED_WAIT: Duration = Duration::from_secs(2);

/// Shows what has changed between successive statuses of a run.
#[derive(Default)]
pub struct ProgressDisplay {
    stages_by_name: HashMap<String, StageProgress>,
    wait: Option<Wait>,
}

struct Wait {
    reason: String,
    start_time: Instant,
    is_logged: bool,
}

impl ProgressDisplay {
    pub fn show_status(&mut self, status: &RunStatus) {
        for stage in &status.stages {
            self.stages_by_name.entry(stage.name.clone()).or_default().show_stage(stage);
        }
        match (status.reason.as_ref().filter(|_| !status.state.is_terminal()), &mut self.wait) {
            (Some(reason), Some(wait)) if *reason == wait.reason => {
                if !wait.is_logged && wait.start_time.elapsed() > MIN_LOGGED_WAIT {
                    wait.is_logged = true;
                    info!("waiting: {reason}");
                }
            }
            (reason, wait) => {
                *wait =
                    reason.map(|reason| Wait { reason: reason.clone(), start_time: Instant::now(), is_logged: false })
            }
        }
    }
}

/// What has been shown of one stage.
#[derive(Default)]
struct StageProgress {
    note_count: usize,
    validation_count: usize,
    has_ended: bool,
    bar: Option<ProgressBar>,
    last_log_time: Option<Instant>,
    /// The time and the step count of the first status in which it was training.
    first_sample: Option<(Instant, u64)>,
}

impl StageProgress {
    fn show_stage(&mut self, stage: &StageStatus) {
        if self.has_ended {
            return;
        }
        let name = &stage.name;
        if !stage.cached || stage.kind == StageKind::Prepare {
            if PROGRESS_BARS.is_hidden() && !stage.kind.is_auxiliary() {
                self.log_new_validations(stage);
            }
            for note in stage.notes.iter().skip(self.note_count) {
                info!("{name}: {note}");
            }
        }
        self.validation_count = self.validation_count.max(stage.validations.len());
        self.note_count = self.note_count.max(stage.notes.len());
        match stage.state {
            StageState::Blocked | StageState::Queued | StageState::Cancelled => {}
            StageState::Running => self.show_training_progress(stage),
            StageState::Done | StageState::Failed => {
                self.has_ended = true;
                self.bar = None;
                if let Some(error) = &stage.error {
                    tracing::warn!("{name} failed: {error}");
                } else if stage.kind.runs_on_workers() {
                    info!("{name}: {}", format_outcome(stage));
                }
            }
        }
    }

    fn log_new_validations(&mut self, stage: &StageStatus) {
        for validation in stage.validations.iter().skip(self.validation_count) {
            info!(
                "{}: step {}/{}, validation loss {:.4}, F1 {:.3}",
                stage.name, validation.step, stage.planned_steps, validation.scores.loss, validation.scores.f1
            );
            self.last_log_time = Some(Instant::now());
        }
    }

    fn show_training_progress(&mut self, stage: &StageStatus) {
        let mut details: Vec<String> = stage.loss.iter().map(|loss| format!("loss {loss:.4}")).collect();
        details.extend(stage.validations.last().map(|validation| format!("F1 {:.3}", validation.scores.f1)));
        details.extend(self.estimate_remaining_time(stage).map(|time| format!("{} left", HumanDuration(time))));
        if !PROGRESS_BARS.is_hidden() {
            let bar = self.bar.get_or_insert_with(|| PROGRESS_BARS.add(create_progress_bar(stage)));
            bar.set_position(stage.steps);
            bar.set_message(details.join("  "));
        } else if self.last_log_time.get_or_insert_with(Instant::now).elapsed() >= LOG_INTERVAL {
            info!("{}: step {}/{}, {}", stage.name, stage.steps, stage.planned_steps, details.join(", "));
            self.last_log_time = Some(Instant::now());
        }
    }

    /// Extrapolates from wall-clock time, so that validation and waits count too.
    fn estimate_remaining_time(&mut self, stage: &StageStatus) -> Option<Duration> {
        if stage.steps == 0 {
            return None;
        }
        let (start_time, first_step) = *self.first_sample.get_or_insert((Instant::now(), stage.steps));
        let observed_steps = stage.steps.checked_sub(first_step).filter(|&count| count > 0)?;
        Some(start_time.elapsed().mul_f64((stage.planned_steps - stage.steps) as f64 / observed_steps as f64))
    }
}

fn create_progress_bar(stage: &StageStatus) -> ProgressBar {
    let style = ProgressStyle::with_template("{prefix:22!} {bar:16.cyan/blue} {pos}/{len}  {wide_msg}");
    ProgressBar::new(stage.planned_steps)
        .with_style(style.expect("the template is valid"))
        .with_prefix(sanitize_line(&stage.name))
        .with_finish(ProgressFinish::AndClear)
}

fn format_outcome(stage: &StageStatus) -> String {
    let mut text = if stage.cached {
        "cached".to_owned()
    } else if stage.steps == 0 {
        "scored".to_owned()
    } else if stage.steps == stage.reused_steps {
        "done".to_owned()
    } else {
        let throughput = stage.sequences as f64 / stage.train_seconds;
        let computed_steps = stage.steps.saturating_sub(stage.reused_steps);
        format!("done, {computed_steps} steps in {:.1} s ({throughput:.0} sequences/s)", stage.train_seconds)
    };
    if !stage.cached && stage.reused_steps > 0 {
        text.push_str(&format!(", {} steps reused", stage.reused_steps));
    }
    for (split, scores) in [("validation", stage.metrics.valid), ("test", stage.metrics.test)] {
        text.extend(scores.map(|scores| format!(", {split} F1 {:.3}", scores.f1)));
    }
    text
}
