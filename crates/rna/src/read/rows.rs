//! Converts the rows of CSV, TSV, JSONL and Parquet to raw records, and rejects a file whose pairs are 0-based.

use serde_json::Value;

use super::columns::{ByColumn, Header};
use super::error::{LineError, ParseError, ParseResult, quote_excerpt};
use super::feature_columns::RawFeature;
use super::raw_record::{MAX_PENDING_RECORDS, Molecule, RawRecord, SourceText};
use super::record_sink::RecordSink;
use super::{bases, fasta, modified_bases};
use crate::decode::count_canonical_pairs;
use crate::{Pair, Split};

/// The lead in canonical pairs that one index origin must have over the other to be inferred as the file's.
const CANONICAL_PAIR_MARGIN: usize = 2;

/// Converts the rows of one file. A row with a list of pairs is buffered until the file is known to be 1-based, so that
/// no record is emitted with shifted pairs.
#[derive(Default)]
pub struct RowConverter {
    is_one_based: bool,
    pending: Vec<RawRecord>,
    /// The number of pairs in `pending`, and the numbers that are canonical if read as 0-based and as 1-based.
    pair_count: usize,
    zero_based_canonical_count: usize,
    one_based_canonical_count: usize,
}

impl RowConverter {
    /// Adds a row. A missing field is `Value::Null`. `header` is used in error messages.
    pub fn push_row(
        &mut self,
        line: u64,
        fields: ByColumn<Value>,
        features: Vec<RawFeature>,
        header: &Header,
        sink: &mut RecordSink,
    ) -> ParseResult {
        let [id, sequence, structure, pairs, family, split] = fields;
        let id = into_text(id);
        let listed_pairs = parse_pairs(line, &pairs);
        if let Ok(Some(listed_pairs)) = &listed_pairs
            && let Some((i, j)) = listed_pairs.iter().find(|(i, j)| *i == 0 || *j == 0)
        {
            return Err(make_zero_based_error(sink, line, id, &format!("the pair [{i}, {j}] has an index 0")));
        }
        let split = into_present_text(split).map(|text| text.parse::<Split>()).transpose();
        let molecule = listed_pairs.and_then(|listed_pairs| {
            split.as_ref().map_err(|cause| LineError::new(line, cause))?;
            self.parse_molecule(line, sequence, into_present_text(join_characters(structure)), listed_pairs)
        });
        if sink.options().require_structure && molecule.as_ref().is_ok_and(|molecule| molecule.pairs.is_none()) {
            sink.missing_column_message =
                (!header.has_structure()).then(|| header.make_missing_column_error("structure").to_string());
        }
        self.push_record(
            RawRecord {
                line,
                id,
                family: into_text(family),
                split: split.unwrap_or(None),
                molecule,
                features,
                constraint: None,
            },
            sink,
        )
    }

    /// Adds a row that cannot be parsed.
    pub fn push_invalid_row(&mut self, id: Option<Value>, error: LineError, sink: &mut RecordSink) -> ParseResult {
        self.push_record(RawRecord::new(error.line, id.and_then(into_text), Err(error)), sink)
    }

    /// Emits the buffered rows, or fails if their pairs are canonical only when read as 0-based. Must be called at the
    /// end of the file.
    pub fn flush(&mut self, sink: &mut RecordSink) -> ParseResult {
        let Self { pair_count, zero_based_canonical_count, one_based_canonical_count, .. } = *self;
        if !self.is_one_based
            && zero_based_canonical_count >= one_based_canonical_count + CANONICAL_PAIR_MARGIN
            && zero_based_canonical_count * 4 >= pair_count * 3
            && let Some(first_record) = self.pending.first()
        {
            let evidence = format!(
                "of {pair_count} pairs, {zero_based_canonical_count} are canonical if counted from 0 and \
                 {one_based_canonical_count} if counted from 1"
            );
            return Err(make_zero_based_error(sink, first_record.line, first_record.id.clone(), &evidence));
        }
        self.is_one_based = true;
        self.pending.drain(..).try_for_each(|record| sink.push_record(record))
    }

    fn push_record(&mut self, record: RawRecord, sink: &mut RecordSink) -> ParseResult {
        if self.pair_count == 0 {
            return sink.push_record(record);
        }
        self.pending.push(record);
        if self.is_one_based || self.pending.len() >= MAX_PENDING_RECORDS { self.flush(sink) } else { Ok(()) }
    }

    /// Parses a row's molecule, and updates the evidence for the file's index origin.
    fn parse_molecule(
        &mut self,
        line: u64,
        sequence: Value,
        structure: Option<String>,
        listed_pairs: Option<Vec<Pair>>,
    ) -> Result<Molecule, LineError> {
        let sequence = into_text(join_characters(sequence)).unwrap_or_default();
        let sequence = bases::strip_formatting(&modified_bases::replace_names(&sequence));
        let sequence = SourceText { line, text: &sequence };
        let structure = structure.map(|text| fasta::extract_structure(&text));
        let structure = structure.as_deref().map(|text| SourceText { line, text });
        let Some(listed_pairs) = listed_pairs else { return Molecule::from_dot_bracket(sequence, structure) };

        let molecule = Molecule::from_pair_list(sequence, &listed_pairs)?;
        let pairs = molecule.pairs.as_deref().unwrap_or_default();
        if structure.is_some() {
            if Molecule::from_dot_bracket(sequence, structure)?.pairs != molecule.pairs {
                let message = "the structure and the list of pairs disagree; pairs are counted from 1, not from 0";
                return Err(LineError::new(line, message));
            }
            self.is_one_based |= !pairs.is_empty();
        } else if !self.is_one_based {
            self.pair_count += pairs.len();
            self.zero_based_canonical_count += count_canonical_pairs(&molecule.bases, pairs, 1);
            self.one_based_canonical_count += count_canonical_pairs(&molecule.bases, pairs, 0);
            // An index equal to the length would be out of range in a 0-based file.
            self.is_one_based = pairs.iter().any(|&(_, j)| j as usize + 1 == molecule.bases.len())
                || self.one_based_canonical_count > self.zero_based_canonical_count + 2 * CANONICAL_PAIR_MARGIN;
        }
        Ok(molecule)
    }
}

fn make_zero_based_error(sink: &RecordSink, line: u64, id: Option<String>, evidence: &str) -> ParseError {
    let message = format!(
        "{evidence}, so the file counts bases from 0; add 1 to every index, or give each row a structure instead of pairs"
    );
    LineError::new(line, message).into_error(&sink.origin.name, id).into()
}

fn into_text(value: Value) -> Option<String> {
    match value {
        Value::Null => None,
        Value::String(text) => Some(text),
        other => Some(other.to_string()),
    }
}

/// As [`into_text`], and also `None` for a placeholder.
fn into_present_text(value: Value) -> Option<String> {
    into_text(value).filter(|text| !is_missing_value(text))
}

/// Whether `text` is empty, or a placeholder that pandas or R writes for a missing value.
fn is_missing_value(text: &str) -> bool {
    matches!(text.trim(), "" | "NA" | "NaN" | "nan" | "None" | "null")
}

/// Converts an array of single characters, as tokenized datasets store a sequence, to a string.
fn join_characters(value: Value) -> Value {
    fn get_character(item: &Value) -> Option<&str> {
        item.as_str().filter(|text| text.chars().count() == 1)
    }
    let text: Option<String> = value.as_array().and_then(|items| items.iter().map(get_character).collect());
    text.map_or(value, Value::from)
}

/// Parses an array of pairs, or its text as JSON or Python prints it.
fn parse_pairs(line: u64, value: &Value) -> Result<Option<Vec<Pair>>, LineError> {
    let pairs = match value {
        // A single number is a count of pairs.
        Value::Null | Value::Number(_) => return Ok(None),
        Value::String(text) if is_missing_value(text) || text.parse::<f64>().is_ok() => return Ok(None),
        Value::String(text) => {
            let json = text.replace('(', "[").replace(')', "]").replace(['"', '\''], "");
            let pairs = serde_json::from_str::<Vec<(f64, f64)>>(&json).ok();
            pairs.and_then(|pairs| pairs.into_iter().map(|(i, j)| to_index(i).zip(to_index(j))).collect())
        }
        _ => value.as_array().and_then(|pairs| pairs.iter().map(parse_pair).collect()),
    };
    pairs.map(Some).ok_or_else(|| {
        let excerpt = quote_excerpt(&into_text(value.clone()).unwrap_or_default());
        LineError::new(line, format!("{excerpt} is not a list of pairs of integers, such as [[1, 12], [2, 11]]"))
    })
}

fn parse_pair(value: &Value) -> Option<Pair> {
    let parse_index = |index: &Value| to_index(index.as_f64().or_else(|| index.as_str()?.parse().ok())?);
    let [i, j] = value.as_array()?.as_slice() else { return None };
    parse_index(i).zip(parse_index(j))
}

fn to_index(number: f64) -> Option<u32> {
    Some(number as u32).filter(|&index| f64::from(index) == number)
}
