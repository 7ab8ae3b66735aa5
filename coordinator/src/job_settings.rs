//! The settings that describe a job as a whole.

use stemloop_config::flatten_experiment;
use stemloop_core::job::Job;
use stemloop_core::sweep::TrialSettings;

/// Returns the settings that have the same value in every pipeline of `job`, by dotted key.
pub(crate) fn find_common_settings(job: &Job) -> TrialSettings {
    let mut pipelines = job.pipelines.iter().map(|pipeline| flatten_experiment(&pipeline.experiment));
    let mut common = pipelines.next().unwrap_or_default();
    for settings in pipelines {
        common.retain(|key, value| settings.get(key) == Some(value));
    }
    if let Some(search) = job.sweep.as_ref().and_then(|sweep| sweep.search.as_ref()) {
        // The templates have the lower bound of each range.
        let point = search.get_diagonal_point(1.0);
        let settings = search.substitute_point(&job.pipelines[0].experiment, &point).as_ref().map(flatten_experiment);
        common.retain(|key, value| settings.as_ref().and_then(|settings| settings.get(key)) == Some(value));
    }
    common
}
