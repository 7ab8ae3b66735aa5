//! Recognizes the family of a sequence, or that it belongs to none of the known families.
//!
//! Each family has a logistic regression on the short motifs that a sequence contains, and on its length. A sequence
//! belongs to the family with the highest probability, if that exceeds one half. A classifier holds no sequence, and
//! only motifs that several dissimilar training sequences share.

mod decoys;
mod motifs;
mod training;

use std::collections::BTreeMap;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use motifs::{encode_bases, get_length_class, get_motif_scale, list_motifs};

/// A family with fewer training sequences, after removing near-duplicates, is never recognized.
pub const MIN_FAMILY_SIZE: usize = 8;
/// A motif gets a weight only if at least this many of those sequences contain it.
pub const MIN_MOTIF_SUPPORT: usize = 3;

const FORMAT: &str = "stemloop.family-classifier";
const VERSION: u32 = 1;
/// The value of a stored weight or bias of 1.
const WEIGHT_UNIT: f32 = 1.0 / 128.0;

/// The bytes of a classifier cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    /// They are not the JSON of a classifier.
    #[error("it is not a family classifier")]
    Malformed(#[from] serde_json::Error),
    /// They have another format or version.
    #[error("expected version {VERSION} of {FORMAT}, got version {version} of {format}")]
    UnsupportedFormat {
        /// The name of their format.
        format: String,
        /// Their version.
        version: u32,
    },
}

#[derive(Serialize, Deserialize)]
struct StoredClassifier {
    format: String,
    version: u32,
    families: Vec<FamilyWeights>,
}

/// The regression of one family, in units of [`WEIGHT_UNIT`].
#[derive(Serialize, Deserialize)]
struct FamilyWeights {
    name: String,
    first_length_class: usize,
    /// The bias of each length class from `first_length_class` on. No sequence of another class is in the family.
    biases: Vec<i16>,
    /// The index and the weight of each motif.
    motifs: Vec<(u32, i16)>,
}

/// Returns the stored form of a classifier that is trained on the sequences of each family, or `None` if no family has
/// [`MIN_FAMILY_SIZE`] of them. The bytes depend neither on the order of the sequences nor on the machine.
pub fn train_classifier(sequences_by_family: &BTreeMap<&str, Vec<&str>>) -> Option<Vec<u8>> {
    let samples: Vec<(&str, Vec<Vec<u8>>)> =
        sequences_by_family.par_iter().map(|(&name, sequences)| (name, training::select_members(sequences))).collect();
    let train_family = |(name, members): &(&str, Vec<Vec<u8>>)| {
        let other_samples = samples.iter().filter(|(other_name, _)| other_name != name);
        let others: Vec<&[u8]> = other_samples.flat_map(|(_, sample)| sample).map(Vec::as_slice).collect();
        training::train_family(name, members, &others)
    };
    let families: Vec<FamilyWeights> = samples.par_iter().filter_map(train_family).collect();
    let stored = StoredClassifier { format: FORMAT.into(), version: VERSION, families };
    (!stored.families.is_empty()).then(|| serde_json::to_vec(&stored).expect("a classifier contains no map"))
}

/// A classifier, indexed for prediction.
pub struct FamilyClassifier {
    /// Their `motifs` are empty.
    families: Vec<FamilyWeights>,
    /// The family index and the weight of each use of a motif, sorted by motif.
    weights: Vec<(u32, i16)>,
    /// The start in `weights` of each motif, followed by the end of the last.
    motif_offsets: Vec<u32>,
}

impl FamilyClassifier {
    /// Reads the result of [`train_classifier`].
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, DecodeError> {
        let StoredClassifier { format, version, mut families } = serde_json::from_slice(bytes)?;
        if format != FORMAT || version != VERSION {
            return Err(DecodeError::UnsupportedFormat { format, version });
        }
        let mut uses = Vec::new();
        for (family_index, family) in families.iter_mut().enumerate() {
            let motifs = std::mem::take(&mut family.motifs).into_iter();
            uses.extend(motifs.map(|(motif, weight)| (motif as usize, family_index as u32, weight)));
        }
        uses.sort_by_key(|&(motif, ..)| motif);
        let mut offset = 0;
        let find_offset = |motif| {
            offset += uses[offset..].iter().take_while(|&&(used_motif, ..)| used_motif < motif).count();
            offset as u32
        };
        let motif_offsets = (0..=motifs::MOTIF_COUNT).map(find_offset).collect();
        let weights = uses.into_iter().map(|(_, family_index, weight)| (family_index, weight)).collect();
        Ok(Self { families, weights, motif_offsets })
    }

    /// Iterates over the families that it can recognize.
    pub fn iter_families(&self) -> impl Iterator<Item = &str> {
        self.families.iter().map(|family| family.name.as_str())
    }

    /// Returns the family of `sequence`, which is normalized like [`crate::Record::sequence`]; `None` if it probably
    /// belongs to none.
    pub fn classify_sequence(&self, sequence: &str) -> Option<&str> {
        let length_class = get_length_class(sequence.len());
        let get_bias =
            |family: &FamilyWeights| family.biases.get(length_class.checked_sub(family.first_length_class)?).copied();
        self.families.iter().find_map(get_bias)?;
        let motifs = list_motifs(&encode_bases(sequence));
        let mut weight_sums = vec![0_i64; self.families.len()];
        for &motif in &motifs {
            let [start, end] = [motif, motif + 1].map(|motif| self.motif_offsets[motif as usize] as usize);
            for &(family_index, weight) in &self.weights[start..end] {
                weight_sums[family_index as usize] += i64::from(weight);
            }
        }
        let scale = get_motif_scale(motifs.len());
        let logits = self.families.iter().zip(weight_sums).filter_map(|(family, weight_sum)| {
            Some((weight_sum as f32 * scale + f32::from(get_bias(family)?), family.name.as_str()))
        });
        let (logit, name) = logits.max_by(|(left, _), (right, _)| left.total_cmp(right))?;
        (logit > 0.0).then_some(name)
    }
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use fastrand::Rng;

    use super::*;

    fn generate_sequence(rng: &mut Rng, length: usize) -> String {
        (0..length).map(|_| b"ACGU"[rng.usize(..4)] as char).collect()
    }

    /// Each member replaces a third of the bases of the ancestor `seed` at random, and has up to 5 more at its start.
    fn generate_family(seed: u64, member_count: usize) -> Vec<String> {
        let rng = &mut Rng::with_seed(seed);
        let ancestor = generate_sequence(rng, 70);
        let generate_member = |index| {
            let prefix = generate_sequence(rng, index % 6);
            let mutate_base = |base| if rng.u8(..3) == 0 { b"ACGU"[rng.usize(..4)] as char } else { base };
            prefix.chars().chain(ancestor.chars().map(mutate_base)).collect()
        };
        (0..member_count).map(generate_member).collect()
    }

    fn train_on_families(families: &[(&str, &[String])]) -> Option<Vec<u8>> {
        let families = families.iter().map(|&(name, sequences)| (name, sequences.iter().map(String::as_str).collect()));
        train_classifier(&families.collect())
    }

    #[test]
    fn held_out_members_are_recognized_and_other_sequences_are_not() {
        let [first, second] = [1, 2].map(|seed| generate_family(seed, 140));
        let bytes = train_on_families(&[("first", &first[..40]), ("second", &second[..40])]).unwrap();
        let classifier = FamilyClassifier::from_bytes(&bytes).unwrap();
        for (name, sequences) in [("first", &first), ("second", &second)] {
            let held_out = sequences[40..].iter().map(|sequence| classifier.classify_sequence(sequence));
            let recognized_count = held_out.filter(|&family| family == Some(name)).count();
            assert!(recognized_count >= 90, "{name}: {recognized_count} of 100");
        }
        let unrelated = (3..203).flat_map(|seed| generate_family(seed, 1));
        let degenerate = ["A", "GC", "N"].map(|unit| unit.repeat(72 / unit.len()));
        for sequence in unrelated.chain(degenerate).chain([String::new(), first[0].repeat(3)]) {
            assert_eq!(classifier.classify_sequence(&sequence), None, "{sequence}");
        }

        let reversed: Vec<String> = first[..40].iter().rev().cloned().collect();
        assert_eq!(train_on_families(&[("first", &reversed), ("second", &second[..40])]).unwrap(), bytes);
    }

    #[test]
    fn classifier_holds_no_motif_that_only_one_record_and_its_copies_contain() {
        let mut sequences = generate_family(1, 20);
        let unrelated_record = generate_sequence(&mut Rng::with_seed(9), 70);
        let shared_motifs: Vec<u32> =
            sequences.iter().flat_map(|sequence| list_motifs(&encode_bases(sequence))).collect();
        let mut private_motifs = list_motifs(&encode_bases(&unrelated_record));
        private_motifs.retain(|motif| !shared_motifs.contains(motif));
        assert!(private_motifs.len() > 300);

        let copies: Vec<String> =
            (0..20).map(|index| format!("{unrelated_record}{}", "A".repeat(index % 10))).collect();
        sequences.extend(copies.iter().cloned());
        let stored: StoredClassifier =
            serde_json::from_slice(&train_on_families(&[("a", &sequences)]).unwrap()).unwrap();
        assert!(stored.families[0].motifs.iter().all(|(motif, _)| !private_motifs.contains(motif)));
        assert_eq!(train_on_families(&[("copies", &copies), ("small", &sequences[..MIN_FAMILY_SIZE - 1])]), None);
    }

    /// Stored classifiers depend on the indices of motifs and of length classes.
    #[test]
    fn stored_format_is_pinned() {
        assert_eq!(motifs::MOTIF_COUNT, 134_400);
        assert_eq!(list_motifs(&encode_bases("ACGU")), [6, 27, 1030, 1051, 2075, 5147]);
        assert_eq!([1, 76, 400].map(get_length_class), [0, 24, 34]);
        let json = r#"{"format":"stemloop.family-classifier","version":1,"families":[
            {"name":"a","first_length_class":8,"biases":[-100],"motifs":[[6,200],[2075,200],[4000000000,1]]}]}"#;
        let classifier = FamilyClassifier::from_bytes(json.as_bytes()).unwrap();
        assert_eq!(["ACGU", "ACGA", "ACGUA"].map(|bases| classifier.classify_sequence(bases)), [Some("a"), None, None]);
        let later_version = FamilyClassifier::from_bytes(json.replace(":1,", ":2,").as_bytes()).map(drop);
        assert_matches!(later_version, Err(DecodeError::UnsupportedFormat { version: 2, .. }));
    }
}
