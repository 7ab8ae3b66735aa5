//! Writers for the line-based formats other than CSV.

use std::io::{Result, Write};

use serde::Serialize;

use crate::decode::count_canonical_pairs;
use crate::record::build_partner_table;
use crate::{Features, Pair, Record, Split, dot_bracket};

pub fn write_fasta(output: &mut impl Write, record: &Record) -> Result<()> {
    writeln!(output, ">{}\n{}", replace_line_breaks(&record.id), record.sequence)
}

/// The id in a `>` header ends at the first space, so an id with spaces is written in bpRNA's `#Name:` header.
pub fn write_dot_bracket(output: &mut impl Write, record: &Record, structure: Option<&str>) -> Result<()> {
    let id = replace_line_breaks(&record.id);
    let prefix = if id.contains(char::is_whitespace) { "#Name: " } else { ">" };
    writeln!(output, "{prefix}{id}\n{}", record.sequence)?;
    structure.map_or(Ok(()), |structure| writeln!(output, "{structure}"))
}

pub fn write_ct(output: &mut impl Write, record: &Record, pairs: &[Pair]) -> Result<()> {
    let length = record.sequence.len();
    writeln!(output, "{length:5} {}", replace_line_breaks(&record.id))?;
    for (index, base, partner) in iter_table_rows(record, pairs) {
        let previous = index - 1;
        let next = if index == length { 0 } else { index + 1 };
        writeln!(output, "{index:5} {base} {previous:7} {next:4} {partner:4} {index:4}")?;
    }
    Ok(())
}

pub fn write_bpseq(output: &mut impl Write, record: &Record, pairs: &[Pair]) -> Result<()> {
    writeln!(output, "#Name: {}", replace_line_breaks(&record.id))?;
    iter_table_rows(record, pairs).try_for_each(|(index, base, partner)| writeln!(output, "{index} {base} {partner}"))
}

pub fn write_jsonl(output: &mut impl Write, record: &Record) -> Result<()> {
    #[derive(Serialize)]
    struct JsonRecord<'a> {
        id: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        family: Option<&'a str>,
        #[serde(skip_serializing_if = "Option::is_none")]
        split: Option<Split>,
        sequence: &'a str,
        pairs: Option<Vec<Pair>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        structure: Option<String>,
        #[serde(flatten)]
        features: &'a Features,
    }
    let Record { id, family, split, sequence, pairs, features, .. } = record;
    // The reader would infer that such pairs are 0-based, unless a structure confirms them.
    let is_ambiguous = |pairs: &&[Pair]| {
        count_canonical_pairs(sequence.as_bytes(), pairs, 1) > count_canonical_pairs(sequence.as_bytes(), pairs, 0)
    };
    let structure =
        pairs.as_deref().filter(is_ambiguous).and_then(|pairs| dot_bracket::format(sequence.len(), pairs).ok());
    let pairs = pairs.as_ref().map(|pairs| pairs.iter().map(|&(i, j)| (i + 1, j + 1)).collect());
    let json_record = JsonRecord { id, family: family.as_deref(), split: *split, sequence, pairs, structure, features };
    serde_json::to_writer(&mut *output, &json_record)?;
    writeln!(output)
}

/// Yields each base with its 1-based index and that of its partner, which is 0 if it is unpaired.
fn iter_table_rows(record: &Record, pairs: &[Pair]) -> impl Iterator<Item = (usize, char, usize)> {
    let bases = record.sequence.chars().zip(build_partner_table(record.sequence.len(), pairs));
    bases.enumerate().map(|(index, (base, partner))| (index + 1, base, partner.map_or(0, |partner| partner + 1)))
}

/// A line break in an id would start another record.
fn replace_line_breaks(id: &str) -> String {
    id.replace(['\n', '\r'], " ")
}
