//! The features of a sequence: the short motifs that it contains, some of them in a given region.
//!
//! A motif is identified by its index. Stored classifiers refer to these indices, so a change needs a new format version.

/// Where a pattern's matches are distinguished by position.
#[derive(Clone, Copy)]
enum Regions {
    /// This many equal fractions of the sequence.
    Fractions(usize),
    /// Like `Fractions`, with the boundaries shifted by half a region.
    ShiftedFractions(usize),
    /// The first [`END_REGION_COUNT`] pairs of positions from the 5' end.
    NearStart,
    /// The same from the 3' end.
    NearEnd,
}

const END_REGION_COUNT: usize = 16;
const ANYWHERE: Regions = Regions::Fractions(1);

/// The offsets of the bases of each pattern, with its regions. Gaps tolerate the substitutions between conserved bases.
const PATTERNS: [(&[usize], Regions); 13] = [
    (&[0, 1, 2], Regions::NearStart),
    (&[0, 1, 2], Regions::NearEnd),
    (&[0, 1, 2, 3], Regions::Fractions(12)),
    (&[0, 1, 2, 3], Regions::ShiftedFractions(12)),
    (&[0, 1, 2, 3, 4], Regions::Fractions(5)),
    (&[0, 1, 3, 5, 6], Regions::ShiftedFractions(5)),
    (&[0, 1, 2, 3, 4, 5], ANYWHERE),
    (&[0, 1, 3, 4, 6, 7], ANYWHERE),
    (&[0, 1, 2, 6, 7, 8], ANYWHERE),
    (&[0, 2, 3, 5, 8, 9], ANYWHERE),
    (&[0, 1, 2, 3, 8, 9, 10], ANYWHERE),
    (&[0, 1, 2, 4, 5, 6, 7], ANYWHERE),
    (&[0, 1, 2, 3, 4, 5, 6, 7], ANYWHERE),
];

/// The code of any base other than A, C, G and U. No motif contains it.
const UNKNOWN_BASE: u8 = 4;

/// The number of motifs.
pub const MOTIF_COUNT: usize = {
    let (mut count, mut index) = (0, 0);
    while index < PATTERNS.len() {
        count += count_pattern_motifs(PATTERNS[index]);
        index += 1;
    }
    count
};

const fn count_pattern_motifs((offsets, regions): (&[usize], Regions)) -> usize {
    let region_count = match regions {
        Regions::Fractions(count) => count,
        Regions::ShiftedFractions(count) => count + 1,
        Regions::NearStart | Regions::NearEnd => END_REGION_COUNT,
    };
    region_count << (2 * offsets.len())
}

/// Returns A, C, G and U as 0 to 3.
pub fn encode_bases(sequence: &str) -> Vec<u8> {
    let encode_base = |base| b"ACGU".iter().position(|&known| known == base).map_or(UNKNOWN_BASE, |code| code as u8);
    sequence.bytes().map(encode_base).collect()
}

/// Returns the indices of the distinct motifs in `bases`, which are from [`encode_bases`].
pub fn list_motifs(bases: &[u8]) -> Vec<u32> {
    let length = bases.len();
    let mut motifs = Vec::new();
    let mut seen_bits = vec![0_u64; MOTIF_COUNT.div_ceil(64)];
    let mut first_index = 0;
    for pattern @ (offsets, regions) in PATTERNS {
        let span = offsets[offsets.len() - 1] + 1;
        for (position, window) in bases.windows(span).enumerate() {
            let region = match regions {
                Regions::Fractions(1) => 0,
                Regions::Fractions(count) => position * count / length,
                Regions::ShiftedFractions(count) => (2 * position * count + length) / (2 * length),
                Regions::NearStart => position / 2,
                Regions::NearEnd => (length - span - position) / 2,
            };
            if region >= END_REGION_COUNT || offsets.iter().any(|&offset| window[offset] == UNKNOWN_BASE) {
                continue;
            }
            let index =
                first_index + offsets.iter().fold(region, |code, &offset| code << 2 | usize::from(window[offset]));
            if seen_bits[index / 64] >> (index % 64) & 1 == 0 {
                seen_bits[index / 64] |= 1 << (index % 64);
                motifs.push(index as u32);
            }
        }
        first_index += count_pattern_motifs(pattern);
    }
    motifs
}

/// Returns the factor of the sum of the weights of a sequence's `motif_count` motifs. Without it, chance matches would
/// give long sequences extreme scores.
pub fn get_motif_scale(motif_count: usize) -> f32 {
    1.0 / ((motif_count + 1) as f32).sqrt()
}

/// Returns the length class of a sequence of `length` bases. There are four classes for each doubling.
pub fn get_length_class(length: usize) -> usize {
    (length.max(1) as u128).saturating_pow(4).ilog2() as usize
}
