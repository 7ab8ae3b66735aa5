//! The derived JSON Schema.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use stemloop_config::generate_schema;

use crate::parse_file;

/// Collects the schema of every section that has fixed keys, with its dotted key as a `--set` prefix.
fn collect_sections<'a>(schema: &'a Value, prefix: &str, sections: &mut Vec<(String, &'a Value)>) {
    for alternative in schema["anyOf"].as_array().into_iter().flatten() {
        collect_sections(alternative, prefix, sections);
    }
    if let Some(properties) = schema["properties"].as_object() {
        sections.push((prefix.to_owned(), schema));
        for (name, property) in properties {
            collect_sections(property, &format!("{prefix}{name}."), sections);
        }
    }
}

fn list_sections(schema: &Value) -> Vec<(String, &Value)> {
    let mut sections = Vec::new();
    collect_sections(schema, "", &mut sections);
    assert!(sections.len() >= 19, "{sections:?}");
    sections
}

fn parse_schema() -> Value {
    serde_json::from_str(&generate_schema()).unwrap()
}

#[test]
fn schema_and_parser_accept_the_same_keys() {
    for (prefix, section) in list_sections(&parse_schema()) {
        let overrides = ["data.sources={path: a.csv}", &format!("{prefix}qqq=1")];
        let message = parse_file("pretrain: {loss: weighted_logistic}", &overrides).unwrap_err().message;
        let (_, choices) = message.split_once("the choices are ").unwrap_or_else(|| panic!("{prefix}: {message}"));
        let schema_keys: BTreeSet<&str> =
            section["properties"].as_object().unwrap().keys().map(String::as_str).collect();
        assert_eq!(choices.split(", ").collect::<BTreeSet<_>>(), schema_keys, "{prefix}");
        assert_eq!(section["additionalProperties"], false, "{prefix}");
    }
}

#[test]
fn every_key_has_a_description() {
    for (prefix, section) in list_sections(&parse_schema()) {
        for (name, property) in section["properties"].as_object().unwrap() {
            assert!(property["description"].as_str().is_some_and(|text| !text.is_empty()), "{prefix}{name}");
        }
    }
}

#[test]
fn schema_has_ranges_and_required_keys() {
    let schema = parse_schema();
    let sections = list_sections(&schema);
    let (_, pretrain) = sections.iter().find(|(prefix, _)| prefix == "pretrain.").unwrap();
    assert_eq!(pretrain["properties"]["batch"]["maximum"], 2048);
    assert_eq!(pretrain["properties"]["lr"]["exclusiveMinimum"], 0.0);

    let required_keys: Vec<_> =
        sections.iter().filter_map(|(prefix, section)| Some(json!([prefix, section.get("required")?]))).collect();
    let expected = json!([
        ["", ["data"]],
        ["data.sources.", ["path"]],
        ["pretrain.pw.", ["search"]],
        ["sweep.halving.", ["key", "budgets"]],
        ["sweep.search.", ["method", "trials"]]
    ]);
    assert_eq!(json!(required_keys), expected);
}
