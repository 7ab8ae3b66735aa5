//! JSON Lines: one object per line, whose keys are a table's column names.

use serde_json::{Map, Value};

use super::columns::{ByColumn, ColumnError, Header};
use super::error::{LineError, ParseResult};
use super::feature_columns::{FeatureColumn, find_feature_columns};
use super::lines::LineReader;
use super::options::Options;
use super::record_sink::RecordSink;
use super::rows::RowConverter;

pub fn parse_records(lines: &mut LineReader, sink: &mut RecordSink) -> ParseResult {
    let mut converter = RowConverter::default();
    // Cached from the previous object, since consecutive objects usually have the same keys.
    let mut header = Header::new(Vec::new());
    let mut columns = find_all_columns(&header, sink.options());
    while let Some(line) = lines.next_nonblank_line()? {
        let text = line.trimmed();
        if text.starts_with(['#', '/']) {
            continue;
        }
        let mut object = match parse_object(text) {
            Ok(object) => object,
            Err(cause) => {
                let message = format!("the line is not one complete JSON object (column {})", cause.column());
                converter.push_invalid_row(None, LineError::new(line.number, message), sink)?;
                continue;
            }
        };
        if !object.keys().eq(header.names()) {
            header = Header::new(object.keys().cloned().collect());
            columns = find_all_columns(&header, sink.options());
        }
        match &columns {
            Ok((columns, feature_columns)) => {
                let parse_cell = |column: &FeatureColumn| column.parse_cell(&object[&header.names()[column.index]]);
                let features = feature_columns.iter().filter_map(parse_cell).collect();
                let fields = columns.map(|index| object.remove(&header.names()[index?]));
                converter.push_row(line.number, fields.map(Option::unwrap_or_default), features, &header, sink)?;
            }
            Err(cause) => converter.push_invalid_row(object.remove("id"), LineError::new(line.number, cause), sink)?,
        }
    }
    converter.flush(sink)
}

fn find_all_columns(
    header: &Header,
    options: &Options,
) -> Result<(ByColumn<Option<usize>>, Vec<FeatureColumn>), ColumnError> {
    Ok((header.find_columns()?, find_feature_columns(header, options)?))
}

fn parse_object(text: &str) -> serde_json::Result<Map<String, Value>> {
    serde_json::from_str(text).or_else(|error| serde_json::from_str(&replace_non_finite(text)).map_err(|_| error))
}

/// Replaces the `NaN` and `Infinity` that Python's `json.dumps` writes outside strings with `null`.
fn replace_non_finite(text: &str) -> String {
    let mut output = String::with_capacity(text.len());
    let mut rest = text;
    while !rest.is_empty() {
        let (unquoted, quoted) = rest.split_at(rest.find('"').unwrap_or(rest.len()));
        output.push_str(&unquoted.replace("-Infinity", "null").replace("Infinity", "null").replace("NaN", "null"));
        let mut strings = serde_json::Deserializer::from_str(quoted).into_iter::<String>();
        let string_length = if matches!(strings.next(), Some(Ok(_))) { strings.byte_offset() } else { quoted.len() };
        output.push_str(&quoted[..string_length]);
        rest = &quoted[string_length..];
    }
    output
}
