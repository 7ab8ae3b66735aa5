//! The path of each kind of object. Paths are part of the stored format.

use std::time::Duration;

use stemloop_core::Digest;
use stemloop_core::attempt::{AttemptId, RunId, split_digest_suffix};
use stemloop_core::calendar::{Date, format_month, get_date};
use stemloop_core::prefix::PrefixKey;
use stemloop_core::stage::StageKey;

/// The directory of the claims on attempt numbers.
pub const ATTEMPTS: &str = "attempts";
/// The directory of the audit log, by month.
pub const AUDIT: &str = "audit";
/// The directory of weights and datasets, by digest.
pub const BLOBS: &str = "blobs";
/// The directory of the checkpoints of unfinished stages.
pub const CHECKPOINTS: &str = "checkpoints";
/// The directory of the temporary objects of a health check.
pub const HEALTH_CHECKS: &str = "doctor";
/// The directory of each attempt's job.
pub const JOBS: &str = "jobs";
/// The directory of the coordinator's journal entries.
pub const JOURNAL: &str = "journal";
/// The path of the active coordinator's lease.
pub const LEASE_PATH: &str = "lease/coordinator.json";
/// The directory of lineages, by attempt and by model set.
pub const LINEAGE: &str = "lineage";
/// The directory of the locks of deletions in progress.
pub const LOCKS: &str = "locks";
/// The directory of each attempt's log.
pub const LOGS: &str = "logs";
/// The directory of model sets.
pub const MODELS: &str = "models";
/// The directory of each submitter's latest result under an experiment name.
pub const NAMES: &str = "names";
/// The directory of the pending webhook calls, by attempt.
pub const NOTIFICATIONS: &str = "notifications";
/// The directory of the owners of each dataset.
pub const OWNERS: &str = "owners";
/// The directory of the pins of promotions in progress.
pub const PINS: &str = "pins";
/// The directory of the inputs and outputs of distributed predictions, by submitter.
pub const PREDICTIONS: &str = "predictions";
/// The directory of the checkpoints that stages with the same first steps share.
pub const PREFIXES: &str = "prefixes";
/// The directory of the preparation cache.
pub const PREPARED: &str = "prepared";
/// The directory of the latest saved status of each active attempt.
pub const PROGRESS: &str = "progress";
/// The directory of registry entries, by model.
pub const REGISTRY: &str = "registry";
/// The directory of each attempt's HTML report.
pub const REPORTS: &str = "reports";
/// The directory of the attempts that idempotent submissions have created.
pub const REQUESTS: &str = "requests";
/// The directory of the model names whose first registration is in progress.
pub const RESERVATIONS: &str = "reservations";
/// The directory of each attempt's final status.
pub const RUNS: &str = "runs";
/// The directory of each stage's sample predictions.
pub const SAMPLE_PREDICTIONS: &str = "examples";
/// The directory of the shards of large datasets, by dataset.
pub const SHARDS: &str = "shards";
/// The directory of the results of finished stages.
pub const STAGES: &str = "stages";
/// The directory of the markers of S3 multipart uploads in progress.
pub const UPLOADS: &str = "uploads";
/// The directory of the metered device time, by month.
pub const USAGE: &str = "usage";

/// Returns the path of the blob with `digest`.
pub fn get_blob_path(digest: Digest) -> String {
    format!("{BLOBS}/{digest}")
}

/// Returns the path of the part of `dataset` whose content has the digest `shard`.
pub fn get_shard_path(dataset: Digest, shard: Digest) -> String {
    format!("{SHARDS}/{dataset}/{shard}")
}

/// Returns the directory of the checkpoints of `stage`.
pub fn get_checkpoint_directory(stage: StageKey) -> String {
    format!("{CHECKPOINTS}/{stage}")
}

/// Returns the directory of the checkpoints of `prefix`.
pub fn get_prefix_directory(prefix: PrefixKey) -> String {
    format!("{PREFIXES}/{prefix}")
}

/// Returns the path of the result of `stage`.
pub fn get_stage_path(stage: StageKey) -> String {
    format!("{STAGES}/{stage}.json")
}

/// Returns the path of the sample predictions of `stage`.
pub fn get_sample_predictions_path(stage: StageKey) -> String {
    format!("{SAMPLE_PREDICTIONS}/{stage}.json")
}

/// Returns the path of the job of `attempt`.
pub fn get_job_path(attempt: &AttemptId) -> String {
    format!("{JOBS}/{}.json", attempt.to_key())
}

/// Returns the path of the final status of `attempt`.
pub fn get_status_path(attempt: &AttemptId) -> String {
    format!("{RUNS}/{}.json", attempt.to_key())
}

/// Returns the path of the saved status of `attempt` while it is active.
pub fn get_progress_path(attempt: &AttemptId) -> String {
    format!("{PROGRESS}/{}.json", attempt.to_key())
}

/// Returns the path of the log of `attempt`.
pub fn get_log_path(attempt: &AttemptId) -> String {
    format!("{LOGS}/{}.json", attempt.to_key())
}

/// Returns the path of the HTML report of `attempt`.
pub fn get_report_path(attempt: &AttemptId) -> String {
    format!("{REPORTS}/{}.html", attempt.to_key())
}

/// Returns the path of the model set called `name`.
pub fn get_model_set_path(name: &str) -> String {
    format!("{MODELS}/{name}.json")
}

/// Returns the path of the first lineage of the model set with digest `set`.
pub fn get_lineage_path(set: Digest) -> String {
    format!("{LINEAGE}/{set}.json")
}

/// Returns the path of the lineage that `attempt` recorded for its model set.
pub fn get_attempt_lineage_path(attempt: &AttemptId) -> String {
    format!("{LINEAGE}/{attempt}.json")
}

/// Returns the path of the cached preparation of `inputs`. Each principal has its own entries, since a client could
/// upload any content.
pub fn get_prepared_path(inputs: Digest, principal: Option<&str>) -> String {
    format!("{}{inputs}.json", get_prepared_prefix(principal))
}

/// Returns the prefix of every path that [`get_prepared_path`] gives for `principal`.
pub fn get_prepared_prefix(principal: Option<&str>) -> String {
    // A path segment has at most 100 characters, which leaves 28 for the principal.
    let owner = principal.map(|name| format!("{:.28}-", Digest::from_content(name.as_bytes()).to_string()));
    format!("{PREPARED}/{}", owner.unwrap_or_default())
}

/// Returns the directory of the prediction objects of `submitter`. Other clients have no access to it.
pub fn get_prediction_directory(submitter: &str) -> String {
    format!("{PREDICTIONS}/{}", Digest::from_content(submitter.as_bytes()))
}

/// Returns the path of the model set, options or shard with `digest` that `submitter` has stored for a prediction.
pub fn get_prediction_input_path(submitter: &str, digest: Digest) -> String {
    format!("{}/{digest}.input", get_prediction_directory(submitter))
}

/// Returns the path of the output of the shard `input` under `key`.
pub fn get_prediction_output_path(submitter: &str, input: Digest, key: StageKey) -> String {
    // A path segment has at most 100 characters, which leaves 32 for the key.
    format!("{}/{input}.{:.32}", get_prediction_directory(submitter), key.to_string())
}

/// Returns the digest of the input that the prediction object at `path` holds, or whose output it holds.
pub(crate) fn parse_prediction_path(path: &str) -> Option<Digest> {
    get_file_stem(path).parse().ok()
}

/// Returns the path of entry `number` of the journal or of a registered model. Paths sort by number.
pub(crate) fn get_sequence_path(directory: &str, number: u64) -> String {
    format!("{directory}/{number:020}.json")
}

/// Returns `DIRECTORY/MONTH/DATE.NAME.json`. Paths sort by date.
pub(crate) fn get_dated_path(directory: &str, date: Date, name: &str) -> String {
    format!("{directory}/{}/{date}.{name}.json", format_month(date))
}

/// Returns the date in a path from [`get_dated_path`].
pub(crate) fn parse_dated_path(path: &str) -> Option<Date> {
    path.strip_suffix(".json")?.rsplit('/').next()?.split('.').next()?.parse().ok()
}

/// Returns the path of the audit batch whose first record has `timestamp_micros`. Paths sort by that timestamp.
pub(crate) fn get_audit_path(timestamp_micros: u64, batch_id: &str) -> String {
    let date = get_date(Duration::from_micros(timestamp_micros));
    get_dated_path(AUDIT, date, &format!("{timestamp_micros:020}-{batch_id}"))
}

pub(crate) fn get_request_path(submitter: &str, submission_id: &str) -> String {
    format!("{REQUESTS}/{}.json", Digest::from_json(&(submitter, submission_id)))
}

pub(crate) fn get_registry_directory(model: &str) -> String {
    format!("{REGISTRY}/{model}")
}

/// All spellings of `model` that differ only in case share this path.
pub(crate) fn get_reservation_path(model: &str) -> String {
    format!("{RESERVATIONS}/{}", model.to_ascii_lowercase())
}

/// Returns the directory of the objects that reserve the attempt numbers of `run_id`.
pub(crate) fn get_claim_directory(run_id: &RunId) -> String {
    format!("{ATTEMPTS}/{run_id}")
}

pub(crate) fn get_name_directory(experiment: &str) -> String {
    format!("{NAMES}/{experiment}")
}

pub(crate) fn get_name_entry_path(experiment: &str, submitter: &str) -> String {
    format!("{}/{}.json", get_name_directory(experiment), Digest::from_content(submitter.as_bytes()))
}

/// Returns the first segment of `path`.
pub(crate) fn get_directory(path: &str) -> &str {
    path.split('/').next().unwrap_or_default()
}

/// Returns the last segment of `path`, without its extension.
pub(crate) fn get_file_stem(path: &str) -> &str {
    let file_name = path.rsplit('/').next().unwrap_or_default();
    file_name.rsplit_once('.').map_or(file_name, |(stem, _)| stem)
}

/// Parses the path of a job, status, log or report.
pub(crate) fn parse_attempt_path(path: &str) -> AttemptId {
    AttemptId::from_key(&RunId(get_file_stem(path).to_owned()))
}

/// Parses `attempts/RUN/NUMBER-ID`.
pub(crate) fn parse_claim_path(path: &str) -> Option<AttemptId> {
    let mut segments = path.split('/').skip(1);
    let run_id = RunId(segments.next()?.to_owned());
    Some(AttemptId { run_id, number: segments.next()?.split_once('-')?.0.parse().ok()? })
}

/// Whether `path`, of a model set or a stage, always names the same content.
pub(crate) fn is_content_addressed(path: &str) -> bool {
    get_directory(path) == STAGES || split_digest_suffix(get_file_stem(path)).is_some()
}

/// Whether `path` is a content-addressed name of the model set with digest `set`.
pub(crate) fn is_path_of_set(path: &str, set: Digest) -> bool {
    split_digest_suffix(get_file_stem(path)).is_some_and(|(_, suffix)| suffix == set.to_short_hex())
}
