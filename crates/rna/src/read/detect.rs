//! Detects the format of a text file from its first lines, and runs the corresponding parser.

use std::io::Read;

use super::collector::Collector;
use super::error::{Error, LineError, ParseResult, quote_excerpt};
use super::lines::{Line, LineReader, MAX_LINE_BYTES};
use super::options::Format;
use super::origin::FileOrigin;
use super::record_sink::RecordSink;
use super::{bases, bpseq, constrained_fasta, ct, fasta, feature_files, jsonl, program_output, stockholm, table};

/// The maximum number of lines, such as titles and comments, that are examined to detect the format.
const MAX_PREAMBLE_LINES: usize = 1000;

pub fn read_text(reader: &mut dyn Read, origin: &FileOrigin, collector: &mut Collector) -> ParseResult {
    let mut lines = LineReader::new(reader, &origin.name);
    let detection = match collector.options.format {
        Some(format) => Detection::Known(format),
        None => detect_format(&mut lines, &origin.name)?,
    };
    let format = match detection {
        Detection::Known(format) => format,
        Detection::Unknown(_) if feature_files::has_probing_extension(origin) => {
            let message = "a reactivity file has no sequence, so it is not an input itself; put it next to the file \
                           of its record, and name it after the record's ID";
            return collector.reject_file(origin, Error::in_file(&origin.name, message));
        }
        Detection::Unknown(error) => return collector.reject_file(origin, error),
    };
    let parse_records = match format {
        Format::Fasta if collector.options.constraints => constrained_fasta::parse_records,
        Format::Fasta => fasta::parse_records,
        Format::Ct => ct::parse_records,
        Format::Bpseq => bpseq::parse_records,
        Format::Stockholm => stockholm::parse_records,
        Format::Table => table::parse_records,
        Format::Jsonl => jsonl::parse_records,
    };
    let mut sink = RecordSink::new(origin, format, collector);
    parse_records(&mut lines, &mut sink)?;
    sink.finish()
}

enum Detection {
    Known(Format),
    /// The error describes why the text is in no supported format.
    Unknown(Error),
}

/// Examines the first lines, and pushes them back for the parser. It fails only if reading fails.
fn detect_format(lines: &mut LineReader, file: &str) -> Result<Detection, Error> {
    let mut examined: Vec<Line> = Vec::new();
    let mut examined_bytes = 0;
    let mut format = None;
    while format.is_none() && examined.len() < MAX_PREAMBLE_LINES && examined_bytes < MAX_LINE_BYTES {
        let Some(line) = lines.next_nonblank_line()? else { break };
        if let Some(message) = program_output::describe_unsupported(line.trimmed()).filter(|_| examined.is_empty()) {
            return Ok(Detection::Unknown(LineError::new(line.number, message).into_error(file, None)));
        }
        format = classify_line(line.trimmed());
        examined_bytes += line.text.len();
        examined.push(line);
    }
    let is_preamble = |text: &str| text.starts_with(['#', ';']) || program_output::is_report_line(text);
    let content = &examined[examined.iter().take_while(|line| is_preamble(line.trimmed())).count()..];

    // The FASTA parser also reads three variants without a `>` header.
    let starts_with_sequence = content.first().is_some_and(|line| is_headerless_record(line.trimmed()));
    let has_name_comment = examined.iter().any(|line| fasta::parse_name_comment(line.trimmed()).is_some());
    let is_seq_file =
        examined.first().is_some_and(|line| line.trimmed().starts_with(';')) && fasta::is_seq_file(&examined);
    let detection = match format {
        Some(format) => Detection::Known(format),
        None if starts_with_sequence || has_name_comment || is_seq_file => Detection::Known(Format::Fasta),
        None => Detection::Unknown(describe_unknown_format(content, file)),
    };
    examined.into_iter().rev().for_each(|line| lines.unread_line(line));
    Ok(detection)
}

/// Returns the format that `line` is specific to, if any.
fn classify_line(line: &str) -> Option<Format> {
    if stockholm::is_markup(line) {
        Some(Format::Stockholm)
    } else if line.starts_with('>') {
        Some(Format::Fasta)
    } else if line.starts_with('{') && line.contains('"') {
        Some(Format::Jsonl)
    } else if ct::is_row(line) {
        Some(Format::Ct)
    } else if bpseq::is_row(line) {
        Some(Format::Bpseq)
    } else {
        table::is_header(line).then_some(Format::Table)
    }
}

/// Whether `line` is a sequence, or a duplex structure, which the FASTA parser rejects with a specific error.
fn is_headerless_record(line: &str) -> bool {
    let text = fasta::extract_bases(line).replace(['Ψ', 'ψ'], "U");
    let is_duplex = text.starts_with(['.', '(']) && text.contains('&');
    is_duplex || bases::is_mostly_bases(&text.replace(['_', '-'], "")) && text.contains(char::is_alphabetic)
}

fn describe_unknown_format(lines: &[Line], file: &str) -> Error {
    let Some(line) = lines.first() else { return Error::in_file(file, "the file is empty, or has only comments") };
    let error = if line.text.contains('\0') {
        LineError::new(line.number, "the file is binary, or UTF-16 with no byte-order mark; save it as UTF-8 text")
    } else if line.trimmed().starts_with(['[', '{']) {
        LineError::new(line.number, "JSON must be in JSON Lines format, with one complete object per line")
    } else if let Some((line_number, header)) = table::find_unrecognized_header(lines) {
        LineError::new(line_number, header.make_missing_column_error("sequence"))
    } else {
        let excerpt = quote_excerpt(line.trimmed());
        let message =
            format!("{excerpt} is not the start of FASTA, dot-bracket, CT, BPSEQ, Stockholm, CSV, TSV or JSONL");
        LineError::new(line.number, message)
    };
    error.into_error(file, None)
}
