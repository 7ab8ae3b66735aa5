//! CSV and TSV. Columns are identified by name, in a header row that may follow title lines.

use serde_json::Value;

use super::columns::{self, Header};
use super::csv_fields;
use super::error::{LineError, ParseResult};
use super::feature_columns::find_feature_columns;
use super::lines::{Line, LineReader};
use super::record_sink::RecordSink;
use super::rows::RowConverter;
use crate::formula_escape::unescape_formula;

/// The supported separators, in order of precedence.
const SEPARATORS: [char; 4] = [',', '\t', ';', '|'];
/// A row with a longer sequence field is not compared with the header, which keeps the common case fast.
const MAX_COLUMN_NAME_BYTES: usize = 31;

pub fn parse_records(lines: &mut LineReader, sink: &mut RecordSink) -> ParseResult {
    let (separator, header, header_line) = loop {
        let Some(line) = lines.next_nonblank_line()? else { return Ok(()) };
        if let Some((separator, header)) = parse_header(&line.text) {
            break (separator, header, line.number);
        }
    };
    let locate_error = |cause| sink.make_fatal_error(LineError::new(header_line, cause));
    let columns = header.find_columns().map_err(locate_error)?;
    let feature_columns = find_feature_columns(&header, sink.options()).map_err(locate_error)?;
    let header_width = header.names().len();
    let mut converter = RowConverter::default();
    while let Some((line, mut row)) = csv_fields::read_row(lines, separator, sink)? {
        let sequence = columns[columns::SEQUENCE].and_then(|index| row.get(index));
        let is_repeated_header =
            sequence.is_some_and(|field| field.len() <= MAX_COLUMN_NAME_BYTES) && header.matches_names(&row);
        let is_comment = row.len() == 1 && row[0].starts_with('#');
        if is_repeated_header || is_comment || row.iter().all(String::is_empty) {
            continue;
        }
        // If a known column is missing or there are extra values, the fields are probably misaligned.
        let field_count = row.len();
        let is_misaligned = columns.iter().any(|&index| index >= Some(field_count))
            || row.iter().skip(header_width).any(|field| !field.is_empty());
        let mut fields = columns.map(|index| row.get_mut(index?).map(std::mem::take));
        for column in [columns::ID, columns::FAMILY] {
            fields[column] = fields[column].as_deref().map(|field| unescape_formula(field).to_owned());
        }
        let mut fields = fields.map(Value::from);
        if is_misaligned {
            let message = format!(
                "the row has {field_count} fields, but the header has {header_width}; \
                 a field with {separator:?} needs quotes"
            );
            converter.push_invalid_row(Some(fields[columns::ID].take()), LineError::new(line, message), sink)?;
        } else {
            let features = feature_columns
                .iter()
                .filter_map(|column| column.parse_cell(&std::mem::take(row.get_mut(column.index)?).into()));
            converter.push_row(line, fields, features.collect(), &header, sink)?;
        }
    }
    converter.flush(sink)
}

pub fn is_header(line: &str) -> bool {
    parse_header(line).is_some()
}

/// Returns the line number and the names of the likely header of a table without a sequence column: the first of the
/// widest `lines`. Returns `None` if no line has two non-empty fields.
pub fn find_unrecognized_header(lines: &[Line]) -> Option<(u64, Header)> {
    // Only the first lines are compared, since a list of pairs in a later row may have many commas.
    let lines = &lines[..lines.len().min(20)];
    let has_several_names = |header: &Header| header.names().iter().filter(|name| !name.is_empty()).count() > 1;
    // `max_by_key` returns the last maximum, so the iterators are reversed to prefer the first.
    let separator = SEPARATORS.into_iter().rev().max_by_key(|&separator| {
        lines.iter().filter(|line| has_several_names(&split_header(&line.text, separator))).count()
    })?;
    let headers = lines.iter().map(|line| (line.number, split_header(&line.text, separator)));
    headers.filter(|(_, header)| has_several_names(header)).rev().max_by_key(|(_, header)| header.names().len())
}

/// Splits a line with the separator that gives it the most known names, one of which must be the sequence's.
fn parse_header(line: &str) -> Option<(char, Header)> {
    let min_known_count = if line.trim_start().starts_with('#') { 2 } else { 1 };
    let headers = SEPARATORS.into_iter().rev().map(|separator| (separator, split_header(line, separator)));
    headers
        .filter(|(_, header)| header.has_sequence() && header.count_known_columns() >= min_known_count)
        .max_by_key(|(_, header)| (header.count_known_columns(), header.names().len()))
}

fn split_header(line: &str, separator: char) -> Header {
    Header::new(csv_fields::split_line(line, separator))
}
