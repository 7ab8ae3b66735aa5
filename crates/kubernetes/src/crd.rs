//! The CustomResourceDefinition of `Experiment`.

use kube::api::{ApiResource, GroupVersionKind};
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use crate::spec::{SCHEDULE_KEY, TIME_ZONE_KEY};
use crate::status::ExperimentStatus;
use crate::structural_schema::convert_schema;

pub(crate) const GROUP: &str = "stemloop.dev";
const VERSION: &str = "v1alpha1";
const KIND: &str = "Experiment";

pub(crate) fn get_api_resource() -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, VERSION, KIND))
}

/// Returns the CustomResourceDefinition. The chart has a copy, which a test compares with it.
pub fn generate_crd() -> Value {
    let file_schema = serde_json::from_str(&stemloop_config::generate_schema()).expect("the schema is valid JSON");
    let mut spec = convert_schema(&file_schema);
    spec["description"] = "An experiment file, with an optional schedule.".into();
    let properties = spec["properties"].as_object_mut().expect("the experiment file is a section");
    // A resource has no directory with base files.
    properties.remove("extends");
    for (key, description) in [
        (SCHEDULE_KEY, "Also submits the experiment at the times of this cron expression, as in `0 2 * * *`."),
        (TIME_ZONE_KEY, "The IANA time zone of `schedule`. Default: UTC."),
    ] {
        properties.insert(key.into(), json!({"type": "string", "description": description}));
    }
    properties["name"]["description"] = "The name of the run and its model set. Default: the resource's name.".into();
    let mut settings = SchemaSettings::draft2020_12();
    settings.inline_subschemas = true;
    let status = convert_schema(settings.into_generator().into_root_schema_for::<ExperimentStatus>().as_value());

    let columns = [
        ("State", "string", ".status.state"),
        ("Progress", "string", ".status.progress"),
        ("F1", "number", ".status.validF1"),
        ("Version", "string", ".status.version"),
        ("Age", "date", ".metadata.creationTimestamp"),
    ];
    let plural = get_api_resource().plural;
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{GROUP}")},
        "spec": {
            "group": GROUP,
            "scope": "Namespaced",
            "names": {"kind": KIND, "plural": plural, "singular": KIND.to_lowercase()},
            "versions": [{
                "name": VERSION,
                "served": true,
                "storage": true,
                "subresources": {"status": {}},
                "additionalPrinterColumns":
                    columns.map(|(name, type_name, path)| json!({"name": name, "type": type_name, "jsonPath": path})),
                "schema": {"openAPIV3Schema": {
                    "type": "object",
                    "required": ["spec"],
                    "properties": {"spec": spec, "status": status},
                }},
            }],
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_chart_has_the_current_definition() {
        let chart_copy = include_str!("../../../charts/stemloop/files/experiment-crd.json");
        let is_current = serde_json::from_str::<Value>(chart_copy).unwrap() == generate_crd();
        assert!(is_current, "run `stemloop kubernetes crd > charts/stemloop/files/experiment-crd.json`");
    }
}
