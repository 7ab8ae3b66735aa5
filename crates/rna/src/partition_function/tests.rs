use super::{BandedMatrix, MAX_SPAN, Parameters, PartitionFunction, run_on_best_target};

/// `run_on_best_target` selects AVX-512 where it is available, so AVX2 needs a separate entry point.
#[multiversion::multiversion(targets("x86_64+avx2"))]
fn run_on_avx2(partition_function: &PartitionFunction) -> [BandedMatrix; 2] {
    partition_function.run_passes()
}

/// It compares the `f64` sums, because rounding to `f32` would hide nearly every difference.
#[test]
fn simd_targets_are_bitwise_identical() {
    let mut rng = fastrand::Rng::with_seed(1);
    for length in [0, 1, 5, 20, 21, 76, 134, MAX_SPAN + 40] {
        let sequence: Vec<u8> = (0..length).map(|_| b"ACGU"[rng.usize(..4)]).collect();
        let partition_function = PartitionFunction::new(&sequence, Parameters::learned_1(), MAX_SPAN);
        let expected = partition_function.run_passes();
        assert!(run_on_avx2(&partition_function) == expected, "AVX2 differs at length {length}");
        assert!(run_on_best_target(&partition_function) == expected, "the best target differs at length {length}");
    }
}
