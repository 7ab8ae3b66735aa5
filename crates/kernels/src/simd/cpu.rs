//! Run-time detection of the instruction set, and dispatch on it.

#[cfg(target_arch = "x86_64")]
use std::arch::is_x86_feature_detected;

#[cfg(not(target_arch = "x86_64"))]
macro_rules! is_x86_feature_detected {
    ($feature:literal) => {
        false
    };
}

/// An instruction set that the kernels are compiled for. A value exists only if this CPU supports the set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cpu(pub(crate) InstructionSet);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum InstructionSet {
    Avx512,
    Avx2,
    /// AVX2 instructions with the tile shapes of AVX-512, so that those shapes are tested on every CPU.
    #[cfg(test)]
    Avx2LargeTiles,
}

impl Cpu {
    /// Returns the supported instruction sets, fastest first. It is empty without AVX2 and FMA.
    pub fn detect_available() -> Vec<Self> {
        let has_avx2 = is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma");
        let has_avx512 = has_avx2
            && is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vl")
            && is_x86_feature_detected!("avx512vnni")
            && is_x86_feature_detected!("avx512bf16");
        let candidates = [
            (InstructionSet::Avx512, has_avx512),
            (InstructionSet::Avx2, has_avx2),
            #[cfg(test)]
            (InstructionSet::Avx2LargeTiles, has_avx2),
        ];
        candidates.into_iter().filter(|(_, is_supported)| *is_supported).map(|(set, _)| Self(set)).collect()
    }

    /// The CPU's vendor: `amd`, `intel` or `other`.
    pub fn vendor() -> &'static str {
        let signature: [u8; 4] = cfg_select! {
            target_arch = "x86_64" => { std::arch::x86_64::__cpuid(0).ebx.to_le_bytes() }
            _ => { [0; 4] }
        };
        match &signature {
            b"Auth" => "amd",
            b"Genu" => "intel",
            _ => "other",
        }
    }

    /// The name of the instruction set: `avx512bf16` or `avx2`.
    pub fn name(self) -> &'static str {
        if self.has_bfloat16() { "avx512bf16" } else { "avx2" }
    }

    /// Whether bfloat16 is supported in hardware. Otherwise it is emulated, and slower than float32.
    pub fn has_bfloat16(self) -> bool {
        self.0 == InstructionSet::Avx512
    }
}

/// Evaluates an expression with `V` as the vector type of a [`Cpu`], and optionally `E` as the element type of a
/// `DataType`.
#[cfg(target_arch = "x86_64")]
macro_rules! dispatch {
    ($cpu:expr, $data_type:expr, |$V:ident, $E:ident| $body:expr) => {
        match $data_type {
            $crate::simd::DataType::Float32 => {
                type $E = f32;
                dispatch!($cpu, |$V| $body)
            }
            $crate::simd::DataType::Bfloat16 => {
                type $E = $crate::simd::Bfloat16;
                dispatch!($cpu, |$V| $body)
            }
        }
    };
    ($cpu:expr, |$V:ident| $body:expr) => {
        match $cpu.0 {
            $crate::simd::InstructionSet::Avx512 => dispatch!(@ $V = $crate::simd::Avx512, $body),
            $crate::simd::InstructionSet::Avx2 => dispatch!(@ $V = $crate::simd::Avx2<false>, $body),
            #[cfg(test)]
            $crate::simd::InstructionSet::Avx2LargeTiles => dispatch!(@ $V = $crate::simd::Avx2<true>, $body),
        }
    };
    (@ $V:ident = $vector:ty, $body:expr) => {{
        type $V = $vector;
        <$V as $crate::simd::Vector>::run_with_features(#[inline(always)] || $body)
    }};
}
#[cfg(not(target_arch = "x86_64"))]
macro_rules! dispatch {
    ($($arguments:tt)*) => {
        unreachable!("a `Cpu` value exists only on x86-64")
    };
}
pub(crate) use dispatch;
