//! Reads records from files, directories, archives and standard input. A file's format is detected from its content.
//!
//! The modules form a pipeline:
//!
//! 1. `input` decompresses a stream, and traverses directories and archives.
//! 2. `detect` selects the parser of a text file.
//! 3. The parser (`fasta`, `ct`, `bpseq`, `stockholm`, `table`, `jsonl` or `parquet`) produces `RawRecord`s.
//! 4. The file's `RecordSink` validates them, adds their per-base features and applies the [`Options`].
//! 5. The input's `Collector` passes [`Event`]s to the caller.

mod archive;
mod bases;
mod bpseq;
mod collector;
mod columns;
mod constrained_fasta;
mod csv_fields;
mod ct;
mod detect;
mod directory;
mod error;
mod fasta;
mod feature_columns;
mod feature_files;
mod feature_sink;
mod gap_resolver;
mod input;
mod jsonl;
mod lines;
mod modified_bases;
mod options;
mod origin;
mod pair_table;
mod parquet;
mod program_output;
mod raw_record;
mod record_sink;
mod rows;
mod sequence;
mod size_limit;
mod split_name;
mod stockholm;
mod table;

use std::io::Read;
use std::ops::ControlFlow;
use std::path::Path;

pub use collector::{Event, Summary};
pub use columns::is_reserved_column;
pub use error::Error;
pub use options::{DEFAULT_MAX_LENGTH, DEFAULT_MAX_UNPACKED_BYTES, Format, GeneratedIds, Options, UNNAMED_SUFFIX};
pub use sequence::{ParseSequenceError, parse_sequence};

use collector::Collector;
use origin::FileOrigin;

/// Reads a file, a directory, an archive or, for the path `-`, standard input. `name` identifies the input in messages.
///
/// Records are streamed to `on_event` in a deterministic order until it returns `Break`. An input without records is an
/// error.
pub fn read_path(
    path: &Path,
    name: &str,
    options: &Options,
    on_event: &mut dyn FnMut(Event) -> ControlFlow<()>,
) -> Result<Summary, Error> {
    if path == Path::new("-") {
        return read_stream(&mut std::io::stdin().lock(), if name == "-" { "stdin" } else { name }, options, on_event);
    }
    Collector::collect_input(name, options, on_event, |collector| {
        if path.is_dir() {
            input::read_directory(path, name, collector)
        } else {
            input::read_single_file(path, &FileOrigin::new(name), collector)
        }
    })
}

/// As [`read_path`], for the bytes of one file or archive.
pub fn read_stream(
    reader: &mut dyn Read,
    name: &str,
    options: &Options,
    on_event: &mut dyn FnMut(Event) -> ControlFlow<()>,
) -> Result<Summary, Error> {
    Collector::collect_input(name, options, on_event, |collector| {
        input::read_stream(reader, &FileOrigin::new(name), collector)
    })
}
