//! The input of `RNAfold -C`: an optional header, a sequence, and an optional folding constraint. Below a header, the
//! sequence and the constraint may be wrapped.

use super::bases::GAP;
use super::error::{LineError, ParseResult};
use super::fasta::extract_bases;
use super::lines::LineReader;
use super::raw_record::{self, Molecule, RawRecord, SourceText};
use super::record_sink::RecordSink;
use crate::constraint::FoldingConstraint;

pub fn parse_records(lines: &mut LineReader, sink: &mut RecordSink) -> ParseResult {
    let max_length = sink.options().max_length;
    let mut record = RecordBuilder::default();
    while let Some(line) = lines.next_nonblank_line()? {
        let text = line.trimmed();
        if text.starts_with(['#', ';']) {
            continue;
        }
        // An energy may follow, as in RNAfold's output.
        let first_word = text.split_whitespace().next().unwrap_or_default();
        if record.accepts_constraint_line(first_word) {
            record.constraint_line.get_or_insert(line.number);
            append_bounded(&mut record.constraint, first_word, max_length);
            continue;
        }
        let title = text.strip_prefix('>');
        if title.is_some() || record.id.is_none() || record.constraint_line.is_some() {
            let id = title.map(|title| title.split_whitespace().next().unwrap_or_default().to_owned());
            std::mem::replace(&mut record, RecordBuilder { id, line: Some(line.number), ..Default::default() })
                .emit_record(sink)?;
        }
        if title.is_none() {
            record.sequence_line.get_or_insert(line.number);
            append_bounded(&mut record.sequence, &extract_bases(text), max_length);
        }
    }
    record.emit_record(sink)
}

/// Appends nothing to a `buffer` that is already too long to be valid.
fn append_bounded(buffer: &mut String, text: &str, max_length: usize) {
    if buffer.len() <= max_length {
        buffer.push_str(text);
    }
}

/// The record that is being parsed. Each line number is that of the first line.
#[derive(Default)]
struct RecordBuilder {
    id: Option<String>,
    line: Option<u64>,
    sequence: String,
    sequence_line: Option<u64>,
    constraint: String,
    constraint_line: Option<u64>,
}

impl RecordBuilder {
    fn accepts_constraint_line(&self, text: &str) -> bool {
        let has_only_symbols = text.bytes().all(|symbol| b".x|<>()".contains(&symbol));
        if self.sequence.is_empty() {
            false
        } else if text.starts_with('>') {
            // It can also be the next header.
            let is_continuation = (1..self.sequence.len()).contains(&self.constraint.len());
            has_only_symbols && (is_continuation || (self.constraint.is_empty() && text.len() == self.sequence.len()))
        } else {
            has_only_symbols || text.contains(['.', '|', '<', '>', '(', ')'])
        }
    }

    fn emit_record(self, sink: &mut RecordSink) -> ParseResult {
        let Some(line) = self.line else { return Ok(()) };
        let record = match self.parse_content(line, sink.options().max_length) {
            Ok((molecule, constraint)) => RawRecord { constraint, ..RawRecord::new(line, self.id, Ok(molecule)) },
            Err(error) => RawRecord::new(line, self.id, Err(error)),
        };
        sink.push_record(record)
    }

    fn parse_content(&self, line: u64, max_length: usize) -> Result<(Molecule, Option<FoldingConstraint>), LineError> {
        if self.sequence.len() > max_length {
            return Err(raw_record::make_length_error(line, max_length));
        }
        let sequence = SourceText { line: self.sequence_line.unwrap_or(line), text: &self.sequence };
        let molecule = Molecule::from_sequence(sequence, false)?;
        let Some(constraint_line) = self.constraint_line else { return Ok((molecule, None)) };
        if molecule.bases.contains(&GAP) {
            return Err(LineError::new(sequence.line, "a sequence with a constraint must have no alignment gaps"));
        }
        let constraint = FoldingConstraint::parse(&molecule.bases, &self.constraint)
            .map_err(|cause| LineError::new(constraint_line, cause))?;
        Ok((molecule, Some(constraint)))
    }
}
