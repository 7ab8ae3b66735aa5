//! Calendar dates of Unix timestamps, in UTC.

use std::time::Duration;

pub use chrono::NaiveDate as Date;
use chrono::{DateTime, Datelike};

/// Returns the date at `unix_time`.
pub fn get_date(unix_time: Duration) -> Date {
    DateTime::from_timestamp(unix_time.as_secs() as i64, 0).unwrap_or_default().date_naive()
}

/// Returns the first day of the month of `date`.
pub fn get_month_start(date: Date) -> Date {
    date.with_day(1).expect("every month has a first day")
}

/// Formats the month of `date`, as in `2027-01`.
pub fn format_month(date: Date) -> String {
    date.format("%Y-%m").to_string()
}
