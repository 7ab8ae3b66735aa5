//! The column names that CSV, TSV, JSONL and Parquet share.

use super::error::quote_excerpt;

/// One value each for id, sequence, structure, pairs, family and split, in that order.
pub type ByColumn<T> = [T; 6];

// Indices into `ByColumn`.
pub const ID: usize = 0;
pub const SEQUENCE: usize = 1;
const STRUCTURE: usize = 2;
const PAIRS: usize = 3;
pub const FAMILY: usize = 4;

/// The accepted names of each column, in lowercase and without punctuation. An earlier name takes precedence.
const ALIASES: ByColumn<&[&str]> = [
    &["id", "name", "sequenceid", "seqid", "rnaid", "identifier", "sequencename", "accession"],
    &["sequence", "seq", "rnasequence", "sequences", "sequence53"],
    &["structure", "dotbracket", "secondarystructure", "dbn", "struct", "ss", "structures", "secstruct"],
    &["pairs", "basepairs"],
    &["family", "rnafamily"],
    &["split", "partition"],
];

/// The reason that a header cannot be mapped to the known columns. Indices are 0-based.
#[derive(Debug, thiserror::Error)]
pub enum ColumnError {
    #[error("no column is named \"{name}\"; the columns are {}", .quoted_names.join(", "))]
    Missing { name: &'static str, quoted_names: Vec<String> },
    #[error("columns {} and {} are both named \"{name}\"; rename one", .first_index + 1, .second_index + 1)]
    Duplicate { name: String, first_index: usize, second_index: usize },
}

/// The column names of one table, or the keys of one JSON object.
pub struct Header {
    names: Vec<String>,
    normalized_names: Vec<String>,
}

impl Header {
    pub fn new(names: Vec<String>) -> Header {
        Header { normalized_names: names.iter().map(|name| normalize_name(name)).collect(), names }
    }

    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// Whether `names` are this header's, ignoring case and punctuation.
    pub fn matches_names(&self, names: &[String]) -> bool {
        names.len() == self.names.len()
            && names.iter().zip(&self.normalized_names).all(|(name, expected)| normalize_name(name) == *expected)
    }

    pub fn has_sequence(&self) -> bool {
        self.find_alias(ALIASES[SEQUENCE]).is_some()
    }

    /// Whether there is a structure column or a pairs column.
    pub fn has_structure(&self) -> bool {
        self.find_alias(ALIASES[STRUCTURE]).or(self.find_alias(ALIASES[PAIRS])).is_some()
    }

    pub fn count_known_columns(&self) -> usize {
        ALIASES.iter().filter(|aliases| self.find_alias(aliases).is_some()).count()
    }

    /// Returns the index of each known column. Fails if the sequence column is missing or a name is duplicated.
    pub fn find_columns(&self) -> Result<ByColumn<Option<usize>>, ColumnError> {
        if !self.has_sequence() {
            return Err(self.make_missing_column_error("sequence"));
        }
        let mut columns = ByColumn::default();
        for (column, aliases) in columns.iter_mut().zip(ALIASES) {
            let Some(name) = self.find_alias(aliases) else { continue };
            let mut indices = (0..self.names.len()).filter(|&index| self.normalized_names[index] == name);
            *column = indices.next();
            if let Some((first_index, second_index)) = column.zip(indices.next()) {
                return Err(ColumnError::Duplicate { name: name.into(), first_index, second_index });
            }
        }
        Ok(columns)
    }

    /// Iterates over the indices of the columns whose names are not reserved.
    pub fn iter_unknown_columns(&self) -> impl Iterator<Item = usize> {
        (0..self.names.len()).filter(|&index| !is_alias(&self.normalized_names[index]))
    }

    pub fn make_missing_column_error(&self, name: &'static str) -> ColumnError {
        ColumnError::Missing { name, quoted_names: self.names.iter().map(|name| quote_excerpt(name)).collect() }
    }

    fn find_alias(&self, aliases: &[&'static str]) -> Option<&'static str> {
        aliases.iter().copied().find(|alias| self.normalized_names.iter().any(|name| name == alias))
    }
}

/// Whether `name` is that of a record's ID, sequence, structure, pairs, family or split. It cannot be a feature's.
pub fn is_reserved_column(name: &str) -> bool {
    is_alias(&normalize_name(name))
}

fn is_alias(normalized_name: &str) -> bool {
    ALIASES.iter().any(|aliases| aliases.contains(&normalized_name))
}

fn normalize_name(name: &str) -> String {
    name.chars().filter(|symbol| symbol.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}
