//! A value that is parsed again when its source files change.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use stemloop_core::error::format_error_chain;

use super::error::CredentialError;

/// The minimum time between two reads of the files.
const RELOAD_INTERVAL: Duration = Duration::from_secs(1);

/// Parses the contents of `N` files. The paths are for error messages.
type ParseFn<T, const N: usize> = fn(&[PathBuf; N], &[String; N]) -> Result<T, CredentialError>;

/// A `T` that is parsed from `N` text files.
pub(super) struct ReloadingFiles<T, const N: usize> {
    paths: [PathBuf; N],
    parse: ParseFn<T, N>,
    state: Mutex<ReloadState<T, N>>,
}

struct ReloadState<T, const N: usize> {
    last_read_time: Instant,
    /// The contents at the last read, valid or not. `None` if that read failed.
    last_contents: Option<[String; N]>,
    /// The last value that was parsed without an error.
    value: Arc<T>,
    /// The number of earlier values.
    revision: u64,
}

impl<T, const N: usize> ReloadingFiles<T, N> {
    pub fn load(paths: [PathBuf; N], parse: ParseFn<T, N>) -> Result<Self, CredentialError> {
        let contents = read_files(&paths)?;
        let value = Arc::new(parse(&paths, &contents)?);
        let state = ReloadState { last_read_time: Instant::now(), last_contents: Some(contents), value, revision: 0 };
        Ok(Self { paths, parse, state: Mutex::new(state) })
    }

    /// Returns the current value. Unreadable or invalid files leave it unchanged, since they may be partly written.
    pub fn get_value(&self) -> Arc<T> {
        self.lock_current_state().value.clone()
    }

    /// Returns the number of times that the value has been replaced.
    pub fn get_revision(&self) -> u64 {
        self.lock_current_state().revision
    }

    fn lock_current_state(&self) -> MutexGuard<'_, ReloadState<T, N>> {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        if state.last_read_time.elapsed() >= RELOAD_INTERVAL {
            self.reload_value(&mut state);
            state.last_read_time = Instant::now();
        }
        state
    }

    /// Logs once per change of the contents.
    fn reload_value(&self, state: &mut ReloadState<T, N>) {
        let contents = read_files(&self.paths);
        if contents.as_ref().ok() == state.last_contents.as_ref() {
            return;
        }
        state.last_contents = contents.as_ref().ok().cloned();
        match contents.and_then(|contents| (self.parse)(&self.paths, &contents)) {
            Ok(value) => {
                tracing::info!("reloaded {}", self.paths[0].display());
                state.value = Arc::new(value);
                state.revision += 1;
            }
            Err(error) => tracing::warn!("{}; keeping the previous contents", format_error_chain(&error)),
        }
    }
}

fn read_files<const N: usize>(paths: &[PathBuf; N]) -> Result<[String; N], CredentialError> {
    let mut contents = [const { String::new() }; N];
    for (path, text) in paths.iter().zip(&mut contents) {
        *text = std::fs::read_to_string(path).map_err(|source| CredentialError::Read { path: path.clone(), source })?;
    }
    Ok(contents)
}
