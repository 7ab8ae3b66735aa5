//! The output of a parser, and the validation that all formats share.

use std::borrow::Cow;

use super::bases::{self, ALIGNMENT_GAPS, GAP, SequenceError};
use super::error::{LineError, quote_excerpt};
use super::feature_columns::RawFeature;
use crate::constraint::FoldingConstraint;
use crate::{Pair, Split, dot_bracket};

/// The maximum number of records that a parser buffers while it infers a convention of the whole file.
pub const MAX_PENDING_RECORDS: usize = 10_000;

/// A record as parsed, which may be invalid and may lack metadata.
pub struct RawRecord {
    /// The record's first line.
    pub line: u64,
    pub id: Option<String>,
    pub family: Option<String>,
    pub split: Option<Split>,
    pub molecule: Result<Molecule, LineError>,
    pub features: Vec<RawFeature>,
    pub constraint: Option<FoldingConstraint>,
}

impl RawRecord {
    pub fn new(line: u64, id: Option<String>, molecule: Result<Molecule, LineError>) -> RawRecord {
        RawRecord { line, id, family: None, split: None, molecule, features: Vec::new(), constraint: None }
    }
}

/// The text of a sequence or structure, and its first line.
#[derive(Clone, Copy)]
pub struct SourceText<'a> {
    pub line: u64,
    pub text: &'a str,
}

/// Normalized bases, which may include gaps, and valid pairs between them.
pub struct Molecule {
    pub bases: Vec<u8>,
    pub pairs: Option<Vec<Pair>>,
}

impl Molecule {
    /// Creates an unlabelled molecule. See [`bases::normalize_sequence`] for `has_structure`.
    pub fn from_sequence(sequence: SourceText, has_structure: bool) -> Result<Molecule, LineError> {
        if sequence.text.bytes().all(|symbol| symbol == GAP) {
            return Err(LineError::new(sequence.line, "the record has no sequence"));
        }
        let bases = bases::normalize_sequence(sequence.text, has_structure)
            .map_err(|cause| LineError::new(sequence.line, cause))?;
        Ok(Molecule { bases, pairs: None })
    }

    pub fn from_dot_bracket(sequence: SourceText, structure: Option<SourceText>) -> Result<Molecule, LineError> {
        let Some(structure) = structure else { return Molecule::from_sequence(sequence, false) };
        let result = Molecule::from_sequence(sequence, true).and_then(|molecule| {
            let pairs = parse_structure(structure, &molecule.bases)?;
            Ok(Molecule { pairs: Some(pairs), ..molecule })
        });
        // `,` and `:` are valid in a structure, so they have to be checked even if parsing succeeded.
        if (result.is_err() || sequence.text.contains(',') || sequence.text.contains(':'))
            && let Some((index, symbol)) = find_strand_separator(sequence.text, structure.text)
        {
            return Err(LineError::new(structure.line, SequenceError::StrandSeparator { symbol, index }));
        }
        result
    }

    /// `listed_pairs` are 1-based and in any order. A pair may be listed in both orientations.
    pub fn from_pair_list(sequence: SourceText, listed_pairs: &[Pair]) -> Result<Molecule, LineError> {
        let mut molecule = Molecule::from_sequence(sequence, false)?;
        let length = molecule.bases.len();
        let mut pairs: Vec<Pair> = listed_pairs.iter().map(|&(i, j)| (i.min(j), i.max(j))).collect();
        pairs.sort_unstable();
        pairs.dedup();
        let mut is_paired = vec![false; length + 1];
        for &(i, j) in &pairs {
            if i == 0 || j as usize > length {
                let message = format!("the pair [{i}, {j}] is outside the sequence, whose bases are 1 to {length}");
                return Err(LineError::new(sequence.line, message));
            }
            for index in [i, j] {
                if std::mem::replace(&mut is_paired[index as usize], true) {
                    return Err(LineError::new(sequence.line, format!("base {index} is paired twice")));
                }
            }
        }
        molecule.pairs = Some(pairs.into_iter().map(|(i, j)| (i - 1, j - 1)).collect());
        Ok(molecule)
    }

    /// Replaces the gap symbols that only alignments use with [`GAP`].
    pub fn normalize_alignment_gaps(&mut self) {
        self.bases.iter_mut().filter(|base| ALIGNMENT_GAPS.contains(base)).for_each(|base| *base = GAP);
    }

    /// Removes the gaps, and every pair that has a gap on either side.
    pub fn remove_gaps(self) -> Molecule {
        let mut bases = Vec::new();
        let mut new_indices = Vec::with_capacity(self.bases.len());
        for base in self.bases {
            new_indices.push((base != GAP).then_some(bases.len() as u32));
            bases.extend((base != GAP).then_some(base));
        }
        let remap_pair = |&(i, j): &Pair| new_indices[i as usize].zip(new_indices[j as usize]);
        Molecule { bases, pairs: self.pairs.map(|pairs| pairs.iter().filter_map(remap_pair).collect()) }
    }
}

/// Whether `text` is a folding constraint of ViennaRNA (`x`, `|`) or CONTRAfold (`?`) instead of a structure.
pub fn is_constraint(text: &str) -> bool {
    b"x|?".iter().any(|symbol| text.as_bytes().contains(symbol))
        && text.bytes().all(|symbol| b".x|?()<>[]".contains(&symbol))
}

pub fn make_length_error(line: u64, max_length: usize) -> LineError {
    LineError::new(line, format!("the sequence is longer than the limit of {max_length} bases"))
}

fn parse_structure(SourceText { line, text }: SourceText, bases: &[u8]) -> Result<Vec<Pair>, LineError> {
    if is_constraint(text) {
        let message = format!(
            "{} is a folding constraint, not a structure or a sequence; remove it, or use `predict --constraint`",
            quote_excerpt(text)
        );
        return Err(LineError::new(line, message));
    }
    let symbol_count = text.chars().count();
    if symbol_count != bases.len() {
        return Err(LineError::new(
            line,
            format!("the structure has {symbol_count} characters for {} bases", bases.len()),
        ));
    }
    // `RNAfold -g` prints `+` for each G of a quadruplex, which is not in a base pair.
    let mut structure = Cow::from(text);
    if text.contains('+') {
        let replace_quadruplex = |(symbol, &base)| if symbol == '+' && base == b'G' { '.' } else { symbol };
        structure = text.chars().zip(bases).map(replace_quadruplex).collect();
    }
    dot_bracket::parse(&structure).map_err(|cause| LineError::new(line, cause))
}

/// Finds `&` in the structure, or another separator at the same index of both the sequence and the structure.
fn find_strand_separator(sequence: &str, structure: &str) -> Option<(usize, char)> {
    let mut bases = sequence.chars();
    structure
        .chars()
        .enumerate()
        .find(|&(_, symbol)| (bases.next() == Some(symbol) && "+,:;|/".contains(symbol)) || symbol == '&')
}
