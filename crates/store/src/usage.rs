//! Device time, with one object for each day and coordinator process.

use futures::{StreamExt, TryStreamExt, stream};
use stemloop_core::calendar::Date;
use stemloop_core::usage::DailyUsage;

use crate::backend::MAX_CONCURRENT_REQUESTS;
use crate::documents::Document;
use crate::error::{Error, ignore_corrupt};
use crate::layout;
use crate::storage::Storage;

impl Document for DailyUsage {
    const FORMAT: &'static str = "stemloop.usage";
}

/// The device time that coordinators have metered.
#[derive(Clone, Copy)]
pub struct UsageStore<'a>(pub(crate) &'a Storage);

impl UsageStore<'_> {
    /// Replaces the totals of the process `coordinator_id` for the day of `usage`.
    pub async fn write_usage(self, coordinator_id: &str, usage: &DailyUsage) -> Result<(), Error> {
        self.0.write_document(&layout::get_dated_path(layout::USAGE, usage.date, coordinator_id), usage).await
    }

    /// Reads the totals of every process for the days from `first_date` to `last_date`. A corrupt object is skipped
    /// with a warning, so that it cannot prevent a coordinator from starting.
    pub async fn read_usage(self, first_date: Date, last_date: Date) -> Result<Vec<DailyUsage>, Error> {
        let paths = self.0.list_dated_paths(layout::USAGE, first_date, last_date).await?;
        let read_day = |path: String| async move { ignore_corrupt(self.0.read_document::<DailyUsage>(&path).await) };
        let days: Vec<_> = stream::iter(paths).map(read_day).buffered(MAX_CONCURRENT_REQUESTS).try_collect().await?;
        Ok(days.into_iter().flatten().collect())
    }
}
