//! Process-wide settings of libtorch and the allocator.

use std::ffi::{CStr, c_char};
use std::sync::LazyLock;

use crate::error::Error;
use crate::ffi::Status;

/// Makes libtorch deterministic, single-threaded per operator, and silent unless `TORCH_CPP_LOG_LEVEL` is set.
///
/// libtorch reads these settings without synchronization. So only the first call writes them, and every entry point of
/// this crate that computes or connects calls this first.
pub fn configure_process() -> Result<(), Error> {
    static RESULT: LazyLock<Result<(), Error>> = LazyLock::new(|| {
        raise_malloc_thresholds();
        stemloop_configure_process().into_result()
    });
    RESULT.clone()
}

/// Makes the calling thread run each operator on one thread, since results depend on that number.
pub fn configure_thread() {
    // The query applies the process's setting to this thread, which MKL would otherwise not have until the first
    // parallel operator. The count differs only if this thread used libtorch before the process was configured.
    if tch::get_num_threads() != 1 {
        tch::set_num_threads(1);
    }
}

/// Returns the version of libtorch that this program was built against, such as `2.16.0`.
pub fn get_torch_version() -> String {
    // SAFETY: the shim returns a string literal.
    unsafe { CStr::from_ptr(stemloop_get_torch_version()) }.to_string_lossy().into_owned()
}

/// Stops glibc from returning each freed tensor to the kernel, after which the next one would cause page faults.
fn raise_malloc_thresholds() {
    #[cfg(target_env = "gnu")]
    // SAFETY: `mallopt` takes the allocator's lock and only changes thresholds.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 32 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 256 << 20);
        // Other threads allocate from heaps of 64 MiB, and an empty one is unmapped unless the padding is that large.
        libc::mallopt(libc::M_TOP_PAD, 64 << 20);
    }
}

unsafe extern "C" {
    safe fn stemloop_configure_process() -> Status;
    safe fn stemloop_get_torch_version() -> *const c_char;
}
