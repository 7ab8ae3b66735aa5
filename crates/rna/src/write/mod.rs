//! Writes records in the formats that [`read`](crate::read) accepts, and writes pair probabilities and drawings.

mod csv;
mod feature_file;
mod file_name;
pub mod probabilities;
pub mod svg;
mod text;

use std::io::{self, Write};

pub use csv::{CsvColumns, escape_csv_field};
pub use feature_file::write_feature_file;
pub use file_name::make_file_name;

use crate::{Record, dot_bracket};

/// An output format for records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// A header line, the sequence, and the structure if there is one.
    DotBracket,
    /// A connectivity table.
    Ct,
    /// One row of index, base and partner per base.
    Bpseq,
    /// CSV with the given columns, and structures in dot-bracket notation.
    Csv(CsvColumns),
    /// JSON Lines, with 1-based pairs and a key for each per-base feature.
    Jsonl,
    /// FASTA, with ids and sequences only.
    Fasta,
}

/// An error in writing a record.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The record has no structure, and the format cannot distinguish that from an unpaired structure.
    #[error("record {id:?} has no structure, and this format would show it as unpaired; use FASTA, CSV or JSONL")]
    Unlabelled {
        /// The record's id.
        id: String,
    },
    /// The structure cannot be written in dot-bracket notation.
    #[error("cannot write record {id:?}")]
    Notation {
        /// The record's id.
        id: String,
        /// The formatting error.
        #[source]
        source: dot_bracket::Error,
    },
    /// The writer failed.
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Format {
    /// Writes the header that precedes the first record, if the format has one.
    pub fn write_header(self, output: &mut impl Write) -> io::Result<()> {
        self.write_header_with_features(output, &[])
    }

    /// As [`Self::write_header`]. CSV also gets a column for each of `feature_names`.
    pub fn write_header_with_features(self, output: &mut impl Write, feature_names: &[String]) -> io::Result<()> {
        if let Format::Csv(columns) = self { csv::write_header(output, columns, feature_names) } else { Ok(()) }
    }

    /// Writes one record.
    pub fn write_record(self, output: &mut impl Write, record: &Record) -> Result<(), Error> {
        self.write_record_with_features(output, record, &[])
    }

    /// As [`Self::write_record`], after a header with `feature_names`.
    pub fn write_record_with_features(
        self,
        output: &mut impl Write,
        record: &Record,
        feature_names: &[String],
    ) -> Result<(), Error> {
        let require_pairs = || record.pairs.as_deref().ok_or_else(|| Error::Unlabelled { id: record.id.clone() });
        let format_structure = || {
            let structure = record.pairs.as_deref().map(|pairs| dot_bracket::format(record.sequence.len(), pairs));
            structure.transpose().map_err(|source| Error::Notation { id: record.id.clone(), source })
        };
        match self {
            Format::DotBracket => text::write_dot_bracket(output, record, format_structure()?.as_deref())?,
            Format::Ct => text::write_ct(output, record, require_pairs()?)?,
            Format::Bpseq => text::write_bpseq(output, record, require_pairs()?)?,
            Format::Csv(columns) => {
                csv::write_record(output, columns, feature_names, record, format_structure()?.as_deref())?
            }
            Format::Jsonl => text::write_jsonl(output, record)?,
            Format::Fasta => text::write_fasta(output, record)?,
        }
        Ok(())
    }
}
