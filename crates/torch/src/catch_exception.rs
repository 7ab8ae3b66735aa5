//! Converts libtorch's exceptions, which `tch` raises as panics, to errors.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use crate::error::Error;

/// The text that precedes the exception's message when `unwrap` panics on a `TchError::Torch`.
const EXCEPTION_PREFIX: &str = "`Err` value: Torch(\"";

thread_local! {
    static IS_CATCHING: Cell<bool> = const { Cell::new(false) };
}

/// Runs `work`. A panic that is not an exception of libtorch is printed and propagates as usual.
pub fn catch_exception<T>(work: impl FnOnce() -> Result<T, stemloop_model::Error>) -> Result<T, stemloop_model::Error> {
    install_panic_hook();
    let was_catching = IS_CATCHING.replace(true);
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    IS_CATCHING.set(was_catching);
    result.unwrap_or_else(|payload| {
        match payload.downcast_ref::<String>().and_then(|text| text.split_once(EXCEPTION_PREFIX)) {
            Some((_, message)) => {
                Err(Error::from_exception(&message.trim_end_matches("\")").replace("\\n", "\n")).into())
            }
            None => panic::resume_unwind(payload),
        }
    })
}

/// Fails as `tch` does, so that [`catch_exception`] returns `message` as an error.
pub fn raise_exception(message: &str) -> ! {
    panic!("{EXCEPTION_PREFIX}{message}\")")
}

/// Suppresses the panic message of an exception that will be caught.
fn install_panic_hook() {
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| {
        let previous_hook = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            let is_exception = info.payload_as_str().is_some_and(|text| text.contains(EXCEPTION_PREFIX));
            if !(is_exception && IS_CATCHING.get()) {
                previous_hook(info);
            }
        }));
    });
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use stemloop_model::Error;
    use tch::{Device, Kind, Tensor};

    use super::catch_exception;
    use crate::settings::configure_process;

    #[test]
    fn failed_allocation_is_out_of_memory_and_other_exceptions_are_one_line() {
        configure_process().unwrap();
        let oversized = catch_exception(|| Ok(Tensor::empty([1 << 55], (Kind::Float, Device::Cpu))));
        assert_matches!(oversized, Err(Error::OutOfMemory { micro_batch: None, .. }));
        let invalid_view = catch_exception(|| Ok(Tensor::from_slice(&[1, 2, 3]).view([2]))).unwrap_err();
        assert_matches!(invalid_view, Error::Backend(_));
        assert_eq!(invalid_view.to_string(), "libtorch: shape '[2]' is invalid for input of size 3");
    }
}
