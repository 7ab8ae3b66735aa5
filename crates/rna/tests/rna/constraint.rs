//! Hard constraints: their notation, their input format, their probabilities and their decoding.

use proptest::prelude::*;
use stemloop_rna::constraint::{ConstraintError, FoldingConstraint};
use stemloop_rna::decode::is_allowed_pair;
use stemloop_rna::partition_function::{Parameters, estimate_pair_probabilities};
use stemloop_rna::pseudoknot::find_crossing_pairs;
use stemloop_rna::read::Options;
use stemloop_rna::{Pair, Record};

use crate::support::{get_read_error, make_seeded_config, read_with_options};

#[test]
fn impossible_constraints_are_rejected_with_their_position() {
    for (sequence, notation, expected) in [
        ("GGGAAACCC", "((.....)", "'(' at position 1 of the constraint has no matching"),
        ("GGGAAACCC", "(......))", "')' at position 9 of the constraint has no matching"),
        ("GGGAAACCC", "..[...]..", "'[' at position 3 of the constraint is not one of"),
        ("GGGAAACCC", "....", "4 characters for 9 bases"),
        ("GGGAAACCC", "(....)...", "pairs G1 with A6, but only AU, GC and GU"),
        ("GGGAACCC", "..(..)..", "pairs positions 3 and 6, but a pair must enclose at least 3"),
        ("GGGAAACCC", "...|.....", "requires A4 to be paired (|)"),
        ("GGGAAACCC", ">........", "requires G1 to be paired (>)"),
        ("GGGAAACCC", "<<<....xx", "requires G2 to be paired (<)"),
        ("GGGAAACCC", "|(......)", "requires G1 to be paired (|)"),
    ] {
        let message = FoldingConstraint::parse(sequence.as_bytes(), notation).unwrap_err().to_string();
        assert!(message.contains(expected), "{notation} gave {message}");
    }
}

fn read_constrained(text: &str) -> Result<Vec<Record>, String> {
    let output = read_with_options(text, &Options { constraints: true, ..Options::default() });
    output.map(|output| output.records).map_err(|error| error.to_string())
}

#[test]
fn rnafold_input_is_read() {
    let text = "gggaaaccc\n(.......)\nGGGTTTCCC\n>wrapped title\nGGGAA\nACCC\n<<<xxx\n>>>\n>x\nGGGAAACCC\n\
                >unpaired\nGGG\nxxx\n>energy\nGGGAAACCC\n(((...))) ( -1.20)\n";
    let records = read_constrained(text).unwrap();
    let format_record = |Record { id, sequence, constraint, pairs, .. }: &Record| {
        assert_eq!(*pairs, None);
        format!("{id} {sequence} {}", constraint.as_ref().map_or("none", FoldingConstraint::as_str))
    };
    let expected = [
        "in GGGAAACCC (.......)",
        "in_2 GGGUUUCCC none",
        "wrapped GGGAAACCC <<<xxx>>>",
        "x GGGAAACCC none",
        "unpaired GGG xxx",
        "energy GGGAAACCC (((...)))",
    ];
    assert_eq!(records.iter().map(format_record).collect::<Vec<_>>(), expected);
    let json = serde_json::to_string(&records).unwrap();
    assert_eq!(serde_json::from_str::<Vec<Record>>(&json).unwrap(), records);
}

#[test]
fn invalid_rnafold_input_is_reported_with_its_line() {
    for (text, expected_parts) in [
        (">a\nGGGAAACCC\n>b\nGGGAAACCC\n(....)...\n", ["line 5", "G1 with A6"]),
        (">a\nGGGAAACCC\n>........\n", ["line 3", "G1 to be paired"]),
        (">a\nGGGAAACCC\n.........\n.........\n", ["line 3", "18 characters for 9 bases"]),
        (">a\nGGG-AAACCC\n..........\n", ["line 2", "no alignment gaps"]),
        ("sequence,structure\nGGGAAACCC,(((...)))\n", ["line 2", "only from FASTA"]),
    ] {
        let message = read_constrained(text).unwrap_err();
        assert!(expected_parts.iter().all(|part| message.contains(part)), "{text:?} gave {message}");
    }
    assert!(get_read_error(">a\nGGGAAACCC\n...xxx...\n").contains("predict --constraint"));
}

/// The expected values are from ViennaRNA 2.8.0, with `pf_smooth` off and enforced constraints. It does not enforce
/// `<` and `>`, so the case has neither.
#[test]
fn constrained_probabilities_match_vienna_rna() {
    let sequence = b"GCGGAUUUAGCUCAGUUGGGAGAGCGCCAGACUGAAGAUCUGGAGGUCCUGUGUUCGAUCCACAGAAUUCGCACCA";
    let notation = ".........(..............)......|.............|......x.......x......|........";
    let constraint = FoldingConstraint::parse(sequence, notation).unwrap();
    let probabilities = estimate_pair_probabilities(sequence, Some(&constraint), Parameters::turner_2004(), 100);
    for (i, j, expected) in
        [(9, 24, 1.0), (12, 21, 0.9991), (3, 68, 0.9972), (27, 41, 0.9829), (47, 56, 0.9791), (44, 59, 0.959)]
    {
        let &(.., actual) = probabilities.iter().find(|pair| (pair.0, pair.1) == (i, j)).unwrap();
        assert!((actual / expected - 1.0).abs() < 1e-3, "({i}, {j}): {actual}");
    }
}

/// Whether `pairs` satisfy `notation`, by the definition of each symbol.
fn satisfies_notation(notation: &str, pairs: &[Pair]) -> bool {
    let parentheses: String = notation.chars().map(|symbol| if "()".contains(symbol) { symbol } else { '.' }).collect();
    let forced_pairs = stemloop_rna::dot_bracket::parse(&parentheses).unwrap();
    let crossing_pairs = find_crossing_pairs(pairs);
    let satisfies_symbol = |(symbol, index)| {
        let is_opening = pairs.iter().any(|pair| pair.0 == index);
        let is_closing = pairs.iter().any(|pair| pair.1 == index);
        match symbol {
            'x' => !is_opening && !is_closing,
            '|' => is_opening || is_closing,
            '<' => is_opening,
            '>' => is_closing,
            _ => true,
        }
    };
    forced_pairs.iter().all(|pair| pairs.contains(pair) && !crossing_pairs.contains(pair))
        && notation.chars().zip(0..).all(satisfies_symbol)
}

/// Tries every structure that extends `pairs` by pairs that start at `start` or later.
fn has_satisfying_structure(sequence: &[u8], notation: &str, pairs: &mut Vec<Pair>, start: u32) -> bool {
    let length = sequence.len() as u32;
    satisfies_notation(notation, pairs)
        || (start..length).flat_map(|i| (i..length).map(move |j| (i, j))).any(|(i, j)| {
            let is_available = pairs.iter().all(|pair| ![pair.0, pair.1].iter().any(|index| [i, j].contains(index)));
            if !is_available || !is_allowed_pair(sequence, (i, j)) {
                return false;
            }
            pairs.push((i, j));
            let is_found = has_satisfying_structure(sequence, notation, pairs, i + 1);
            pairs.pop();
            is_found
        })
}

proptest! {
    #![proptest_config(make_seeded_config(400))]

    #[test]
    fn exactly_the_feasible_constraints_are_accepted_and_decoded(
        sequence in "[ACGU]{12}",
        notation in r"([.]|[.]|[.]|[.x|<>]){12}|[.|<]{2}\([.]{2}[.x|]{5}\)[.|>]|[.<|]{4}[.]{4}[.>|]{4}",
        scores in prop::collection::vec((0..12u32, 0..12u32, 0.01..1f32), 0..30),
    ) {
        let sequence = sequence.as_bytes();
        let result = FoldingConstraint::parse(sequence, &notation);
        prop_assert_ne!(&result, &Err(ConstraintError::TooComplex));
        prop_assert_eq!(result.is_ok(), has_satisfying_structure(sequence, &notation, &mut Vec::new(), 0));
        if let Ok(constraint) = result {
            let scores = scores.into_iter().filter(|&(i, j, _)| i < j).collect();
            let pairs = constraint.decode_structure(sequence, &constraint.adjust_scores(scores, &[]), 0.5).unwrap();
            prop_assert!(pairs.iter().all(|&pair| is_allowed_pair(sequence, pair)));
            prop_assert!(satisfies_notation(&notation, &pairs), "{:?}", pairs);
        }
    }
}
