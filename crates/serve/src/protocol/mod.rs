//! The messages of the Open Inference Protocol, with Triton's binary tensor extension.
//!
//! Every tensor has the datatype BYTES, and one element per sequence. In a binary message, the tensors follow the JSON
//! in their order, and each element is preceded by its length as a little-endian `u32`.

mod error;
mod inputs;
mod metadata;
mod request;
mod response;
mod tensor;

pub(crate) use error::DecodeError;
pub(crate) use metadata::{describe_model, describe_server, describe_triton_config};
pub(crate) use request::InferenceRequest;

/// The name of the served model in paths and responses.
pub(crate) const MODEL_NAME: &str = "stemloop";
/// The limit on a request's ID, an input's name and a family. These stay in memory while the request is queued.
const MAX_NAME_BYTES: usize = 256;
const MAX_INPUT_COUNT: usize = 64;
const DATATYPE: &str = "BYTES";
/// The header of a binary message. It gives the size of the JSON at the start of the body.
const JSON_LENGTH_HEADER: &str = "inference-header-content-length";
