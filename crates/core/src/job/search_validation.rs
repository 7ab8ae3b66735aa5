//! Validation of a job's search: every point that it can choose must give a valid pipeline.

use super::validation::{JobError, reject_value, validate_budgets, validate_pipeline};
use crate::pipeline::Pipeline;
use crate::search::{Axis, Domain, Range, Search};
use crate::sweep::{MAX_PIPELINES, Sweep};

/// `templates` must be the pipelines of `sweep`, whose search is `search`.
pub(super) fn validate_search(search: &Search, sweep: &Sweep, templates: &[Pipeline]) -> Result<(), JobError> {
    let max_trial_count = MAX_PIPELINES / sweep.count_trial_pipelines();
    if !(1..=max_trial_count).contains(&search.trial_count) {
        return reject_value("sweep.search.trials", format!("from 1 to {max_trial_count}"), search.trial_count);
    }
    if !(1..=MAX_PIPELINES).contains(&search.batch_size) {
        return reject_value("sweep.search.batch", format!("from 1 to {MAX_PIPELINES}"), search.batch_size);
    }
    search.axes.iter().try_for_each(validate_axis)?;
    if search.count_templates() != sweep.trials.len() {
        return reject_value("sweep.trials", format!("{} templates", search.count_templates()), sweep.trials.len());
    }
    // A field that accepts both bounds of a range accepts every value between them, since a bound is written as a
    // float unless the range has only integers.
    for point in [0.0, 1.0].map(|fraction| search.get_diagonal_point(fraction)) {
        let mut pipelines = Vec::new();
        for template in templates {
            let Some(experiment) = search.substitute_point(&template.experiment, &point) else {
                return reject_value(
                    "sweep.search.axes",
                    "numeric fields of every pipeline",
                    format!("{:?}", search.axes),
                );
            };
            validate_pipeline(pipelines.push_mut(Pipeline { experiment, ..template.clone() }))?;
        }
        validate_budgets(sweep, &pipelines)?;
    }
    Ok(())
}

fn validate_axis(Axis { key, domain }: &Axis) -> Result<(), JobError> {
    let Some(&range @ Range { low, high, is_logarithmic, is_integer }) = domain.get_range() else { return Ok(()) };
    let has_valid_bounds =
        low < high && (high - low).is_finite() && (!is_logarithmic || low > 0.0 && (high / low).is_finite());
    let needs_integers = is_integer || matches!(domain, Domain::Enumerated(_));
    let has_integer_bounds = is_integer && low.fract() == 0.0 && high.fract() == 0.0;
    if !has_valid_bounds || needs_integers && !has_integer_bounds {
        let expected = "a range with ascending bounds, which are integers with `whole`";
        return reject_value(format!("sweep.random.{key}"), expected, format!("{range:?}"));
    }
    Ok(())
}
