//! Edits the tree of values for a `--set key=value` argument or for a trial of a sweep.

use std::path::PathBuf;

use crate::error::ConfigError;
use crate::value::{MAX_DEPTH, Section, Value, is_within, join_key};
use crate::yaml::{check_characters, parse_document};

/// The sections that are in effect even if the file omits them.
const IMPLICIT_SECTIONS: [&str; 3] = ["model", "pretrain", "resources"];

/// A key that a `--set` or a sweep has set.
#[derive(Clone, Debug)]
pub struct Override {
    pub key: String,
    /// The [`ConfigError::location`] of errors in its value.
    pub location: String,
    /// The directory to which a path in its value is relative; empty for the working directory.
    pub base_directory: PathBuf,
}

/// A key that cannot be set.
#[derive(Debug, thiserror::Error)]
pub enum SetError {
    #[error("nested more than {MAX_DEPTH} deep")]
    TooDeep,
    #[error("matches nothing: `{list_name}` is a list of {item_count}, numbered from 0")]
    NoSuchItem { list_name: String, item_count: usize },
}

/// Applies the `key=value` argument of one `--set`, after `earlier_overrides`.
pub fn apply_argument(
    root: &mut Value,
    argument: &str,
    earlier_overrides: &[Override],
) -> Result<Override, ConfigError> {
    let (key, text) = argument.split_once('=').unwrap_or(("", ""));
    let location = format_location(argument);
    let create_error = |message: String| ConfigError { location: location.clone(), key: key.to_owned(), message };

    let document = parse_document(text).map_err(|error| create_error(error.message))?;
    if key.split('.').any(str::is_empty) || document.has_blank_value {
        let message = "write it as key=value, such as pretrain.lr=4e-3; the value `null` removes a key";
        return Err(create_error(message.to_owned()));
    }
    check_characters(key).map_err(|error| create_error(error.message))?;
    // Storing a `null` inside a disabled section, such as an absent `finetune`, would enable the section.
    if let Some((section_key, _)) = key.rsplit_once('.')
        && document.root == Value::Null
        && root.find_value(key).is_none()
        && !is_section_enabled(root, section_key)
    {
        let message = format!("matches nothing: the file has no section `{section_key}` to remove it from");
        return Err(create_error(message));
    }
    set_value(root, key, document.root, earlier_overrides).map_err(|error| create_error(error.to_string()))?;
    Ok(Override { key: key.to_owned(), location, base_directory: PathBuf::new() })
}

/// Sets the value at a dotted key. A `null` is stored too, so that its key is validated like those of the file.
pub fn set_value(root: &mut Value, key: &str, value: Value, earlier_overrides: &[Override]) -> Result<(), SetError> {
    if key.split('.').count() > MAX_DEPTH {
        return Err(SetError::TooDeep);
    }
    if key == "pretrain.from" {
        discard_pretrain_settings(root, &value, earlier_overrides);
    }
    let mut current = root;
    let mut current_name = "";
    let mut remaining_key = Some(key);
    while let Some(relative_key) = remaining_key {
        let (name, child_key) = current.split_key(relative_key);
        current = match current {
            Value::List(items) => {
                let item_count = items.len();
                let item = name.parse().ok().and_then(|index: usize| items.get_mut(index));
                item.ok_or_else(|| SetError::NoSuchItem { list_name: current_name.to_owned(), item_count })?
            }
            other => convert_to_section(other, current_name).entry(name.to_owned()).or_default(),
        };
        current_name = name;
        remaining_key = child_key;
    }
    *current = value;
    Ok(())
}

/// Formats `argument` for error messages. It is truncated at a URL, which may contain a secret.
fn format_location(argument: &str) -> String {
    match argument.split_once("://") {
        Some((prefix, _)) => format!("--set {prefix}://..."),
        None => format!("--set {argument}"),
    }
}

/// Prepares for setting `pretrain.from` to `base_model`. If the file has no base model, the new one replaces its
/// pre-training settings, but not those of `overrides`.
pub fn discard_pretrain_settings(root: &mut Value, base_model: &Value, overrides: &[Override]) {
    if *base_model != Value::Null
        && root.find_value("pretrain.from").is_none_or(Value::is_null_or_blank)
        && let Value::Section(root) = root
        && let Some(Value::Section(pretrain)) = root.get_mut("pretrain")
    {
        pretrain.retain(|name, _| {
            let key = join_key("pretrain", name);
            overrides.iter().any(|other| is_within(&other.key, &key) || is_within(&key, &other.key))
        });
    }
}

fn is_section_enabled(root: &Value, section_key: &str) -> bool {
    match root.find_value(section_key) {
        None | Some(Value::Null | Value::Blank) => IMPLICIT_SECTIONS.contains(&section_key),
        Some(Value::Section(_) | Value::Bool(true)) => true,
        Some(value) => is_preset_shorthand(section_key, value),
    }
}

/// Whether `value` is the short form `model: PRESET`.
pub fn is_preset_shorthand(key: &str, value: &Value) -> bool {
    key == "model" && matches!(value, Value::Text(_))
}

/// Returns `value` as a section. A short form, such as `model: paper`, is replaced by the equivalent section, and any
/// other scalar by an empty one.
pub fn convert_to_section<'a>(value: &'a mut Value, name: &str) -> &'a mut Section {
    if value.as_section().is_none() {
        let mut section = Section::new();
        if is_preset_shorthand(name, value) {
            section.insert("preset".to_owned(), std::mem::take(value));
        }
        *value = Value::Section(section);
    }
    let Value::Section(section) = value else { unreachable!("`value` was converted to a section") };
    section
}
