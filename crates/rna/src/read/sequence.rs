//! Parses one sequence that is not part of a file.

use super::bases::{GAP, SequenceError, normalize_sequence};

/// The reason that a text is not a sequence.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct ParseSequenceError(Defect);

#[derive(Debug, thiserror::Error)]
enum Defect {
    #[error("the sequence is empty")]
    Empty,
    #[error("position {} of the sequence is an alignment gap; remove the gaps", .0 + 1)]
    Gap(usize),
    #[error(transparent)]
    Invalid(SequenceError),
}

/// Normalizes `text` like [`Record::sequence`](crate::Record::sequence). Each character becomes one base, so that a
/// structure's indices also apply to `text`.
pub fn parse_sequence(text: &str) -> Result<String, ParseSequenceError> {
    let bases = normalize_sequence(text, false).map_err(|error| ParseSequenceError(Defect::Invalid(error)))?;
    match bases.iter().position(|&base| base == GAP) {
        Some(index) => Err(ParseSequenceError(Defect::Gap(index))),
        None if bases.is_empty() => Err(ParseSequenceError(Defect::Empty)),
        None => Ok(bases.into_iter().map(char::from).collect()),
    }
}
