//! The descriptions of the server and of its model.

use serde_json::{Value, json};
use stemloop_core::protocol::get_version;
use strum::VariantArray;

use super::inputs::{CONSTRAINT, FAMILY, FEATURE_PREFIX, SEQUENCE};
use super::response::Output;
use super::{DATATYPE, MODEL_NAME};
use crate::model::ServedModel;

const PLATFORM: &str = "stemloop";

pub(crate) fn describe_server() -> Value {
    json!({"name": PLATFORM, "version": get_version(), "extensions": ["binary_tensor_data", "model_configuration"]})
}

pub(crate) fn describe_model(model: &ServedModel) -> Value {
    let describe_tensor = |name: String| json!({"name": name, "datatype": DATATYPE, "shape": [-1]});
    json!({
        "name": MODEL_NAME,
        "versions": [model.id.version],
        "platform": PLATFORM,
        "inputs": iter_input_names(model).map(describe_tensor).collect::<Value>(),
        "outputs": iter_output_names().map(describe_tensor).collect::<Value>(),
    })
}

/// Returns Triton's model configuration, which also tells which inputs are optional.
pub(crate) fn describe_triton_config(model: &ServedModel) -> Value {
    let describe_tensor = |name: String| json!({"name": name, "data_type": "TYPE_STRING", "dims": [-1]});
    let describe_input = |name: String| {
        let is_optional = name != SEQUENCE;
        let mut tensor = describe_tensor(name);
        tensor["optional"] = is_optional.into();
        tensor
    };
    json!({
        "name": MODEL_NAME,
        "platform": PLATFORM,
        "max_batch_size": 0,
        "input": iter_input_names(model).map(describe_input).collect::<Value>(),
        "output": iter_output_names().map(describe_tensor).collect::<Value>(),
    })
}

fn iter_input_names(model: &ServedModel) -> impl Iterator<Item = String> {
    let feature_inputs = model.feature_names.iter().map(|name| format!("{FEATURE_PREFIX}{name}"));
    [SEQUENCE, FAMILY, CONSTRAINT].into_iter().map(String::from).chain(feature_inputs)
}

fn iter_output_names() -> impl Iterator<Item = String> {
    Output::VARIANTS.iter().map(|&output| <&str>::from(output).into())
}
