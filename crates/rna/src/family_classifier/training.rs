//! Fits the logistic regression of one family against decoys and the other families.
//!
//! It uses only seeded random numbers and `libm`, in a fixed order, so every machine gets the same weights.

use fastrand::Rng;

use super::decoys::generate_decoy;
use super::motifs::{MOTIF_COUNT, encode_bases, get_length_class, get_motif_scale, list_motifs};
use super::{FamilyWeights, MIN_FAMILY_SIZE, MIN_MOTIF_SUPPORT, WEIGHT_UNIT};
use crate::redundancy::select_representatives;

/// Sequences that are more similar than this count as one, so that copies of a record give its motifs no support.
const REPRESENTATIVE_IDENTITY: f64 = 0.9;
/// The limits on the sequences of a family, and on those of the other families that it is trained against.
const MAX_CANDIDATE_COUNT: usize = 1000;
const MAX_MEMBER_COUNT: usize = 500;
const MAX_OTHER_COUNT: usize = 500;
/// The limits on the decoys of a family, in sequences and in bases.
const MAX_DECOY_COUNT: usize = 3000;
const MAX_DECOY_BASES: usize = 1_500_000;
const MAX_SELECTED_MOTIFS: usize = 8192;
/// Each step visits one member and one negative example.
const STEP_COUNT: usize = 7000;
/// The learning rates of a motif's weight, per unit of its log enrichment; of a length class's bias; and of the
/// overall bias.
const MOTIF_LEARNING_RATE: f32 = 1.0;
const LENGTH_LEARNING_RATE: f32 = 0.1;
const BIAS_LEARNING_RATE: f32 = 0.4;

/// A motif that is more frequent in the family than in the negative examples.
struct SelectedMotif {
    index: u32,
    log_enrichment: f32,
}

/// A sequence, as the input of the regression.
struct Example {
    /// The indices into the selected motifs of those that it contains.
    motifs: Vec<u16>,
    scale: f32,
    length_class: usize,
}

/// Returns an encoded sample of `sequences` without near-duplicates. It does not depend on their order.
pub fn select_members(sequences: &[&str]) -> Vec<Vec<u8>> {
    let mut candidates: Vec<&str> = sequences.iter().copied().filter(|sequence| !sequence.is_empty()).collect();
    candidates.sort_unstable();
    candidates.dedup();
    Rng::with_seed(0).shuffle(&mut candidates);
    candidates.truncate(MAX_CANDIDATE_COUNT);
    let is_representative = select_representatives(&candidates, REPRESENTATIVE_IDENTITY);
    let representatives = candidates.into_iter().zip(is_representative).filter(|(_, is_kept)| *is_kept);
    representatives.take(MAX_MEMBER_COUNT).map(|(sequence, _)| encode_bases(sequence)).collect()
}

/// Returns the weights that tell `members` from decoys and `others`; `None` if there are too few members.
pub fn train_family(name: &str, members: &[Vec<u8>], others: &[&[u8]]) -> Option<FamilyWeights> {
    if members.len() < MIN_FAMILY_SIZE {
        return None;
    }
    let iter_length_classes = || members.iter().map(|bases| get_length_class(bases.len()));
    let length_classes = iter_length_classes().min()?.saturating_sub(1)..=iter_length_classes().max()? + 1;
    let mut rng = Rng::with_seed(1);
    let similar_others = others.iter().filter(|bases| length_classes.contains(&get_length_class(bases.len())));
    let similar_others = rng.choose_multiple(similar_others, MAX_OTHER_COUNT);
    let mean_length = members.iter().map(Vec::len).sum::<usize>() / members.len();
    let decoy_count = (MAX_DECOY_BASES / mean_length).clamp(1, MAX_DECOY_COUNT);
    // The decoys are generated twice, because their motifs would take too much memory before the selection.
    let iter_negatives = || {
        let decoys = (0..decoy_count as u64).map(|seed| generate_decoy(seed, members, others));
        decoys.chain(similar_others.iter().map(|bases| bases.to_vec()))
    };

    let selected_motifs = select_motifs(members.iter().cloned(), iter_negatives());
    let mut selected_indices = vec![None; MOTIF_COUNT];
    for (selected_index, motif) in selected_motifs.iter().enumerate() {
        selected_indices[motif.index as usize] = Some(selected_index as u16);
    }
    let create_example = |bases: Vec<u8>| {
        let motifs = list_motifs(&bases);
        Example {
            scale: get_motif_scale(motifs.len()),
            motifs: motifs.iter().filter_map(|&motif| selected_indices[motif as usize]).collect(),
            length_class: get_length_class(bases.len()),
        }
    };
    let positives: Vec<Example> = members.iter().cloned().map(create_example).collect();
    let negatives: Vec<Example> = iter_negatives().map(create_example).collect();
    let (weights, biases) = fit_regression(&selected_motifs, &positives, &negatives, &mut rng);

    let quantize_weight = |weight: f32| (weight / WEIGHT_UNIT).round() as i16;
    let weighted_motifs =
        selected_motifs.iter().zip(weights).map(|(motif, weight)| (motif.index, quantize_weight(weight)));
    Some(FamilyWeights {
        name: name.to_owned(),
        first_length_class: *length_classes.start(),
        biases: biases[length_classes].iter().copied().map(quantize_weight).collect(),
        motifs: weighted_motifs.filter(|&(_, weight)| weight != 0).collect(),
    })
}

/// Returns the motifs with enough support that best distinguish `positives` from `negatives`, by ascending index.
fn select_motifs(
    positives: impl Iterator<Item = Vec<u8>>,
    negatives: impl Iterator<Item = Vec<u8>>,
) -> Vec<SelectedMotif> {
    let (positive_supports, positive_count) = count_motif_supports(positives);
    let (negative_supports, negative_count) = count_motif_supports(negatives);
    let mut candidates = Vec::new();
    for (index, &support) in positive_supports.iter().enumerate().filter(|&(_, &support)| support >= MIN_MOTIF_SUPPORT)
    {
        // Both frequencies are biased against the motif, since the selection favours those that are frequent by chance.
        let positive_frequency = (support - 1) as f32 / positive_count as f32;
        let negative_frequency = (negative_supports[index] + 1) as f32 / negative_count as f32;
        let log_enrichment = libm::logf(positive_frequency / negative_frequency);
        // The Kullback-Leibler divergence between Poisson distributions with these means.
        let divergence = positive_frequency * (log_enrichment - 1.0) + negative_frequency;
        if log_enrichment > 0.0 {
            candidates.push((divergence, SelectedMotif { index: index as u32, log_enrichment }));
        }
    }
    candidates.sort_by(|(left, _), (right, _)| right.total_cmp(left));
    let mut motifs: Vec<_> = candidates.into_iter().take(MAX_SELECTED_MOTIFS).map(|(_, motif)| motif).collect();
    motifs.sort_unstable_by_key(|motif| motif.index);
    motifs
}

/// Returns the number of `sequences` that contain each motif, and the number of `sequences`.
fn count_motif_supports(sequences: impl Iterator<Item = Vec<u8>>) -> (Vec<usize>, usize) {
    let mut supports = vec![0; MOTIF_COUNT];
    let mut sequence_count = 0;
    for bases in sequences {
        sequence_count += 1;
        for motif in list_motifs(&bases) {
            supports[motif as usize] += 1;
        }
    }
    (supports, sequence_count)
}

/// Runs stochastic gradient descent. Returns the weight of each of `motifs`, and the bias of each length class.
fn fit_regression(
    motifs: &[SelectedMotif],
    positives: &[Example],
    negatives: &[Example],
    rng: &mut Rng,
) -> (Vec<f32>, Vec<f32>) {
    let mut weights = vec![0.0_f32; motifs.len()];
    let mut length_biases = vec![0.0_f32; get_length_class(usize::MAX) + 2];
    let mut bias = 0.0;
    for _ in 0..STEP_COUNT {
        for (examples, label) in [(positives, 1.0), (negatives, 0.0)] {
            let example = &examples[rng.usize(..examples.len())];
            let weight_sum: f32 = example.motifs.iter().map(|&motif| weights[usize::from(motif)]).sum();
            let logit = weight_sum * example.scale + length_biases[example.length_class] + bias;
            let residual = label - 1.0 / (1.0 + libm::expf(-logit));
            bias += BIAS_LEARNING_RATE * residual;
            length_biases[example.length_class] += LENGTH_LEARNING_RATE * residual;
            let step_size = MOTIF_LEARNING_RATE * residual * example.scale;
            for motif in example.motifs.iter().map(|&motif| usize::from(motif)) {
                weights[motif] += step_size * motifs[motif].log_enrichment;
            }
        }
    }
    (weights, length_biases.into_iter().map(|length_bias| length_bias + bias).collect())
}
