//! The Boltzmann weight of each loop and pair of one sequence. Both neighbors of a helix end always contribute, as with
//! ViennaRNA's `--dangles=2`.

use std::ops::Range;

use super::MIN_SPAN;
use super::energy_tables::{
    COMPOSITION_BIN_COUNT, ContextTables, EnergyTables, Factor, HAIRPIN_BIN_COUNT, Mismatch, TERMINAL_BIN_COUNT,
};
use super::parameters::{Parameters, get_length_scale};

/// The maximum number of unpaired bases in a bulge or an interior loop.
pub const MAX_LOOP_SIZE: usize = 30;
/// The interior loops that have their own tables, as the number of unpaired bases on each side.
pub const SMALL_LOOPS: [[usize; 2]; 9] = [[0, 0], [0, 1], [1, 0], [1, 1], [1, 2], [2, 1], [2, 2], [2, 3], [3, 2]];
/// All other interior loops are bulges, 1 × n loops or generic loops. The weight of each is the product of a factor for
/// its size and a factor for each of its two helix ends.
pub const LARGE_KIND_COUNT: usize = 3;

/// The loop weights for one sequence.
pub struct EnergyModel<'a, W = f64> {
    sequence: &'a [u8],
    max_span: usize,
    positions: Vec<Position>,
    /// For each base, the indices of the bases that can pair with it, in ascending order.
    partners: [Vec<usize>; 4],
    pub parameters: &'a Parameters<W>,
    tables: &'a EnergyTables<W>,
    context: Option<&'a ContextTables<W>>,
    /// For each base, its factor as the first and as the second base of a pair. Empty without `context`.
    base_weights: Vec<[W; 2]>,
    /// The bin of the sequence's GC content.
    composition_bin: usize,
}

/// An enum, so that indexing a table with it needs no bounds check.
#[derive(Clone, Copy)]
enum Base {
    A,
    C,
    G,
    U,
}

#[derive(Clone, Copy)]
enum PairType {
    Cg,
    Gc,
    Gu,
    Ug,
    Au,
    Ua,
}

/// A base and its neighbors. A nonstandard base, and the neighbor beyond either end, counts as A.
#[derive(Clone, Copy)]
struct Position {
    base: Base,
    previous: Base,
    next: Base,
}

/// A pair in its orientation relative to a loop, with the first and the last base of that loop in 5' to 3' order.
#[derive(Clone, Copy)]
pub struct HelixEnd {
    pair: usize,
    first: usize,
    last: usize,
}

fn parse_base(letter: u8) -> Option<Base> {
    b"ACGU".iter().position(|&known| known == letter).map(|index| [Base::A, Base::C, Base::G, Base::U][index])
}

impl<'a, W: Factor> EnergyModel<'a, W> {
    /// `max_span` limits the lists of partners.
    pub fn new(sequence: &'a [u8], max_span: usize, parameters: &'a Parameters<W>) -> Self {
        let get_base = |index: usize| sequence.get(index).copied().and_then(parse_base).unwrap_or(Base::A);
        let positions = (0..sequence.len())
            .map(|i| Position { base: get_base(i), previous: get_base(i.wrapping_sub(1)), next: get_base(i + 1) })
            .collect();
        let partners = PAIR_TYPES.map(|types| {
            let can_pair = |&i: &usize| parse_base(sequence[i]).is_some_and(|base| types[base as usize].is_some());
            (0..sequence.len()).filter(can_pair).collect()
        });
        let tables = &parameters.tables;
        let context = tables.context.as_deref();
        let base_weights = context.map_or_default(|context| {
            let get_weights = |i: usize| {
                let [a, b, c, d, e] = std::array::from_fn(|offset| get_base((i + offset).wrapping_sub(2)) as usize);
                context.paired_base.each_ref().map(|table| table[a][b][c][d][e])
            };
            (0..sequence.len()).map(get_weights).collect()
        });
        let gc_count = sequence.iter().filter(|base| b"GC".contains(base)).count();
        let composition_bin = gc_count * COMPOSITION_BIN_COUNT / (sequence.len() + 1);
        Self { sequence, max_span, positions, partners, parameters, tables, context, base_weights, composition_bin }
    }

    /// The indices `i < j` that can pair with `j`, in ascending order of span.
    pub fn get_upstream_partners(&self, j: usize) -> impl Iterator<Item = usize> {
        self.get_partners(j, j.saturating_sub(self.max_span)..(j + 1).saturating_sub(MIN_SPAN)).iter().rev().copied()
    }

    /// The indices `j > i` that can pair with `i`, in ascending order of span. Empty if `i` is out of bounds.
    pub fn get_downstream_partners(&self, i: usize) -> impl Iterator<Item = usize> {
        self.get_partners(i, i + MIN_SPAN..i + self.max_span + 1).iter().copied()
    }

    fn get_partners(&self, index: usize, range: Range<usize>) -> &[usize] {
        let Some(base) = self.sequence.get(index).copied().and_then(parse_base) else { return &[] };
        let partners = &self.partners[base as usize];
        &partners[partners.partition_point(|&i| i < range.start)..partners.partition_point(|&i| i < range.end)]
    }

    /// The pair `i < j` from inside, or the pair `j < i` from outside. For bases that cannot pair, it returns a valid
    /// table index, so that callers can multiply by the pair's zero sum instead of branching.
    #[inline(always)]
    pub fn get_helix_end(&self, i: usize, j: usize) -> HelixEnd {
        let opening = self.positions[i];
        let closing = self.positions[j];
        let pair = PAIR_TYPES[opening.base as usize][closing.base as usize].unwrap_or(PairType::Cg);
        HelixEnd { pair: pair as usize, first: opening.next as usize, last: closing.previous as usize }
    }

    /// The factor of the pair `i < j`, regardless of the loops around it. `end` is the pair from inside.
    #[inline(always)]
    pub fn get_pair_weight(&self, i: usize, j: usize, end: HelixEnd) -> W {
        self.apply_context(W::ONE, |context| {
            self.base_weights[i][0]
                * self.base_weights[j][1]
                * context.composition[self.composition_bin][end.pair]
                * context.span[get_span_bin(j - i)]
        })
    }

    #[inline(always)]
    pub fn get_hairpin_weight(&self, i: usize, j: usize, end: HelixEnd) -> W {
        let tables = self.tables;
        let size_weights = &self.parameters.hairpin_weights;
        let bases = &self.sequence[i..=j];
        let mut special = tables.special_hairpins.iter().take_while(|(motif, _)| motif.len() <= bases.len());
        let weight = match (bases.len() <= 8).then(|| special.find(|(motif, _)| motif.as_bytes() == bases)).flatten() {
            Some((_, weight)) => weight.scale(get_length_scale(bases.len())),
            None if bases.len() == 5 => size_weights[3] * self.get_terminal_weight(end),
            None => {
                size_weights.get(bases.len() - 2).map_or(W::ONE.scale(0.0), |weight| *weight)
                    * end.get_mismatch_weight(&tables.mismatch_hairpin)
            }
        };
        self.apply_context(weight, |context| {
            let second = self.positions[i + 1].next as usize;
            let second_last = self.positions[j - 1].previous as usize;
            let size_bin = (j - i - MIN_SPAN).min(HAIRPIN_BIN_COUNT - 1);
            context.hairpin_bases[size_bin][end.first][second][second_last][end.last]
        })
    }

    /// The weight of the interior loop with `sides`, which must be one of [`SMALL_LOOPS`].
    #[inline(always)]
    pub fn get_small_loop_weight(&self, sides: [usize; 2], outer: HelixEnd, inner: HelixEnd) -> W {
        let tables = self.tables;
        let get_one_by_two = |a: HelixEnd, b: HelixEnd| tables.one_by_two[a.pair][b.pair][a.first][b.first][a.last];
        let weight = match sides {
            [0, 0] => tables.stack[outer.pair][inner.pair],
            [0, 1] | [1, 0] => self.apply_context(tables.stack[outer.pair][inner.pair] * tables.bulge[1], |context| {
                context.bulged_base[sides[1]][outer.pair][inner.pair][[outer.first, outer.last][sides[1]]]
            }),
            [1, 1] => tables.one_by_one[outer.pair][inner.pair][outer.first][outer.last],
            [1, 2] => get_one_by_two(outer, inner),
            [2, 1] => get_one_by_two(inner, outer),
            [2, 2] => tables.two_by_two[outer.pair][inner.pair][outer.first][inner.last][inner.first][outer.last],
            _ => {
                let mismatch = &tables.mismatch_two_by_three;
                tables.interior[5]
                    * tables.asymmetry
                    * outer.get_mismatch_weight(mismatch)
                    * inner.get_mismatch_weight(mismatch)
            }
        };
        weight.scale(get_length_scale(sides[0] + sides[1] + 2))
    }

    /// The factor that either end of a large loop contributes, for each kind.
    #[inline(always)]
    pub fn get_large_loop_weights(&self, end: HelixEnd) -> [W; LARGE_KIND_COUNT] {
        [
            self.apply_context(self.get_terminal_weight(end), |context| {
                end.get_mismatch_weight(&context.mismatch_bulge)
            }),
            end.get_mismatch_weight(&self.tables.mismatch_one_by_many),
            end.get_mismatch_weight(&self.tables.mismatch_interior),
        ]
    }

    /// The weight of any bulge or interior loop with `sides`, which have at most [`MAX_LOOP_SIZE`] bases in total.
    pub fn get_interior_loop_weight(&self, sides: [usize; 2], outer: HelixEnd, inner: HelixEnd) -> W {
        if SMALL_LOOPS.contains(&sides) {
            return self.get_small_loop_weight(sides, outer, inner);
        }
        let kind = sides[0].min(sides[1]).min(LARGE_KIND_COUNT - 1);
        self.parameters.get_large_loop_size_weight(kind, sides)
            * self.get_large_loop_weights(outer)[kind]
            * self.get_large_loop_weights(inner)[kind]
    }

    #[inline(always)]
    pub fn get_multiloop_branch_weight(&self, end: HelixEnd) -> W {
        self.tables.multi_branch
            * self.get_terminal_weight(end)
            * end.get_mismatch_weight(&self.tables.mismatch_junction)
    }

    #[inline(always)]
    pub fn get_multiloop_closing_weight(&self, end: HelixEnd) -> W {
        let weight = (self.tables.multi_closing * self.get_multiloop_branch_weight(end)).scale(get_length_scale(2));
        self.apply_context(weight, |context| end.get_mismatch_weight(&context.mismatch_multi_closing))
    }

    /// The weight of the pair `i < j` in the exterior loop.
    #[inline(always)]
    pub fn get_exterior_weight(&self, i: usize, j: usize) -> W {
        let end = self.get_helix_end(j, i);
        let trailing_count = self.sequence.len() - 1 - j;
        let neighbor_weight = match (trailing_count > 0, i > 0) {
            (true, true) => end.get_mismatch_weight(&self.tables.mismatch_junction),
            (true, false) => self.tables.dangle_3_prime[end.pair][end.first],
            (false, true) => self.tables.dangle_5_prime[end.pair][end.last],
            (false, false) => W::ONE,
        };
        self.apply_context(neighbor_weight * self.get_terminal_weight(end), |context| {
            let get_bin = |base_count: usize| (base_count.bit_width() as usize).min(TERMINAL_BIN_COUNT - 1);
            end.get_mismatch_weight(&context.mismatch_exterior)
                * context.exterior_span[get_span_bin(j - i)]
                * context.exterior_position[get_bin(i)][get_bin(trailing_count)]
        })
    }

    /// The penalty of a helix that ends in AU or GU.
    #[inline(always)]
    fn get_terminal_weight(&self, end: HelixEnd) -> W {
        [W::ONE, self.tables.terminal_penalty][usize::from(end.pair >= PairType::Gu as usize)]
    }

    /// Multiplies `weight` by a factor from the context tables, if the parameters have them.
    #[inline(always)]
    fn apply_context(&self, weight: W, get_factor: impl FnOnce(&ContextTables<W>) -> W) -> W {
        match self.context {
            Some(context) => weight * get_factor(context),
            None => weight,
        }
    }
}

/// Returns the bin of a `span` of at least 4. Each doubling has two bins, and the last bin starts at 192.
#[inline(always)]
fn get_span_bin(span: usize) -> usize {
    let span = span.min(255);
    let exponent = span.ilog2() as usize;
    2 * (exponent - 2) + (span >> (exponent - 1) & 1)
}

/// Indexed by the opening and the closing base.
const PAIR_TYPES: [[Option<PairType>; 4]; 4] = [
    [None, None, None, Some(PairType::Au)],
    [None, None, Some(PairType::Cg), None],
    [None, Some(PairType::Gc), None, Some(PairType::Gu)],
    [Some(PairType::Ua), None, Some(PairType::Ug), None],
];

impl HelixEnd {
    #[inline(always)]
    fn get_mismatch_weight<W: Factor>(self, mismatch: &Mismatch<W>) -> W {
        mismatch[self.pair][self.first][self.last]
    }
}
