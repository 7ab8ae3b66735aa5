//! Decodes inference requests.

use std::collections::BTreeMap;

use axum::http::HeaderMap;
use serde::Deserialize;
use stemloop_inference::THRESHOLD_RANGE;

use super::error::{DecodeError, InputError};
use super::inputs::{Inputs, SEQUENCE};
use super::response::{Output, RequestedOutput, ResponseFormat};
use super::tensor::StringTensor;
use super::{DATATYPE, JSON_LENGTH_HEADER, MAX_INPUT_COUNT, MAX_NAME_BYTES};

pub(crate) struct InferenceRequest {
    pub inputs: Inputs,
    pub threshold: Option<f32>,
    pub response_format: ResponseFormat,
}

/// Clients and gateways add fields and parameters of their own, so unknown ones are allowed.
#[derive(Deserialize)]
struct RequestJson {
    id: Option<String>,
    parameters: Option<Parameters>,
    inputs: Vec<InputJson>,
    outputs: Option<Vec<OutputJson>>,
}

#[derive(Deserialize)]
struct InputJson {
    name: String,
    shape: Vec<usize>,
    datatype: String,
    parameters: Option<Parameters>,
    data: Option<StringTensor>,
}

#[derive(Deserialize)]
struct OutputJson {
    name: Output,
    parameters: Option<Parameters>,
}

#[derive(Clone, Copy, Default, Deserialize)]
struct Parameters {
    /// Of a request.
    threshold: Option<f32>,
    /// Of a request: the default of `binary_data`.
    binary_data_output: Option<bool>,
    /// Of an input.
    binary_data_size: Option<usize>,
    /// Of an output.
    binary_data: Option<bool>,
}

impl InferenceRequest {
    /// `feature_names` are the features that the model reads.
    pub fn decode(headers: &HeaderMap, body: &[u8], feature_names: &[String]) -> Result<Self, DecodeError> {
        let (json_bytes, mut binary_data) = split_body(headers, body)?;
        let request: RequestJson = serde_json::from_slice(json_bytes)?;
        if request.inputs.iter().map(|input| &input.name).chain(&request.id).any(|name| name.len() > MAX_NAME_BYTES) {
            return Err(DecodeError::NameTooLong);
        }
        if request.inputs.len() > MAX_INPUT_COUNT {
            return Err(DecodeError::TooManyInputs);
        }
        let Parameters { threshold, binary_data_output, .. } = request.parameters.unwrap_or_default();
        if let Some(threshold) = threshold.filter(|threshold| !THRESHOLD_RANGE.contains(threshold)) {
            return Err(DecodeError::Threshold(threshold));
        }

        let mut tensors = BTreeMap::new();
        let mut shape = Vec::new();
        for mut input in request.inputs {
            let tensor = if tensors.contains_key(&input.name) {
                Err(InputError::Duplicate)
            } else {
                input.take_tensor(&mut binary_data)
            };
            let tensor = tensor.map_err(|source| DecodeError::Input { name: input.name.clone(), source })?;
            if input.name == SEQUENCE {
                shape = input.shape;
            }
            tensors.insert(input.name, tensor);
        }
        if !binary_data.is_empty() {
            return Err(DecodeError::TrailingBytes(binary_data.len()));
        }
        let (inputs, unused_inputs) = Inputs::new(tensors, feature_names)?;
        let outputs = select_outputs(request.outputs.unwrap_or_default(), binary_data_output.unwrap_or(false))?;
        let response_format = ResponseFormat { id: request.id, shape, outputs, unused_inputs };
        Ok(Self { inputs, threshold, response_format })
    }
}

impl InputJson {
    /// Takes the elements from `data`, or from the start of `binary_data`.
    fn take_tensor(&mut self, binary_data: &mut &[u8]) -> Result<StringTensor, InputError> {
        if self.datatype != DATATYPE {
            return Err(InputError::Datatype);
        }
        let tensor = match (self.data.take(), self.parameters.unwrap_or_default().binary_data_size) {
            (Some(tensor), None) => tensor,
            (None, Some(size)) => {
                StringTensor::decode_binary(binary_data.split_off(..size).ok_or(InputError::Truncated)?)?
            }
            _ => return Err(InputError::AmbiguousData),
        };
        let element_count = tensor.count_elements();
        if ![&[element_count][..], &[element_count, 1], &[1, element_count]].contains(&self.shape.as_slice()) {
            return Err(InputError::Shape { element_count });
        }
        Ok(tensor)
    }
}

/// Returns the JSON, and the binary data that follows it.
fn split_body<'a>(headers: &HeaderMap, body: &'a [u8]) -> Result<(&'a [u8], &'a [u8]), DecodeError> {
    let Some(value) = headers.get(JSON_LENGTH_HEADER) else { return Ok((body, &[])) };
    let json_length = value.to_str().ok().and_then(|text| text.parse().ok());
    let parts = json_length.and_then(|length| body.split_at_checked(length));
    parts.ok_or(DecodeError::JsonLength { body_bytes: body.len() })
}

fn select_outputs(requested: Vec<OutputJson>, is_binary_default: bool) -> Result<Vec<RequestedOutput>, DecodeError> {
    if requested.is_empty() {
        return Ok(Output::DEFAULTS.map(|output| RequestedOutput { output, is_binary: is_binary_default }).into());
    }
    let mut outputs: Vec<RequestedOutput> = Vec::new();
    for OutputJson { name, parameters } in requested {
        if outputs.iter().any(|earlier| earlier.output == name) {
            return Err(DecodeError::DuplicateOutput(name.into()));
        }
        let is_binary = parameters.unwrap_or_default().binary_data.unwrap_or(is_binary_default);
        outputs.push(RequestedOutput { output: name, is_binary });
    }
    Ok(outputs)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use stemloop_core::error::format_error_chain;
    use stemloop_rna::Record;

    use super::*;

    fn create_input(name: &str, elements: &[&str]) -> Value {
        json!({"name": name, "shape": [elements.len()], "datatype": "BYTES", "data": elements})
    }

    fn create_binary_input(name: &str, size: usize) -> Value {
        json!({"name": name, "shape": [1], "datatype": "BYTES", "parameters": {"binary_data_size": size}})
    }

    /// Decodes for a model that reads the feature `shape`, and sequences of up to 12 bases.
    fn decode_records(request: &Value, binary_data: &[u8]) -> Result<(Vec<Record>, ResponseFormat), String> {
        let json_text = request.to_string();
        let mut headers = HeaderMap::new();
        headers.insert(JSON_LENGTH_HEADER, json_text.len().into());
        InferenceRequest::decode(&headers, &[json_text.as_bytes(), binary_data].concat(), &["shape".into()])
            .and_then(|request| Ok((request.inputs.into_records(12)?, request.response_format)))
            .map_err(|error| format_error_chain(&error))
    }

    #[test]
    fn binary_and_nested_tensors_become_records() {
        let inputs = [
            create_binary_input("sequence", 9),
            json!({"name": "constraint", "shape": [1, 1], "datatype": "BYTES", "data": [["x...x"]]}),
            create_binary_input("family", 8),
            create_input("features.shape", &["[0.5, null, 1, 2, 3]"]),
            create_input("features.dms", &["1"]),
        ];
        let (records, format) = decode_records(&json!({"inputs": inputs}), b"\x05\0\0\0gatNc\x04\0\0\0tRNA").unwrap();
        let [record] = &records[..] else { panic!("{records:?}") };
        assert_eq!((record.sequence.as_str(), record.family.as_deref()), ("GAUNC", Some("tRNA")));
        assert_eq!(record.constraint.as_ref().unwrap().as_str(), "x...x");
        assert_eq!(record.features.get("shape").unwrap()[2..], [1.0, 2.0, 3.0]);
        assert_eq!(format.unused_inputs, ["features.dms"]);
    }

    #[test]
    fn invalid_requests_name_their_defect() {
        let sequence = create_input("sequence", &["GGGAAACCC"]);
        let with_input = |name, elements: &[&str]| json!({"inputs": [sequence, create_input(name, elements)]});
        let with_sequences = |elements: &[&str]| json!({"inputs": [create_input("sequence", elements)]});
        let with_binary_size = |size| json!({"inputs": [create_binary_input("sequence", size)]});
        let cases: [(Value, &[u8], &str); _] = [
            (json!({"inputs": []}), b"", "`sequence` is missing"),
            (with_input("familly", &["tRNA"]), b"", "\"familly\": unknown name"),
            (with_input("sequence", &["A"]), b"", "given twice"),
            (with_input("family", &["a", "b"]), b"", "2 elements, and `sequence` has 1"),
            (with_input("family", &[&"a".repeat(257)]), b"", "longer than 256 bytes"),
            (with_input("features.shape", &["1,2"]), b"", "2 values for 9 bases"),
            (with_input("constraint", &["(........"]), b"", "element 0 of input `constraint`"),
            (with_sequences(&["A", "AC>U"]), b"", "element 1 of input `sequence`: '>' at position 3"),
            (with_sequences(&[""]), b"", "element 0 of input `sequence`"),
            (with_sequences(&["ACGUACGUACGUA"]), b"", "13 bases, and the limit is 12"),
            (with_binary_size(5), b"\x01\0\0\0", "truncated"),
            (with_binary_size(5), b"\xff\xff\xff\xffA", "truncated"),
            (with_binary_size(5), b"\x01\0\0\0\xff", "not UTF-8"),
            (with_binary_size(5), b"\x01\0\0\0AA", "1 bytes at the end"),
            (with_binary_size(10), b"\x01\0\0\0A\x01\0\0\0A", "`shape` must be [2]"),
            (json!({"inputs": [sequence], "parameters": {"threshold": 2}}), b"", "from 0.01 to 1, got 2"),
            (json!({"inputs": [sequence], "outputs": [{"name": "energy"}]}), b"", "unknown variant `energy`"),
            (json!({"inputs": [sequence], "outputs": [{"name": "family"}, {"name": "family"}]}), b"", "twice"),
        ];
        for (request, binary_data, expected) in cases {
            let message = decode_records(&request, binary_data).err().unwrap_or_default();
            assert!(message.contains(expected), "{request}: {message}");
        }
    }
}
