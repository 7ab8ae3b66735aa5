//! Synthetic sequences that resemble a family in length or composition, but do not belong to it.
//!
//! No training set covers the families that a classifier will meet, so these stand for them.

use fastrand::Rng;

/// A decoy's length differs from that of a family member by up to this fraction.
const LENGTH_VARIATION: f32 = 0.3;

/// Returns the decoy with number `seed` for the family `members`. `others` are the sequences of the other families.
/// All sequences are non-empty and encoded.
pub fn generate_decoy(seed: u64, members: &[Vec<u8>], others: &[&[u8]]) -> Vec<u8> {
    let rng = &mut Rng::with_seed(seed);
    let member = &members[rng.usize(..members.len())];
    let length = (member.len() as f32 * (1.0 + LENGTH_VARIATION * (2.0 * rng.f32() - 1.0))).ceil() as usize;
    match seed % 5 {
        0 => member.iter().rev().copied().collect(),
        1 => concatenate_fragments(rng, length, &[member], 2..3),
        2 if !others.is_empty() => concatenate_fragments(rng, length, others, 5..40),
        3 => sample_markov_chain(rng, length),
        _ => sample_independent_bases(rng, length),
    }
}

fn concatenate_fragments(rng: &mut Rng, length: usize, sources: &[&[u8]], sizes: std::ops::Range<usize>) -> Vec<u8> {
    let mut bases = Vec::new();
    while bases.len() < length {
        let source = sources[rng.usize(..sources.len())];
        let size = rng.usize(sizes.clone()).min(source.len());
        bases.extend_from_slice(&source[rng.usize(..=source.len() - size)..][..size]);
    }
    bases.truncate(length);
    bases
}

/// Samples a chain with a random composition, random transitions and runs of one base, as in low-complexity RNA.
fn sample_markov_chain(rng: &mut Rng, length: usize) -> Vec<u8> {
    let composition = [(); 4].map(|()| 0.25 + rng.f32());
    let transitions = [(); 4].map(|()| composition.map(|weight| weight * (0.1 + rng.f32())));
    let repeat_probability = 0.3 * rng.f32();
    let mut base = rng.u8(..4);
    let sample_next_base = || {
        if rng.f32() >= repeat_probability {
            base = sample_base(rng, transitions[usize::from(base)]);
        }
        base
    };
    std::iter::repeat_with(sample_next_base).take(length).collect()
}

/// Samples bases with a GC content from 20% to 80%.
fn sample_independent_bases(rng: &mut Rng, length: usize) -> Vec<u8> {
    let gc = 0.2 + 0.6 * rng.f32();
    let purine = 0.4 + 0.2 * rng.f32();
    let weights = [(1.0 - gc) * purine, gc * (1.0 - purine), gc * purine, (1.0 - gc) * (1.0 - purine)];
    std::iter::repeat_with(|| sample_base(rng, weights)).take(length).collect()
}

fn sample_base(rng: &mut Rng, weights: [f32; 4]) -> u8 {
    let mut remainder = rng.f32() * weights.iter().sum::<f32>();
    let is_selected = |weight: &f32| {
        remainder -= weight;
        remainder < 0.0
    };
    weights.iter().position(is_selected).unwrap_or(3) as u8
}
