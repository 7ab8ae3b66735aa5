//! The ways in which an inference request can be invalid.

use std::str::Utf8Error;

use super::{MAX_INPUT_COUNT, MAX_NAME_BYTES};

#[derive(Debug, thiserror::Error)]
pub(crate) enum DecodeError {
    #[error("Inference-Header-Content-Length must be a number that does not exceed the body's {body_bytes} bytes")]
    JsonLength { body_bytes: usize },
    #[error("the body is not an inference request")]
    Json(#[from] serde_json::Error),
    #[error("`id` or an input's name is longer than {MAX_NAME_BYTES} bytes")]
    NameTooLong,
    #[error("there are more than {MAX_INPUT_COUNT} inputs")]
    TooManyInputs,
    #[error("the input `sequence` is missing")]
    MissingSequence,
    #[error("input {name:?}")]
    Input { name: String, source: InputError },
    #[error("element {index} of input `{name}`")]
    Element { name: String, index: usize, source: Box<dyn std::error::Error + Send + Sync> },
    #[error("the output {0:?} is requested twice")]
    DuplicateOutput(&'static str),
    #[error("{0} bytes at the end of the body belong to no input")]
    TrailingBytes(usize),
    #[error("the parameter `threshold` must be from 0.01 to 1, got {0}")]
    Threshold(f32),
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum InputError {
    #[error("unknown name; the inputs are sequence, family, constraint and features.NAME")]
    UnknownName,
    #[error("it is given twice")]
    Duplicate,
    #[error("`datatype` must be BYTES")]
    Datatype,
    #[error("it needs either `data` or the parameter `binary_data_size`")]
    AmbiguousData,
    #[error("the binary data is truncated")]
    Truncated,
    #[error("an element is not UTF-8")]
    NotUtf8(#[from] Utf8Error),
    #[error("`shape` must be [{element_count}] or [{element_count}, 1], since there are that many elements")]
    Shape { element_count: usize },
    #[error("it has {element_count} elements, and `sequence` has {sequence_count}")]
    ElementCount { element_count: usize, sequence_count: usize },
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum ElementError {
    #[error("the sequence has {length} bases, and the limit is {max_length}")]
    TooLong { length: usize, max_length: usize },
    #[error("it is longer than {MAX_NAME_BYTES} bytes")]
    NameTooLong,
    #[error("it has {value_count} values for {length} bases")]
    ValueCount { value_count: usize, length: usize },
}
