//! Encodes inference responses.

use axum::Json;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::json;
use stemloop_inference::Prediction;
use stemloop_rna::dot_bracket;

use super::tensor::encode_binary_element;
use super::{DATATYPE, JSON_LENGTH_HEADER, MODEL_NAME};
use crate::model::ModelId;

#[derive(Clone, Copy, PartialEq, Deserialize, strum::IntoStaticStr, strum::VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub(super) enum Output {
    /// Dot-bracket notation.
    Structure,
    /// The family of the fine-tuned model that predicted the structure. It is empty for a pre-trained model.
    Family,
    /// A JSON list of `[i, j, score]`, with 1-based indices.
    Probabilities,
}

pub(super) struct RequestedOutput {
    pub output: Output,
    pub is_binary: bool,
}

/// The parts of a request that determine its response.
pub(crate) struct ResponseFormat {
    pub(super) id: Option<String>,
    /// The shape of the input `sequence`, which every output has too.
    pub(super) shape: Vec<usize>,
    pub(super) outputs: Vec<RequestedOutput>,
    pub(super) unused_inputs: Vec<String>,
}

impl Output {
    /// The outputs of a request that names none.
    pub const DEFAULTS: [Self; 2] = [Self::Structure, Self::Family];

    fn format_element(self, length: usize, prediction: &Prediction) -> String {
        match self {
            Self::Structure => {
                dot_bracket::format(length, &prediction.pairs).expect("dot-bracket notation can express any prediction")
            }
            Self::Family => prediction.model.family.clone().unwrap_or_default(),
            Self::Probabilities => {
                let entries: Vec<_> = prediction.scores.iter().map(|&(i, j, score)| (i + 1, j + 1, score)).collect();
                serde_json::to_string(&entries).expect("numbers can be serialized")
            }
        }
    }
}

impl ResponseFormat {
    pub fn needs_scores(&self) -> bool {
        self.outputs.iter().any(|requested| requested.output == Output::Probabilities)
    }

    /// `lengths` has the length of each prediction's sequence.
    pub fn encode_response(self, model: &ModelId, lengths: &[usize], predictions: &[Prediction]) -> Response {
        let mut binary_data = Vec::new();
        let mut tensors = Vec::new();
        for &RequestedOutput { output, is_binary } in &self.outputs {
            let elements =
                lengths.iter().zip(predictions).map(|(&length, prediction)| output.format_element(length, prediction));
            let mut tensor = json!({"name": <&str>::from(output), "datatype": DATATYPE, "shape": self.shape});
            if is_binary {
                let start_index = binary_data.len();
                elements.for_each(|element| encode_binary_element(&element, &mut binary_data));
                tensor["parameters"] = json!({"binary_data_size": binary_data.len() - start_index});
            } else {
                tensor["data"] = elements.collect();
            }
            tensors.push(tensor);
        }
        // KServe's client discards `model_version`, and keeps `parameters`.
        let mut parameters = json!({"model_version": model.version, "model_set_sha256": model.digest});
        if !self.unused_inputs.is_empty() {
            parameters["unused_inputs"] = self.unused_inputs.join(",").into();
        }
        let mut message = json!({"model_name": MODEL_NAME, "model_version": model.version, "parameters": parameters});
        message["outputs"] = tensors.into();
        if let Some(id) = self.id {
            message["id"] = id.into();
        }
        if !self.outputs.iter().any(|requested| requested.is_binary) {
            return Json(message).into_response();
        }
        let mut body = message.to_string().into_bytes();
        let json_length = body.len().to_string();
        body.append(&mut binary_data);
        ([(CONTENT_TYPE, "application/octet-stream")], [(JSON_LENGTH_HEADER, json_length)], body).into_response()
    }
}
