//! Converts a JSON Schema to the structural subset that a CustomResourceDefinition allows.
//!
//! A structural schema has one type per field. A field with several forms therefore gets no type, and keeps only the
//! constraints that cannot reject any of its forms. The admission webhook checks the rest.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

/// The keywords that constrain values of one type, and have the same form in both dialects.
const COPIED_KEYWORDS: [&str; 7] =
    ["minimum", "maximum", "pattern", "minItems", "maxItems", "maxProperties", "required"];

/// Returns a structural schema that accepts every value that `schema` accepts. `schema` must have no `$ref`.
pub(crate) fn convert_schema(schema: &Value) -> Value {
    let mut alternatives_by_type = BTreeMap::<&str, Vec<&Value>>::new();
    collect_alternatives(schema, &mut alternatives_by_type);
    let mut converted = Map::new();
    converted.extend(schema.get("description").map(|text| ("description".into(), text.clone())));
    // The API server would otherwise remove a null, which can differ from an absent key.
    converted.insert("nullable".into(), true.into());
    alternatives_by_type.remove("null");
    if let Some(integers) = alternatives_by_type.get("number").and(alternatives_by_type.get("integer")).cloned() {
        alternatives_by_type.remove("integer");
        alternatives_by_type.entry("number").or_default().extend(integers);
    }

    let has_one_type = alternatives_by_type.len() == 1;
    for (type_name, alternatives) in &alternatives_by_type {
        if let [alternative] = alternatives[..] {
            copy_constraints(type_name, alternative, &mut converted);
        }
        if has_one_type {
            converted.insert("type".into(), (*type_name).into());
            if let Some(values) = alternatives.iter().map(|schema| list_values(schema)).collect::<Option<Vec<_>>>() {
                converted.insert("enum".into(), values.concat().into());
            }
        }
    }
    if alternatives_by_type.contains_key("array") && has_one_type {
        converted.entry("items").or_insert_with(|| convert_schema(&Value::Null));
    }
    let has_declared_keys = converted.contains_key("properties") || converted.contains_key("additionalProperties");
    if !has_one_type || (alternatives_by_type.contains_key("object") && !has_declared_keys) {
        converted.insert("x-kubernetes-preserve-unknown-fields".into(), true.into());
    }
    converted.into()
}

fn collect_alternatives<'a>(schema: &'a Value, alternatives_by_type: &mut BTreeMap<&'a str, Vec<&'a Value>>) {
    if let Some(alternatives) = schema["anyOf"].as_array().or(schema["oneOf"].as_array()) {
        return alternatives.iter().for_each(|alternative| collect_alternatives(alternative, alternatives_by_type));
    }
    let type_names = match &schema["type"] {
        Value::String(name) => vec![name.as_str()],
        Value::Array(names) => names.iter().filter_map(Value::as_str).collect(),
        _ if schema["const"].is_string() => vec!["string"],
        _ => vec!["array", "boolean", "number", "object", "string"],
    };
    for name in type_names {
        alternatives_by_type.entry(name).or_default().push(schema);
    }
}

/// Returns the values of an `enum` or a `const`.
fn list_values(schema: &Value) -> Option<Vec<Value>> {
    let values = schema["enum"].as_array().cloned().or_else(|| Some(vec![schema.get("const")?.clone()]))?;
    Some(values.into_iter().filter(|value| !value.is_null()).collect())
}

fn copy_constraints(type_name: &str, schema: &Value, converted: &mut Map<String, Value>) {
    for keyword in COPIED_KEYWORDS {
        converted.extend(schema.get(keyword).map(|value| (keyword.into(), value.clone())));
    }
    for (exclusive_keyword, keyword) in [("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")] {
        if let Some(limit) = schema.get(exclusive_keyword) {
            converted.extend([(keyword.into(), limit.clone()), (exclusive_keyword.into(), json!(true))]);
        }
    }
    if type_name == "array" && schema["items"].is_object() {
        converted.insert("items".into(), convert_schema(&schema["items"]));
    }
    if let Some(properties) = schema["properties"].as_object() {
        let properties = properties.iter().map(|(name, property)| (name.clone(), convert_schema(property)));
        converted.insert("properties".into(), properties.collect::<Map<_, _>>().into());
    } else if schema["additionalProperties"].is_object() {
        converted.insert("additionalProperties".into(), convert_schema(&schema["additionalProperties"]));
    }
}
