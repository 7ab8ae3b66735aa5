//! The source text of the kernels.

use stemloop_model::network::pair_features::{
    MIN_SPAN, PADDING_TOKEN, SPAN_BIN_COUNT, STEM_WINDOW, TOKEN_COUNT, get_pair_strength,
};
use stemloop_model::network::{BLOCK_SIZE, NORM_EPSILON};
use stemloop_model::optimizer::{
    ADAM_EPSILON, CLIP_EPSILON, MUON_MOMENTUM, NEWTON_SCHULZ_COEFFICIENTS, NEWTON_SCHULZ_EPSILON, NEWTON_SCHULZ_STEPS,
};

use super::THREAD_COUNT;

/// A file in `kernels/`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum SourceFile {
    Attention,
    Convolution,
    Linear,
    Loss,
    Lstm,
    Muon,
    Normalization,
    Optimizer,
    PairMap,
}

impl SourceFile {
    /// Returns the file's text, which must follow [`Self::format_header`].
    pub fn get_text(self) -> &'static str {
        match self {
            Self::Attention => include_str!("../../kernels/attention.cu"),
            Self::Convolution => include_str!("../../kernels/convolution.cu"),
            Self::Linear => include_str!("../../kernels/linear.cu"),
            Self::Loss => include_str!("../../kernels/loss.cu"),
            Self::Lstm => include_str!("../../kernels/lstm.cu"),
            Self::Muon => include_str!("../../kernels/muon.cu"),
            Self::Normalization => include_str!("../../kernels/normalization.cu"),
            Self::Optimizer => include_str!("../../kernels/optimizer.cu"),
            Self::PairMap => include_str!("../../kernels/pair_map.cu"),
        }
    }

    /// Returns the model's constants and `common.cuh`. They must follow `ptx.cuh` or `emulator.h`.
    pub fn format_header() -> String {
        let [a, b, c] = NEWTON_SCHULZ_COEFFICIENTS;
        let integers = [
            ("BLOCK_SIZE", BLOCK_SIZE),
            ("MIN_SPAN", MIN_SPAN),
            ("NEWTON_SCHULZ_STEPS", NEWTON_SCHULZ_STEPS),
            ("PADDING_TOKEN", PADDING_TOKEN.into()),
            ("SPAN_BIN_COUNT", SPAN_BIN_COUNT),
            ("STEM_WINDOW", STEM_WINDOW),
            ("TOKEN_COUNT", TOKEN_COUNT),
        ];
        let floats = [
            ("ADAM_EPSILON", ADAM_EPSILON),
            ("CLIP_EPSILON", CLIP_EPSILON as f32),
            ("MUON_MOMENTUM", MUON_MOMENTUM),
            ("NEWTON_SCHULZ_A", a),
            ("NEWTON_SCHULZ_B", b),
            ("NEWTON_SCHULZ_C", c),
            ("NEWTON_SCHULZ_EPSILON", NEWTON_SCHULZ_EPSILON),
            ("NORM_EPSILON", NORM_EPSILON),
        ];
        // Two bits per pair of tokens. The pairs that do not fit have the unknown base, which cannot pair.
        let get_strength = |index: usize| get_pair_strength((index / TOKEN_COUNT) as u8, (index % TOKEN_COUNT) as u8);
        let strength_bits: u64 = (0..32).map(|index| u64::from(get_strength(index)) << (2 * index)).sum();
        [
            integers.map(|(name, value)| format!("constexpr int {name} = {value};\n")).concat(),
            floats.map(|(name, value)| format!("constexpr float {name} = {value:e}f;\n")).concat(),
            format!("constexpr unsigned long long PAIR_STRENGTH_BITS = {strength_bits}ull;\n"),
            include_str!("../../kernels/common.cuh").to_owned(),
        ]
        .concat()
    }

    /// Returns the kernel `name` of this file, with the default block size.
    pub fn get_kernel(self, name: impl Into<String>) -> Kernel {
        Kernel { file: self, name: name.into(), thread_count: THREAD_COUNT, shared_bytes: 0 }
    }
}

/// A `__global__` function, with the size of its blocks.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Kernel {
    pub file: SourceFile,
    /// The function's name with its template arguments, which is unique among all files.
    pub name: String,
    pub thread_count: usize,
    /// The dynamic shared memory.
    pub shared_bytes: usize,
}

impl Kernel {
    pub fn with_warps(self, warp_count: usize) -> Self {
        Self { thread_count: 32 * warp_count, ..self }
    }

    pub fn with_shared_bytes(self, shared_bytes: usize) -> Self {
        Self { shared_bytes, ..self }
    }
}
