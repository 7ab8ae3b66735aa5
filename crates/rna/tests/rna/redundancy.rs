//! Near-duplicate detection.

use fastrand::Rng;
use stemloop_rna::redundancy::{are_near_duplicates, find_non_redundant, select_representatives};

use crate::support::{generate_sequence, mutate_randomly, mutate_where};

fn is_detected(original: &str, variant: &str) -> bool {
    !find_non_redundant(&[variant], &[original], Some(0.8))[0]
}

#[test]
fn threshold_is_the_fraction_of_identical_bases() {
    let original = generate_sequence(&mut Rng::with_seed(1), 100);
    let mutate_prefix = |count: usize| mutate_where(&original, |index| index % 4 == 2 && index / 4 < count);
    assert!(are_near_duplicates(&original, &mutate_prefix(20), 0.8));
    assert!(!are_near_duplicates(&original, &mutate_prefix(21), 0.8));
    assert!(!are_near_duplicates(&original, &mutate_prefix(20), 0.9));
}

#[test]
fn near_duplicates_are_found_after_substitutions_indels_and_reversal() {
    let mut rng = Rng::with_seed(2);
    for length in [50, 76, 120, 400, 1500] {
        let original = generate_sequence(&mut rng, length);
        let middle = length / 2;
        let complement = |base| char::from(b"UGCA"["ACGU".find(base).unwrap()]);
        let mut variants = vec![
            mutate_randomly(&mut rng, &original, length * 15 / 100),
            original[10..length - 10].to_owned(),
            format!("{}{original}{}", generate_sequence(&mut rng, 200), generate_sequence(&mut rng, 50)),
            format!("{}{}", &original[..middle], &original[middle + 8..]),
            format!("{}ACCAU{}", &original[..middle], &original[middle..]),
            format!("{}{}", "N".repeat(length / 3), &original[length / 3..]),
            original.chars().rev().map(complement).collect(),
        ];
        variants.extend((5..13).map(|period| mutate_where(&original, |index| index % period == period - 1)));
        for variant in variants {
            assert!(is_detected(&original, &variant), "{original} {variant}");
            for pair in [[original.as_str(), &variant], [&variant, &original]] {
                assert!(select_representatives(&pair, 0.8).contains(&false), "{pair:?}");
            }
        }
    }
}

#[test]
fn short_sequences_are_compared_over_the_longer_length() {
    let long = generate_sequence(&mut Rng::with_seed(3), 200);
    assert!(!is_detected(&long, &long[50..62]));
    assert!(is_detected(&long[50..72], &mutate_where(&long[50..72], |index| index % 7 == 3)));
    assert!(is_detected("GGACUUCGGU", "GGACAUCGGU"));
    assert!(is_detected("NNN", "NNN"));
}

#[test]
fn one_representative_per_cluster_is_kept_for_any_thread_count() {
    let mut rng = Rng::with_seed(4);
    let originals: Vec<String> = (0..400).map(|index| generate_sequence(&mut rng, 80 + index % 50)).collect();
    let mut all: Vec<String> = originals.iter().map(|original| mutate_randomly(&mut rng, &original[5..], 8)).collect();
    all.extend(originals.iter().chain(&originals).cloned());
    let sequences: Vec<&str> = all.iter().map(String::as_str).collect();
    let expected: Vec<bool> = (0..1200).map(|index| (400..800).contains(&index)).collect();
    for thread_count in [1, 3] {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(thread_count).build().unwrap();
        assert_eq!(pool.install(|| select_representatives(&sequences, 0.8)), expected);
    }
}

/// The index has several partitions and a longer seed at this size, and the short sequences need further passes.
#[test]
fn leak_check_finds_every_planted_near_duplicate_in_a_large_set() {
    let mut rng = Rng::with_seed(5);
    let references: Vec<String> = (0..4000).map(|index| generate_sequence(&mut rng, 30 + index % 200)).collect();
    let plant_duplicate = |original: &String| mutate_randomly(&mut rng, original, original.len() / 5);
    let mut queries: Vec<String> = references[..1000].iter().map(plant_duplicate).collect();
    queries.extend((0..200).map(|_| generate_sequence(&mut rng, 100)));
    let [queries, references] = [&queries, &references].map(|set| Vec::from_iter(set.iter().map(String::as_str)));
    let expected: Vec<bool> = (0..1200).map(|index| index >= 1000).collect();
    assert_eq!(find_non_redundant(&queries, &references, Some(0.8)), expected);
}

/// So many similar sequences fill the index's buckets, and the set is divided.
#[test]
fn one_representative_of_each_large_cluster_is_kept() {
    let mut rng = Rng::with_seed(6);
    let originals: Vec<String> = (0..3).map(|index| generate_sequence(&mut rng, 100 + index)).collect();
    let variants: Vec<String> = (0..900).map(|index| mutate_randomly(&mut rng, &originals[index % 3], 4)).collect();
    let sequences: Vec<&str> = variants.iter().map(String::as_str).collect();
    assert_eq!(select_representatives(&sequences, 0.8), Vec::from_iter((0..900).map(|index| index < 3)));
}
