//! The properties that the driver reports for a GPU, and the capabilities derived from them.

use std::ffi::{CStr, c_int};

use crate::error::Error;

/// The lowest compute capability for which PyTorch's CUDA 13 wheel has kernels.
const MIN_COMPUTE_CAPABILITY: (c_int, c_int) = (7, 5);

/// Mirrors the struct in `shim/cuda.cpp`.
#[derive(Clone)]
#[repr(C)]
pub struct Properties {
    name: [u8; 256],
    uuid: [u8; 16],
    pub memory_bytes: u64,
    major: c_int,
    minor: c_int,
    pub multiprocessor_count: c_int,
}

impl Properties {
    pub const EMPTY: Self =
        Self { name: [0; 256], uuid: [0; 16], memory_bytes: 0, major: 0, minor: 0, multiprocessor_count: 0 };

    /// Rejects a GPU for which libtorch has no kernels.
    pub fn validate(&self) -> Result<(), Error> {
        let actual = self.get_compute_capability();
        if actual >= MIN_COMPUTE_CAPABILITY {
            return Ok(());
        }
        Err(Error::UnsupportedGpu { name: self.get_name(), actual, required: MIN_COMPUTE_CAPABILITY })
    }

    pub fn get_compute_capability(&self) -> (c_int, c_int) {
        (self.major, self.minor)
    }

    pub fn format_uuid(&self) -> String {
        let format_hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
        let groups = [0..4, 4..6, 6..8, 8..10, 10..16].map(|range| format_hex(&self.uuid[range]));
        format!("{}-{}", if self.is_mig_instance() { "MIG" } else { "GPU" }, groups.join("-"))
    }

    /// Names everything by which cuDNN and cuBLAS select kernels.
    pub fn format_class(&self, cudnn_version: usize, cublas_version: usize) -> String {
        format!("{}/{}sm/cudnn-{cudnn_version}/cublas-{cublas_version}", self.get_name(), self.multiprocessor_count)
    }

    /// The driver names an instance after its profile, as in `NVIDIA A100-SXM4-40GB MIG 1g.5gb`.
    pub fn is_mig_instance(&self) -> bool {
        self.get_name().contains(" MIG ")
    }

    pub fn has_bfloat16_tensor_cores(&self) -> bool {
        self.major >= 8
    }

    fn get_name(&self) -> String {
        CStr::from_bytes_until_nul(&self.name).unwrap_or_default().to_string_lossy().into_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn make_properties(name: &str, major: c_int, minor: c_int) -> Properties {
        let mut properties = Properties { major, minor, multiprocessor_count: 132, ..Properties::EMPTY };
        properties.name[..name.len()].copy_from_slice(name.as_bytes());
        properties
    }

    #[test]
    fn compute_capability_below_the_minimum_is_rejected() {
        let error = make_properties("Tesla V100", 7, 0).validate().unwrap_err();
        assert_eq!(error.to_string(), "Tesla V100 has compute capability 7.0, and libtorch requires at least 7.5");
        assert!(make_properties("Tesla T4", 7, 5).validate().is_ok());
        assert!(make_properties("NVIDIA B200", 10, 0).validate().is_ok());
    }

    #[test]
    fn mig_instance_is_detected() {
        assert!(make_properties("NVIDIA A100-SXM4-40GB MIG 1g.5gb", 8, 0).is_mig_instance());
        assert!(!make_properties("NVIDIA A100-SXM4-40GB", 8, 0).is_mig_instance());
    }

    #[test]
    fn class_has_the_multiprocessor_count_and_library_versions() {
        let class = make_properties("NVIDIA H200", 9, 0).format_class(91_900, 130_100);
        assert_eq!(class, "NVIDIA H200/132sm/cudnn-91900/cublas-130100");
    }
}
