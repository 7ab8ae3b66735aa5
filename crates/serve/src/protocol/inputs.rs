//! Converts the input tensors of a request to records.

use std::collections::BTreeMap;

use stemloop_rna::Record;
use stemloop_rna::constraint::FoldingConstraint;
use stemloop_rna::features::parse_values;
use stemloop_rna::read::parse_sequence;

use super::MAX_NAME_BYTES;
use super::error::{DecodeError, ElementError, InputError};
use super::tensor::StringTensor;

pub(super) const SEQUENCE: &str = "sequence";
pub(super) const FAMILY: &str = "family";
pub(super) const CONSTRAINT: &str = "constraint";
/// A feature's input has this prefix, so that a misspelled input is not mistaken for a feature that the model lacks.
pub(super) const FEATURE_PREFIX: &str = "features.";

type BoxedError = Box<dyn std::error::Error + Send + Sync>;

/// The input tensors of a request. All have the same number of elements.
pub(crate) struct Inputs {
    sequences: StringTensor,
    /// The optional inputs by name. An empty element means that its sequence does not have that input.
    optional_tensors: BTreeMap<String, StringTensor>,
}

impl Inputs {
    /// Also returns the names of the features that are not in `feature_names`. They are not an error, since a request
    /// must not start to fail when a version without them is promoted.
    pub(super) fn new(
        mut tensors: BTreeMap<String, StringTensor>,
        feature_names: &[String],
    ) -> Result<(Self, Vec<String>), DecodeError> {
        let sequences = tensors.remove(SEQUENCE).ok_or(DecodeError::MissingSequence)?;
        for (name, tensor) in &tensors {
            let (element_count, sequence_count) = (tensor.count_elements(), sequences.count_elements());
            let source = if ![FAMILY, CONSTRAINT].contains(&name.as_str()) && !name.starts_with(FEATURE_PREFIX) {
                InputError::UnknownName
            } else if element_count != sequence_count {
                InputError::ElementCount { element_count, sequence_count }
            } else {
                continue;
            };
            return Err(DecodeError::Input { name: name.clone(), source });
        }
        let is_unused = |name: &String, _: &mut StringTensor| {
            name.strip_prefix(FEATURE_PREFIX).is_some_and(|feature| !feature_names.iter().any(|known| known == feature))
        };
        let unused_names = tensors.extract_if(.., is_unused).map(|(name, _)| name).collect();
        Ok((Self { sequences, optional_tensors: tensors }, unused_names))
    }

    /// Iterates over the sizes of the sequences in bytes, which are upper bounds of their lengths.
    pub fn iter_lengths(&self) -> impl Iterator<Item = usize> {
        (0..self.sequences.count_elements()).map(|index| self.sequences.get_element(index).len())
    }

    pub fn into_records(self, max_length: usize) -> Result<Vec<Record>, DecodeError> {
        (0..self.sequences.count_elements()).map(|index| self.create_record(index, max_length)).collect()
    }

    fn create_record(&self, index: usize, max_length: usize) -> Result<Record, DecodeError> {
        let locate_error = |name: &str, source| DecodeError::Element { name: name.into(), index, source };
        let sequence = parse_limited_sequence(self.sequences.get_element(index), max_length)
            .map_err(|source| locate_error(SEQUENCE, source))?;
        let mut record = Record { sequence, ..Record::default() };
        for (name, tensor) in &self.optional_tensors {
            let text = tensor.get_element(index);
            if !text.is_empty() {
                set_optional_input(&mut record, name, text).map_err(|source| locate_error(name, source))?;
            }
        }
        Ok(record)
    }
}

fn parse_limited_sequence(text: &str, max_length: usize) -> Result<String, BoxedError> {
    let sequence = parse_sequence(text)?;
    if sequence.len() > max_length {
        return Err(ElementError::TooLong { length: sequence.len(), max_length }.into());
    }
    Ok(sequence)
}

fn set_optional_input(record: &mut Record, name: &str, text: &str) -> Result<(), BoxedError> {
    match name.strip_prefix(FEATURE_PREFIX) {
        Some(feature) => {
            let values = parse_values(text)?;
            if values.len() != record.sequence.len() {
                return Err(
                    ElementError::ValueCount { value_count: values.len(), length: record.sequence.len() }.into()
                );
            }
            record.features.insert(feature, values);
        }
        None if name == CONSTRAINT => {
            let (value_count, length) = (text.chars().count(), record.sequence.len());
            if value_count != length {
                return Err(ElementError::ValueCount { value_count, length }.into());
            }
            // The prediction checks whether it can be satisfied, which is too slow for a thread that serves HTTP.
            record.constraint = Some(FoldingConstraint::try_from(text.to_owned())?);
        }
        None if text.len() > MAX_NAME_BYTES => return Err(ElementError::NameTooLong.into()),
        None => record.family = Some(text.into()),
    }
    Ok(())
}
