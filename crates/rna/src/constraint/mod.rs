//! Hard constraints on a predicted structure, in the notation of `RNAfold -C --enforceConstraint`.
//!
//! | Symbol | The base |
//! | --- | --- |
//! | `.` | is unconstrained |
//! | `x` | is unpaired |
//! | `\|` | is paired |
//! | `<`, `>` | pairs with a later base, or with an earlier one |
//! | `(`, `)` | pairs with the matching bracket. No other pair crosses this *forced* pair |

mod decoding;
mod matching;

use serde::{Deserialize, Serialize};

use self::matching::Matching;
use crate::Pair;
use crate::decode::{MIN_SPAN, can_pair};

/// The constraint on each base of one sequence. It is serialized as its notation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct FoldingConstraint {
    /// ASCII.
    notation: String,
    /// Sorted.
    forced_pairs: Vec<Pair>,
    /// For the boundary before each base, and for the last one: the 1-based position that opens the innermost forced
    /// pair around it, or 0.
    regions: Vec<u32>,
}

/// A constraint is malformed, or no structure satisfies it. Positions are 1-based.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ConstraintError {
    /// A character is not part of the notation.
    #[error("{symbol:?} at position {position} of the constraint is not one of . x | < > ( )")]
    UnknownSymbol {
        /// The character.
        symbol: char,
        /// Its position.
        position: usize,
    },
    /// A parenthesis has no counterpart.
    #[error("{symbol:?} at position {position} of the constraint has no matching parenthesis")]
    Unmatched {
        /// The parenthesis.
        symbol: char,
        /// Its position.
        position: usize,
    },
    /// The constraint does not have one character per base.
    #[error("the constraint has {symbol_count} characters for {base_count} bases")]
    Length {
        /// The length of the constraint.
        symbol_count: usize,
        /// The length of the sequence.
        base_count: usize,
    },
    /// A forced pair is not AU, GC or GU.
    #[error("the constraint pairs {}{} with {}{}, but only AU, GC and GU pairs are possible",
        bases[0], positions[0], bases[1], positions[1])]
    NoncanonicalPair {
        /// The two bases.
        bases: [char; 2],
        /// Their positions.
        positions: [usize; 2],
    },
    /// A forced pair encloses too few bases for a hairpin loop.
    #[error("the constraint pairs positions {} and {}, but a pair must enclose at least {} bases",
        positions[0], positions[1], MIN_SPAN - 1)]
    ShortHairpin {
        /// The positions of the two bases.
        positions: [usize; 2],
    },
    /// A base must be paired, and every possible partner is excluded or needed by another such base.
    #[error("the constraint requires {base}{position} to be paired ({symbol}), but leaves it no possible partner")]
    NoPartner {
        /// The base.
        base: char,
        /// Its position.
        position: usize,
        /// Its constraint.
        symbol: char,
    },
    /// The search for partners reached its limit, or its result has more crossing pairs than can be written.
    #[error("too many `|`, `<` and `>` of the constraint compete for partners; name their pairs with parentheses")]
    TooComplex,
}

impl FoldingConstraint {
    /// Parses `notation`, and checks that some structure of the normalized `sequence` satisfies it.
    pub fn parse(sequence: &[u8], notation: &str) -> Result<Self, ConstraintError> {
        let constraint = Self::try_from(notation.to_owned())?;
        constraint.check_feasible(sequence)?;
        Ok(constraint)
    }

    /// Returns the notation.
    pub fn as_str(&self) -> &str {
        &self.notation
    }

    /// Fails unless some structure of `sequence` satisfies this constraint.
    pub fn check_feasible(&self, sequence: &[u8]) -> Result<(), ConstraintError> {
        if self.notation.len() != sequence.len() {
            return Err(ConstraintError::Length { symbol_count: self.notation.len(), base_count: sequence.len() });
        }
        for &(i, j) in &self.forced_pairs {
            let positions = [i, j].map(|index| index as usize + 1);
            let bases = [i, j].map(|index| sequence[index as usize]);
            if j - i < MIN_SPAN {
                return Err(ConstraintError::ShortHairpin { positions });
            } else if !can_pair(bases[0], bases[1]) {
                return Err(ConstraintError::NoncanonicalPair { bases: bases.map(char::from), positions });
            }
        }
        Matching::new(self, sequence, &self.forced_pairs).pair_required_bases().map(drop)
    }

    /// Whether every base is unconstrained.
    pub fn is_unconstrained(&self) -> bool {
        self.notation.bytes().all(|symbol| symbol == b'.')
    }

    /// Whether the sorted `pairs` satisfy this constraint.
    pub fn is_satisfied_by(&self, pairs: &[Pair]) -> bool {
        let paired_bases = pairs.iter().flat_map(|&(i, j)| [i as usize, j as usize]);
        let required_count = (0..self.notation.len()).filter(|&index| self.requires_partner(index)).count();
        pairs.iter().all(|&(i, j)| self.allows_pair(i as usize, j as usize))
            && paired_bases.filter(|&index| self.requires_partner(index)).count() == required_count
    }

    /// Whether the constraint permits the pair `i < j`. It does not examine the bases.
    pub(crate) fn allows_pair(&self, i: usize, j: usize) -> bool {
        let symbols = self.notation.as_bytes();
        !matches!(symbols[i], b'x' | b'>' | b')')
            && !matches!(symbols[j], b'x' | b'<' | b'(')
            && self.is_balanced(i, j)
            && self.regions[i + 1] == self.regions[j]
    }

    /// Whether the bases `i..=j` include both or neither of the bases of each forced pair.
    pub(crate) fn is_balanced(&self, i: usize, j: usize) -> bool {
        self.regions[i] == self.regions[j + 1]
    }

    /// Whether the base at `index` must be paired.
    pub(crate) fn requires_partner(&self, index: usize) -> bool {
        !matches!(self.notation.as_bytes()[index], b'.' | b'x')
    }

    /// Returns the first base of the forced pair that ends at `j`, if there is one.
    pub(crate) fn get_forced_opening(&self, j: usize) -> Option<usize> {
        (self.notation.as_bytes()[j] == b')').then(|| self.regions[j] as usize - 1)
    }
}

/// Checks only the notation. [`FoldingConstraint::parse`] also checks it against the sequence.
impl TryFrom<String> for FoldingConstraint {
    type Error = ConstraintError;

    fn try_from(notation: String) -> Result<Self, ConstraintError> {
        let mut open_positions = Vec::new();
        let mut forced_pairs = Vec::new();
        let mut regions = vec![0];
        for (symbol, position) in notation.chars().zip(1..) {
            match symbol {
                '(' => open_positions.push(position as u32),
                ')' => {
                    let opening = open_positions.pop().ok_or(ConstraintError::Unmatched { symbol, position })?;
                    forced_pairs.push((opening - 1, position as u32 - 1));
                }
                '.' | 'x' | '|' | '<' | '>' => {}
                _ => return Err(ConstraintError::UnknownSymbol { symbol, position }),
            }
            regions.push(open_positions.last().copied().unwrap_or(0));
        }
        if let Some(&position) = open_positions.first() {
            return Err(ConstraintError::Unmatched { symbol: '(', position: position as usize });
        }
        forced_pairs.sort_unstable();
        Ok(Self { notation, forced_pairs, regions })
    }
}

impl From<FoldingConstraint> for String {
    fn from(constraint: FoldingConstraint) -> Self {
        constraint.notation
    }
}
