//! The options of the readers.

use crate::Split;

/// The default of [`Options::max_length`], in bases.
pub const DEFAULT_MAX_LENGTH: usize = 1_000_000;
/// The default of [`Options::max_unpacked_bytes`]: 2 GiB.
pub const DEFAULT_MAX_UNPACKED_BYTES: u64 = 2 << 30;
/// The suffix of each id that [`GeneratedIds::Marked`] generates.
pub const UNNAMED_SUFFIX: &str = " (unnamed)";

/// A text format that can be read. Parquet and archives are always detected by their magic numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// FASTA, dot-bracket and bpRNA's `.st`, which differ only in what follows the sequence.
    Fasta,
    /// Connectivity tables.
    Ct,
    /// One row of index, base and partner per base.
    Bpseq,
    /// Stockholm alignments.
    Stockholm,
    /// CSV or TSV.
    Table,
    /// JSON Lines.
    Jsonl,
}

/// How an id is generated for a record that has none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GeneratedIds {
    /// From the file name and the record's position in the file: `set`, `set_2`, `set_3`.
    Index,
    /// As `Index`, followed by [`UNNAMED_SUFFIX`].
    Marked,
    /// From a hash of the sequence, which does not depend on the order of the records. The only record of a file that
    /// is not a table is named after the file.
    Content,
}

/// The options of [`read_path`](super::read_path) and [`read_stream`](super::read_stream). Unless stated otherwise, the
/// default is `None`, `false` or empty.
#[derive(Clone, Debug)]
pub struct Options {
    /// The family of every record, overriding the input's.
    pub family: Option<String>,
    /// Whether a record without a stated family has none, instead of the one that its path implies.
    pub ignore_path_families: bool,
    /// The split of every record, overriding the input's.
    pub split: Option<Split>,
    /// The split of the records for which neither the input nor its name states one.
    pub default_split: Option<Split>,
    /// How missing ids are generated. The default is [`GeneratedIds::Index`].
    pub generated_ids: GeneratedIds,
    /// Whether an invalid record is reported as [`Event::Skipped`](super::Event::Skipped) instead of ending the read.
    pub skip_invalid: bool,
    /// Whether a record without a structure is invalid.
    pub require_structure: bool,
    /// Whether a record with the id of an earlier one is invalid. Otherwise both are kept, with a warning.
    pub require_unique_ids: bool,
    /// The maximum length of a valid sequence, in bases. The default is [`DEFAULT_MAX_LENGTH`].
    pub max_length: usize,
    /// The maximum total size of an input's decompressed data. The default is [`DEFAULT_MAX_UNPACKED_BYTES`].
    pub max_unpacked_bytes: u64,
    /// Whether the line below a sequence is a [folding constraint](crate::constraint) instead of a structure. Every
    /// file must then be FASTA.
    pub constraints: bool,
    /// The format of every text file. `None` detects each file's format.
    pub format: Option<Format>,
    /// The [normalized](crate::features::normalize_name) names of the per-base features to read, from the column `NAME`
    /// or else from the file `ID.NAME` next to the record's. A record may lack them, but invalid values invalidate it.
    pub features: Vec<String>,
    /// Whether every other column of per-base numbers, and every `.shape`, `.dms` and `.cmct` file, is read as a feature
    /// too. Invalid values in those are skipped with a warning.
    pub detects_features: bool,
}

impl Options {
    pub(super) fn reads_features(&self) -> bool {
        self.detects_features || !self.features.is_empty()
    }
}

impl Default for Options {
    fn default() -> Self {
        Options {
            family: None,
            ignore_path_families: false,
            split: None,
            default_split: None,
            generated_ids: GeneratedIds::Index,
            skip_invalid: false,
            require_structure: false,
            require_unique_ids: false,
            max_length: DEFAULT_MAX_LENGTH,
            max_unpacked_bytes: DEFAULT_MAX_UNPACKED_BYTES,
            constraints: false,
            format: None,
            features: Vec::new(),
            detects_features: false,
        }
    }
}
