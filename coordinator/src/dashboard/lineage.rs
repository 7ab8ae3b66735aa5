//! The fields of a lineage that `stemloop lineage` prints and the dashboard displays.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use stemloop_config::serialize_experiment;
use stemloop_core::Digest;
use stemloop_core::lineage::Lineage;

/// Lists the scalar fields of `lineage` under their JSON names, except the submission time.
pub fn list_scalar_fields(lineage: &Lineage) -> BTreeMap<String, Value> {
    let fields = [
        ("run", json!(lineage.run_id)),
        ("attempt", json!(lineage.provenance.attempt)),
        ("trial", json!(lineage.trial)),
        ("submitter", json!(lineage.provenance.submitter)),
        ("git_commit", json!(lineage.provenance.git_commit)),
        ("parent", json!(lineage.pipeline.experiment.pretrain.get_base_model())),
        ("code_version", json!(lineage.code_version)),
        ("numerics", json!(lineage.numerics)),
        ("class", json!(lineage.device_class)),
    ];
    fields.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
}

/// Returns the JSON object of the lineage of the model set with digest `set_digest`, except the submission time, which
/// each caller formats.
pub fn serialize_lineage(set_digest: Digest, lineage: &Lineage) -> Value {
    let mut object = json!(list_scalar_fields(lineage));
    object["set_sha256"] = json!(set_digest);
    object["sources"] = json!(lineage.provenance.sources);
    object["experiment"] = serialize_experiment(&lineage.pipeline.experiment);
    object["buckets"] = json!(lineage.pipeline.buckets);
    object["stages"] = json!(lineage.stages);
    object
}
