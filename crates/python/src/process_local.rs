//! A value that a forked process does not inherit.

use std::sync::{Arc, Mutex, PoisonError};

use pyo3::prelude::*;

/// Holds a value that depends on threads or on a child process. After a fork, as in `multiprocessing`, the value is
/// created again, and the parent's copy is leaked, since its destructor would act on the parent's resources.
pub struct ProcessLocal<T> {
    /// The value, with the ID of the process that created it. It is locked only with the GIL, so never during a fork.
    slot: Mutex<Option<(u32, Arc<T>)>>,
}

impl<T> ProcessLocal<T> {
    pub const fn new() -> Self {
        Self { slot: Mutex::new(None) }
    }

    /// Returns this process's value. If it has none, or one for which `is_usable` is false, it calls `create`.
    pub fn get_or_create(
        &self,
        _py: Python,
        is_usable: impl Fn(&T) -> bool,
        create: impl FnOnce() -> PyResult<T>,
    ) -> PyResult<Arc<T>> {
        let lock_slot = || self.slot.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((process_id, value)) = &*lock_slot()
            && *process_id == std::process::id()
            && is_usable(value)
        {
            return Ok(value.clone());
        }
        // `create` may release the GIL.
        let value = Arc::new(create()?);
        let previous_entry = lock_slot().replace((std::process::id(), value.clone()));
        release_entry(previous_entry);
        Ok(value)
    }
}

impl<T> Drop for ProcessLocal<T> {
    fn drop(&mut self) {
        release_entry(self.slot.get_mut().unwrap_or_else(PoisonError::into_inner).take());
    }
}

fn release_entry<T>(entry: Option<(u32, Arc<T>)>) {
    if let Some((process_id, value)) = entry
        && process_id != std::process::id()
    {
        std::mem::forget(value);
    }
}
