//! Device classes: sets of devices that compute bitwise identical results.

use serde::{Deserialize, Deserializer, Serialize};

use crate::architecture::{NetworkConfig, Precision};

/// A set of devices that compute bitwise identical results. All workers of a run have the same class.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeviceClass {
    /// Names everything on which results depend, as in `cpu/amd-avx2`.
    #[serde(deserialize_with = "deserialize_class_name")]
    pub name: String,
    /// Whether the devices are GPUs.
    #[serde(rename = "gpu")]
    pub is_gpu: bool,
    /// The precision at which the devices are fastest.
    pub precision: Precision,
    /// Names everything on which the results of an exported network depend, which includes the version of libtorch on
    /// every device, as in `cpu/amd-avx2/libtorch-2.16.0`. `None` if the devices cannot run such a network.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub libtorch_name: Option<String>,
}

impl DeviceClass {
    /// Returns the name under which these devices run `network`, which is part of a stage's key.
    pub fn get_name_for(&self, network: &NetworkConfig) -> &str {
        self.get_name(network.is_exported())
    }

    /// Returns `libtorch_name` if `needs_libtorch` is set and there is one, and otherwise `name`.
    pub fn get_name(&self, needs_libtorch: bool) -> &str {
        self.libtorch_name.as_deref().filter(|_| needs_libtorch).unwrap_or(&self.name)
    }

    /// Returns whether `name` is one of the class's two names.
    pub fn has_name(&self, name: &str) -> bool {
        self.name == name || self.libtorch_name.as_deref() == Some(name)
    }

    /// Returns whether both classes compute identical results: for built-in networks, and also for exported ones if
    /// `needs_libtorch` is set.
    pub fn is_equivalent_to(&self, other: &Self, needs_libtorch: bool) -> bool {
        self.name == other.name
            && self.is_gpu == other.is_gpu
            && self.precision == other.precision
            && self.get_name(needs_libtorch) == other.get_name(needs_libtorch)
    }

    /// Returns the precision at which these devices run `network` fastest.
    pub fn get_default_precision(&self, network: &NetworkConfig) -> Precision {
        // On a CPU, only the built-in network has fast bfloat16 kernels.
        if network.is_exported() && !self.is_gpu { Precision::Float32 } else { self.precision }
    }

    /// Returns the default size limit of a micro-batch, in cells.
    ///
    /// On a CPU, small micro-batches add no overhead and balance the load; a GPU needs few kernel launches. A network
    /// with wide levels has so many weights that converting its gradient to fixed point must be amortized over more
    /// cells.
    pub fn get_default_micro_batch_cells(&self, network: &NetworkConfig) -> u64 {
        let is_wide = match network {
            NetworkConfig::BuiltIn(config) => config.channels.iter().any(|&width| width >= 256),
            // Its activations per cell may be much larger than those of the built-in network.
            NetworkConfig::Exported(_) => return if self.is_gpu { 1 << 18 } else { 1 << 15 },
        };
        match (self.is_gpu, is_wide) {
            (false, false) => 1 << 13,
            (false, true) => 1 << 17,
            (true, false) => 1 << 20,
            (true, true) => 1 << 21,
        }
    }
}

/// Returns the current name of the class `name`.
///
/// Stored documents may name a class of the native CPU backend with a libtorch version, on which its results do not
/// depend. The classes that do use libtorch, `cpu/*-generic` and `cuda/*`, keep the version.
pub fn normalize_class_name(name: &str) -> &str {
    match name.rsplit_once("/torch-") {
        Some((device, _)) if device.starts_with("cpu/") && !device.ends_with("-generic") => device,
        _ => name,
    }
}

/// Deserializes a class name and normalizes it.
fn deserialize_class_name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    Ok(normalize_class_name(&String::deserialize(deserializer)?).to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_native_cpu_classes_lose_their_libtorch_version() {
        assert_eq!(normalize_class_name("cpu/amd-avx2/torch-2.11.0"), "cpu/amd-avx2");
        for name in ["cpu/amd-avx2", "cpu/amd-generic/torch-2.11.0", "cuda/NVIDIA H100/torch-2.11.0"] {
            assert_eq!(normalize_class_name(name), name);
        }
    }

    #[test]
    fn stored_class_equals_the_class_of_a_current_worker() {
        let json = r#"{"name":"cpu/amd-avx2/torch-2.11.0","gpu":false,"precision":"float32"}"#;
        let expected = DeviceClass {
            name: "cpu/amd-avx2".into(),
            is_gpu: false,
            precision: Precision::Float32,
            libtorch_name: None,
        };
        assert_eq!(serde_json::from_str::<DeviceClass>(json).unwrap(), expected);
    }

    #[test]
    fn libtorch_version_distinguishes_classes_only_for_exported_networks() {
        let [old_class, new_class] = ["2.11.0", "2.16.0"].map(|version| DeviceClass {
            name: "cpu/amd-avx2".into(),
            is_gpu: false,
            precision: Precision::Float32,
            libtorch_name: Some(format!("cpu/amd-avx2/libtorch-{version}")),
        });
        assert!(old_class.is_equivalent_to(&new_class, false));
        assert!(!old_class.is_equivalent_to(&new_class, true));
        assert_eq!(normalize_class_name(new_class.get_name(true)), "cpu/amd-avx2/libtorch-2.16.0");
    }
}
