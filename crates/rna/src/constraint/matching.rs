//! Finds a partner for each base that must be paired, by augmenting paths.
//!
//! Purines pair only with pyrimidines, so the graph of possible pairs is bipartite, and a base that no path reaches
//! cannot be paired together with those before it.

use std::collections::{HashMap, VecDeque};

use super::{ConstraintError, FoldingConstraint};
use crate::Pair;
use crate::decode::is_allowed_pair;
use crate::record::build_partner_table;

/// The number of pairs that one search may examine, which takes about a second. The worst case is cubic without it.
const MAX_EXAMINED_PAIRS: usize = 1 << 28;

pub struct Matching<'a> {
    constraint: &'a FoldingConstraint,
    sequence: &'a [u8],
    partners: Vec<Option<usize>>,
    examined_pair_count: usize,
}

impl<'a> Matching<'a> {
    /// `constraint` must allow each of `pairs`.
    pub fn new(constraint: &'a FoldingConstraint, sequence: &'a [u8], pairs: &[Pair]) -> Self {
        Self { constraint, sequence, partners: build_partner_table(sequence.len(), pairs), examined_pair_count: 0 }
    }

    /// Returns the sorted pairs, after changing them until every base that requires a partner has one.
    pub fn pair_required_bases(mut self) -> Result<Vec<Pair>, ConstraintError> {
        for index in 0..self.sequence.len() {
            if self.constraint.requires_partner(index) && self.partners[index].is_none() {
                self.augment_from(index)?;
            }
        }
        let pairs = self.partners.iter().enumerate().filter_map(|(i, j)| Some((i as u32, (*j)? as u32)));
        Ok(pairs.filter(|(i, j)| i < j).collect())
    }

    /// Searches breadth-first for a path that ends at an unpaired base, or at one whose partner may become unpaired.
    fn augment_from(&mut self, root: usize) -> Result<(), ConstraintError> {
        // For each base that was reached as a possible partner, the base from which it was reached.
        let mut predecessors = HashMap::new();
        let mut queue = VecDeque::from([root]);
        while let Some(base) = queue.pop_front() {
            let unpaired = self.find_partner(base, |partners, other| partners[other].is_none())?;
            let constraint = self.constraint;
            let end = match unpaired {
                Some(other) => Some(other),
                None => self.find_partner(base, |partners, other| match partners[other] {
                    Some(current_partner) if constraint.requires_partner(current_partner) => {
                        predecessors.entry(other).or_insert_with(|| {
                            queue.push_back(current_partner);
                            base
                        });
                        false
                    }
                    _ => true,
                })?,
            };
            if let Some(end) = end {
                predecessors.insert(end, base);
                self.flip_path(end, &predecessors);
                return Ok(());
            }
        }
        let [base, symbol] = [self.sequence, self.constraint.notation.as_bytes()].map(|text| char::from(text[root]));
        Err(ConstraintError::NoPartner { base, position: root + 1, symbol })
    }

    /// Returns the nearest possible partner of `base` that `is_accepted` accepts.
    fn find_partner(
        &mut self,
        base: usize,
        mut is_accepted: impl FnMut(&[Option<usize>], usize) -> bool,
    ) -> Result<Option<usize>, ConstraintError> {
        let length = self.sequence.len();
        for other in (1..length).flat_map(|span| [base + span, base.wrapping_sub(span)]).filter(|&other| other < length)
        {
            self.examined_pair_count += 1;
            if is_allowed_pair(self.sequence, (base as u32, other as u32))
                && self.constraint.allows_pair(base.min(other), base.max(other))
                && is_accepted(&self.partners, other)
            {
                return Ok(Some(other));
            }
            if self.examined_pair_count > MAX_EXAMINED_PAIRS {
                return Err(ConstraintError::TooComplex);
            }
        }
        Ok(None)
    }

    fn flip_path(&mut self, end: usize, predecessors: &HashMap<usize, usize>) {
        if let Some(released) = self.partners[end] {
            self.partners[released] = None;
        }
        let mut next = Some(end);
        while let Some(other) = next {
            let base = predecessors[&other];
            self.partners[other] = Some(base);
            next = self.partners[base].replace(other);
        }
    }
}
