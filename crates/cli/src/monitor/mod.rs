//! Follows a run to its end, and shows its progress.

mod progress;

use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result};
use stemloop_core::status::{RunState, RunStatus};
use stemloop_data::PreparationReport;

use crate::exit_code::ExitCode;
use progress::ProgressDisplay;

/// An unchanged status is shown again at this interval, since some messages depend on elapsed time.
const REFRESH_INTERVAL: Duration = Duration::from_millis(500);

/// It keeps the last status, so that a caller can still report it after cancelling [`Self::follow_run`].
pub struct RunMonitor {
    preparation_report: PreparationReport,
    display: ProgressDisplay,
    last_status: Option<RunStatus>,
}

impl RunMonitor {
    pub fn new(preparation_report: PreparationReport) -> Self {
        Self { preparation_report, display: ProgressDisplay::default(), last_status: None }
    }

    /// Shows each status until a terminal one. `next_status` waits for the next change.
    pub async fn follow_run(&mut self, mut next_status: impl AsyncFnMut() -> Result<Option<RunStatus>>) -> Result<()> {
        loop {
            let mut pending_status = pin!(next_status());
            let mut status = loop {
                if let Ok(result) = tokio::time::timeout(REFRESH_INTERVAL, &mut pending_status).await {
                    break result?.context("the status stream closed before the run ended")?;
                }
                if let Some(status) = &self.last_status {
                    self.display.show_status(status);
                }
            };
            self.preparation_report.update_prepare_stage(&mut status.stages);
            self.display.show_status(&status);
            if self.last_status.insert(status).state.is_terminal() {
                return Ok(());
            }
        }
    }

    /// Returns the last status, as `Interrupted` if it is not terminal.
    pub fn into_last_status(self) -> Result<RunStatus> {
        let status = self.last_status.ok_or_else(|| ExitCode::Interrupted.into_error("interrupted"))?;
        if status.state.is_terminal() {
            return Ok(status);
        }
        let mut status = RunStatus { state: RunState::Interrupted, reason: None, ..status };
        status.cancel_unfinished_work();
        Ok(status)
    }
}
