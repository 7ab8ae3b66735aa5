//! Metrics, and matching predictions to labels.

use std::assert_matches;

use stemloop_rna::Record;
use stemloop_rna::evaluate::{BootstrapConfig, MatchError, ScoringRule, evaluate_predictions, match_predictions};
use stemloop_rna::metrics::PairCounts;

use crate::support::make_record;

#[test]
fn metrics_match_their_definitions() {
    let counts = PairCounts::from_pairs(&[(0, 9), (1, 8), (2, 6)], &[(0, 9), (1, 8), (2, 7), (3, 6)]);
    assert_eq!((counts.precision(), counts.recall(), counts.f1()), (2.0 / 3.0, 0.5, 4.0 / 7.0));
    // Of 45 candidate pairs, 2 are true positives, 1 a false positive, 2 false negatives and 40 true negatives.
    assert!((counts.mcc(10) - (2.0 * 40.0 - 1.0 * 2.0) / f64::sqrt(3.0 * 4.0 * 41.0 * 42.0)).abs() < 1e-12);
}

#[test]
fn empty_structure_scores_one_only_against_an_empty_structure() {
    let compute_metrics = |counts: PairCounts| [counts.precision(), counts.recall(), counts.f1(), counts.mcc(9)];
    assert_eq!(compute_metrics(PairCounts::from_pairs(&[], &[])), [1.0; 4]);
    assert_eq!(compute_metrics(PairCounts::from_pairs(&[], &[(0, 5)])), [0.0; 4]);
    assert_eq!(compute_metrics(PairCounts::from_pairs(&[(0, 5)], &[])), [0.0; 4]);
}

#[test]
fn groups_are_means_over_sequences_and_a_missing_prediction_scores_zero() {
    let set_family = |family: &str, record| Record { family: Some(family.into()), ..record };
    let labels = [
        set_family("x", make_record("a", "GAAAC", "(...)")),
        set_family("x", make_record("b", "GGAAACC", "([...)]")),
        set_family("y", make_record("c", &"A".repeat(65), "")),
    ];
    let predictions =
        [make_record("b", "GGAAACC", "(.().)."), make_record("a", "GAAAC", "(...)"), make_record("z", "G", ".")];
    let matched = match_predictions(&labels, &predictions).unwrap();
    let evaluation =
        evaluate_predictions(&labels, &matched.predicted, ScoringRule::default(), BootstrapConfig::default());

    assert_eq!((matched.unused_count, evaluation.missing_count, evaluation.invalid_count), (1, 1, 1));
    assert_eq!(
        [&evaluation.all, &evaluation.families["x"], &evaluation.families["y"]].map(|group| group.mean.f1),
        [0.5, 0.75, 0.0]
    );
    let lengths: Vec<_> = evaluation
        .lengths
        .iter()
        .map(|group| (group.min_length, group.max_length, group.metrics.record_count))
        .collect();
    assert_eq!(lengths, [(1, Some(64), 2), (65, Some(128), 1)]);
    assert_eq!(evaluation.pseudoknots.map(|group| (group.record_count, group.mean.recall)), Some((1, 0.0)));
}

#[test]
fn bootstrap_interval_is_deterministic_and_matches_the_normal_approximation() {
    let labels = vec![make_record("a", "GAAAC", "(...)"); 400];
    let predicted: Vec<_> = (0..400).map(|index| Some(if index % 2 == 0 { vec![(0, 4)] } else { vec![] })).collect();
    let compute_interval = |seed| {
        evaluate_predictions(
            &labels,
            &predicted,
            ScoringRule::default(),
            BootstrapConfig { seed, resample_count: 2000 },
        )
        .all
        .interval
        .f1
    };
    let [low, high] = compute_interval(1);
    let half_width = 1.96 * 0.5 / 20.0;
    assert!((low - (0.5 - half_width)).abs() < 0.008 && (high - (0.5 + half_width)).abs() < 0.008);
    assert_eq!(compute_interval(1), [low, high]);
}

#[test]
fn duplicate_ids_are_matched_by_sequence_and_then_by_order() {
    let labels =
        [make_record("a", "GAAAC", "(...)"), make_record("a", "GAAAU", "....."), make_record("a", "GAAAC", ".....")];
    let predictions = [labels[1].clone(), labels[0].clone(), labels[2].clone()];
    let expected: Vec<_> = labels.iter().map(|label| label.pairs.clone()).collect();
    assert_eq!(match_predictions(&labels, &predictions).unwrap().predicted, expected);
}

#[test]
fn mismatched_ambiguous_and_unrelated_predictions_are_rejected() {
    let labels = [make_record("a", "GAAAC", "(...)")];
    let get_match_error = |predictions: &[Record]| match_predictions(&labels, predictions).unwrap_err();
    assert_matches!(get_match_error(&[make_record("a", "GAAAU", "(...)")]), MatchError::SequenceMismatch { .. });
    assert_matches!(
        get_match_error(&[labels[0].clone(), make_record("a", "GAAAC", ".....")]),
        MatchError::Ambiguous { .. }
    );
    assert_matches!(get_match_error(&[make_record("b", "GAAAC", "(...)")]), MatchError::NoCommonId { .. });
}

#[test]
fn scores_and_intervals_are_independent_of_the_label_order() {
    let labels = vec![make_record("a", "GGGAAACCC", "(((...)))"); 30];
    let pairs = [(0, 8), (1, 7), (2, 6)];
    let mut predicted: Vec<_> = (0..30).map(|index| Some(pairs[..index % 4].to_vec())).collect();
    let expected = evaluate_predictions(&labels, &predicted, ScoringRule::default(), BootstrapConfig::default());
    fastrand::Rng::with_seed(1).shuffle(&mut predicted);
    assert_eq!(evaluate_predictions(&labels, &predicted, ScoringRule::default(), BootstrapConfig::default()), expected);
}

#[test]
fn titles_match_labels_by_their_first_words() {
    let is_match = |label_id: &str, title: &str| {
        match_predictions(&[make_record(label_id, "GAAAC", "(...)")], &[make_record(title, "GAAAC", "(...)")]).is_ok()
    };
    for (label_id, title) in [
        ("alpha", "alpha toy hairpin"),
        ("E. coli 5S", "E. coli 5S rRNA"),
        ("alpha toy hairpin", "alpha"),
        ("alpha", "inputs/alpha.seq"),
        ("alpha", "ecentroid (unnamed)"),
        ("alpha", "strand_A"),
    ] {
        assert!(is_match(label_id, title), "{title}");
    }
    for title in ["alphabet", "alpha.2", "alpha_2", "beta alpha"] {
        assert!(!is_match("alpha", title), "{title}");
    }
}

#[test]
fn exact_id_takes_precedence_over_a_title() {
    let labels = [make_record("a", "GAAAC", "(...)"), make_record("a b", "GAAAC", ".....")];
    let predictions = [labels[1].clone(), make_record("a c", "GAAAC", "(...)")];
    assert_eq!(match_predictions(&labels, &predictions).unwrap().predicted, [Some(vec![(0, 4)]), Some(vec![])]);
    let error = match_predictions(&labels, &[make_record("a c", "GAAAU", "(...)")]).unwrap_err();
    assert_eq!(error, MatchError::SequenceMismatch { id: "a".into() });
}

#[test]
fn unknown_base_in_a_prediction_matches_any_base() {
    let matched =
        match_predictions(&[make_record("a", "GAUAC", "(...)")], &[make_record("a", "GANAC", "(...)")]).unwrap();
    assert_eq!(matched.predicted, [Some(vec![(0, 4)])]);
}

#[test]
fn a_tolerance_accepts_one_shifted_base_and_canonical_only_drops_pairs_from_both_structures() {
    let pairs = Some(vec![(0, 13), (1, 11), (3, 8)]);
    let labels = [Record { sequence: "GGGAAAAAACCCCC".into(), pairs, ..Record::default() }];
    // The first pair is one base from the first of the label, and the second has both bases shifted.
    let predicted = [Some(vec![(0, 12), (4, 9)])];
    let compute_metrics = |tolerance, canonical_only, predicted: &[_]| {
        let rule = ScoringRule { tolerance, canonical_only };
        let mean = evaluate_predictions(&labels, predicted, rule, BootstrapConfig::default()).all.mean;
        [mean.precision, mean.recall, mean.f1]
    };
    assert_eq!(compute_metrics(0, false, &predicted), [0.0; 3]);
    assert_eq!(compute_metrics(1, false, &predicted), [0.5, 1.0 / 3.0, 0.4]);
    assert_eq!(compute_metrics(1, true, &predicted), [1.0, 0.5, 2.0 / 3.0]);
    assert_eq!(compute_metrics(2, true, &[Some(vec![(1, 13)])]), [1.0; 3]);
}
