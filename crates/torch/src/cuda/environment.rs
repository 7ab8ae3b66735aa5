//! The environment variables that libtorch, cuBLAS, cuDNN and NCCL read.

use std::env;
use std::net::IpAddr;
use std::sync::Arc;

use crate::error::Error;

/// A variable's name with its new value, or with `None` to remove it.
type Assignment = (&'static str, Option<String>);

/// These select kernels, so a user's value would change results within one device class.
const KERNEL_SELECTION_VARIABLES: [(&str, Option<&str>); 12] = [
    ("CUBLAS_WORKSPACE_CONFIG", Some(":4096:8")),
    ("CUBLASLT_WORKSPACE_SIZE", None),
    ("TORCH_BLAS_PREFER_CUBLASLT", None),
    ("TORCH_CUBLASLT_UNIFIED_WORKSPACE", None),
    ("DISABLE_ADDMM_CUDA_LT", None),
    ("PYTORCH_TUNABLEOP_ENABLED", None),
    ("NVIDIA_TF32_OVERRIDE", None),
    ("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", None),
    ("TORCH_CUDNN_V8_API_DISABLED", None),
    ("TORCH_CUDNN_USE_HEURISTIC_MODE_B", None),
    ("CUDNN_CONV_WSCAP_DBG", None),
    ("CUDNN_ERRATA_JSON_FILE", None),
];

/// Without these, a failed collective terminates the process, and a watchdog terminates one that is slow to abort.
const NCCL_DEFAULTS: [(&str, &str); 4] = [
    ("TORCH_NCCL_ASYNC_ERROR_HANDLING", "2"),
    ("TORCH_NCCL_ENABLE_MONITORING", "0"),
    ("TORCH_NCCL_DUMP_ON_TIMEOUT", "0"),
    ("TORCH_NCCL_RETHROW_CUDA_ERRORS", "0"),
];

/// Call it before the CUDA libraries are loaded.
pub(super) fn configure_cuda() {
    apply_assignments(plan_cuda_variables(is_set));
}

/// Restricts NCCL's sockets to the interface that has `address`, unless the user has chosen an interface.
pub fn bind_nccl_to_address(address: IpAddr) -> Result<(), Error> {
    apply_assignments(plan_socket_variables(address, is_set)?);
    Ok(())
}

fn plan_cuda_variables(is_set: impl Fn(&str) -> bool) -> Vec<Assignment> {
    let defaults = NCCL_DEFAULTS.into_iter().filter(|(name, _)| !is_set(name)).map(|(name, value)| (name, Some(value)));
    KERNEL_SELECTION_VARIABLES.into_iter().chain(defaults).map(|(name, value)| (name, value.map(Into::into))).collect()
}

fn plan_socket_variables(address: IpAddr, is_set: impl Fn(&str) -> bool) -> Result<Vec<Assignment>, Error> {
    if is_set("NCCL_SOCKET_IFNAME") {
        return Ok(Vec::new());
    }
    let interfaces = if_addrs::get_if_addrs().map_err(|error| Error::ListInterfaces(Arc::new(error)))?;
    // Linux accepts connections on all of 127.0.0.0/8, but lists only the first address.
    let has_address = |ip: IpAddr| ip == address || ip.is_loopback() && address.is_loopback();
    let interface = interfaces.iter().find(|interface| has_address(interface.ip()));
    let interface = interface.ok_or(Error::InterfaceNotFound(address))?;
    // Without `=`, NCCL matches the name as a prefix.
    let mut assignments = vec![("NCCL_SOCKET_IFNAME", Some(format!("={}", interface.name)))];
    if !is_set("NCCL_SOCKET_FAMILY") {
        assignments.push(("NCCL_SOCKET_FAMILY", Some(if address.is_ipv4() { "AF_INET" } else { "AF_INET6" }.into())));
    }
    Ok(assignments)
}

fn is_set(name: &str) -> bool {
    env::var_os(name).is_some()
}

fn apply_assignments(assignments: Vec<Assignment>) {
    for (name, value) in assignments {
        // SAFETY: a worker does this once at start-up, before it connects or computes, so no C code reads variables.
        unsafe {
            match value {
                Some(value) => env::set_var(name, value),
                None => env::remove_var(name),
            }
        }
    }
}

/// Reads `STEMLOOP_GPU_KERNELS`.
pub fn should_use_fused_kernels() -> Result<bool, Error> {
    match env::var_os("STEMLOOP_GPU_KERNELS").unwrap_or_default().to_string_lossy().as_ref() {
        "fused" => Ok(true),
        "" | "libtorch" => Ok(false),
        value => Err(Error::InvalidKernelSelection(value.to_owned())),
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    #[test]
    fn user_values_are_overridden_only_where_they_select_kernels() {
        let assignments = plan_cuda_variables(|_| true);
        assert!(assignments.contains(&("CUBLAS_WORKSPACE_CONFIG", Some(":4096:8".into()))));
        assert!(assignments.contains(&("TORCH_BLAS_PREFER_CUBLASLT", None)));
        assert!(!assignments.iter().any(|(name, _)| name.starts_with("TORCH_NCCL")));
        assert!(plan_cuda_variables(|_| false).contains(&("TORCH_NCCL_ENABLE_MONITORING", Some("0".into()))));
    }

    #[test]
    fn nccl_uses_the_interface_of_the_advertised_address() {
        let loopback = Ipv4Addr::LOCALHOST.into();
        let expected = [("NCCL_SOCKET_IFNAME", Some("=lo".into())), ("NCCL_SOCKET_FAMILY", Some("AF_INET".into()))];
        assert_eq!(plan_socket_variables(loopback, |_| false).unwrap(), expected);
        assert_eq!(plan_socket_variables(loopback, |_| true).unwrap(), []);
        let error = plan_socket_variables(Ipv4Addr::BROADCAST.into(), |_| false).unwrap_err();
        assert_eq!(error.to_string(), "no interface has the advertised address 255.255.255.255");
    }
}
