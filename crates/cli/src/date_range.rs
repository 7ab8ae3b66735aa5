//! The arguments that select a range of days.

use std::time::UNIX_EPOCH;

use anyhow::Result;
use stemloop_core::calendar::{Date, get_date};

use crate::exit_code::ExitCode;

#[derive(clap::Args)]
pub struct DateRangeArgs {
    /// The first day, in UTC.
    #[arg(long, value_name = "YYYY-MM-DD")]
    since: Option<Date>,
    /// The last day, in UTC; by default, today.
    #[arg(long, value_name = "YYYY-MM-DD")]
    until: Option<Date>,
}

impl DateRangeArgs {
    /// Returns the first and the last day. `get_default_start` derives the first from the last.
    pub fn resolve(&self, get_default_start: impl FnOnce(Date) -> Date) -> Result<(Date, Date)> {
        let last_date = self.until.unwrap_or_else(|| get_date(UNIX_EPOCH.elapsed().unwrap_or_default()));
        let first_date = self.since.unwrap_or_else(|| get_default_start(last_date));
        if first_date > last_date {
            return Err(ExitCode::InvalidInput.into_error(format!("--since {first_date} is after {last_date}")));
        }
        Ok((first_date, last_date))
    }
}
