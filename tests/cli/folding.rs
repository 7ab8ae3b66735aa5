//! Long sequences and hard constraints, with the built-in model.

use stemloop_rna::{Pair, dot_bracket};

use crate::support::TestWorkspace;

const TRNA: &str = "GCGGAUUUAGCUCAGUUGGGAGAGCGCCAGACUGAAGAUCUGGAGGUCCUGUGUUCGAUCCACAGAAUUCGCACCA";

fn predict_structures(workspace: &TestWorkspace, arguments: &str) -> Vec<Vec<Pair>> {
    let output = workspace.run_stemloop(&format!("predict {arguments}")).expect(0).stdout;
    output.lines().skip(2).step_by(3).map(|structure| dot_bracket::parse(structure).unwrap()).collect()
}

#[test]
fn helices_of_any_span_are_predicted_whatever_the_thread_count() {
    let workspace = TestWorkspace::new();
    // The first sequence has a single pass, and the second has windows.
    let sequences =
        [6, 14].map(|count| format!("GGCAGCUGACGGUCAC{}GUGACCGUCAGCUGCC", format!("{TRNA}AAA").repeat(count)));
    workspace.write("long.fa", format!(">a\n{}\n>b\n{}\n", sequences[0], sequences[1]));
    let structures = predict_structures(&workspace, "long.fa --threads 1");
    assert_eq!(structures.len(), 2);
    for (sequence, pairs) in sequences.iter().zip(&structures) {
        let last = sequence.len() as u32 - 1;
        assert!((2..12).all(|i| pairs.contains(&(i, last - i))), "{pairs:?}");
    }
    assert_eq!(predict_structures(&workspace, "long.fa --threads 3"), structures);

    workspace.write("too_long.fa", format!(">a\n{}\n", "A".repeat(100_001)));
    workspace.run_stemloop("predict too_long.fa --max-length 200000").expect(2).assert_stderr_contains(&["100000"]);
}

#[test]
fn constraints_are_enforced_and_the_rest_of_the_structure_adapts() {
    let workspace = TestWorkspace::new();
    // The first segment can pair with the second or with the third, and prefers the second.
    let sequence = "AGGCGAGUCGAAAGACUCGCCAAAAAGAUUCGUCA";
    let constraints = [
        "...................................",
        ".............xxxxxxxx..............",
        "....(.........................)....",
        "|..................................",
    ];
    workspace.write("in.fa", constraints.map(|constraint| format!(">a\n{sequence}\n{constraint}\n")).concat());
    let structures = predict_structures(&workspace, "in.fa -C");
    assert!(structures[0].contains(&(3, 18)), "{structures:?}");
    assert!(structures[1].iter().all(|&(i, j)| [i, j].iter().all(|index| !(13..21).contains(index))));
    assert!(structures[1].contains(&(5, 29)), "{structures:?}");
    assert!([(4, 30), (5, 29)].iter().all(|pair| structures[2].contains(pair)), "{structures:?}");
    assert_eq!(structures[3][0].0, 0);

    workspace.write("plain.fa", format!(">a\n{sequence}\n"));
    assert_eq!(predict_structures(&workspace, "plain.fa")[0], structures[0]);
    workspace.write("impossible.fa", ">a\nGGGAAACCC\n(....)...\n");
    let output = workspace.run_stemloop("predict impossible.fa --constraint");
    output.expect(2).assert_stderr_contains(&["line 3", "G1 with A6"]);
}
