//! CSV output.

use std::io::{Result, Write};

use crate::features::format_values;
use crate::formula_escape::escape_formula;
use crate::{Record, Split};

/// The columns of a CSV file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CsvColumns {
    /// `id,sequence,structure`
    Prediction,
    /// `id,family,split,sequence,structure`
    All,
}

pub fn write_header(output: &mut impl Write, columns: CsvColumns, feature_names: &[String]) -> Result<()> {
    write_fields(output, columns, ["id", "family", "split", "sequence", "structure"])?;
    feature_names.iter().try_for_each(|name| write!(output, ",{}", escape_csv_field(name)))?;
    writeln!(output)
}

pub fn write_record(
    output: &mut impl Write,
    columns: CsvColumns,
    feature_names: &[String],
    record: &Record,
    structure: Option<&str>,
) -> Result<()> {
    let id = escape_csv_field(&record.id);
    let family = escape_csv_field(record.family.as_deref().unwrap_or_default());
    let split = record.split.map_or("", Split::as_str);
    write_fields(output, columns, [&id, &family, split, &record.sequence, structure.unwrap_or_default()])?;
    for name in feature_names {
        write!(output, ",{}", escape_csv_field(&record.features.get(name).map(format_values).unwrap_or_default()))?;
    }
    writeln!(output)
}

/// Escapes untrusted text as one CSV field that a spreadsheet does not evaluate. Semicolons and tabs are quoted too,
/// because in a spreadsheet that splits on them, the text after one could start a formula.
pub fn escape_csv_field(text: &str) -> String {
    let text = escape_formula(text);
    if text.contains([',', ';', '\t', '"', '\n', '\r']) {
        format!("\"{}\"", text.replace('"', "\"\""))
    } else {
        text.into()
    }
}

fn write_fields(output: &mut impl Write, columns: CsvColumns, fields: [&str; 5]) -> Result<()> {
    let [id, family, split, sequence, structure] = fields;
    match columns {
        CsvColumns::Prediction => write!(output, "{id},{sequence},{structure}"),
        CsvColumns::All => write!(output, "{id},{family},{split},{sequence},{structure}"),
    }
}
