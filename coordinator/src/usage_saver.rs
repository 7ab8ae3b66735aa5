//! Reads and stores the device time that the scheduler meters.

use std::collections::BTreeMap;

use stemloop_core::calendar::{Date, get_date, get_month_start};
use stemloop_core::usage::DailyUsage;
use stemloop_store::Store;
use tokio::sync::mpsc;

use crate::clock::get_unix_time;
use crate::error::Error;
use crate::retry::retry_while;

/// Reads the usage of the current month.
pub(crate) async fn read_monthly_usage(store: &Store) -> Result<Vec<DailyUsage>, Error> {
    let today = get_date(get_unix_time());
    Ok(store.usage().read_usage(get_month_start(today), today).await?)
}

/// Writes the latest totals of each day that arrive on `usage_rx`, until that channel is closed.
pub(crate) async fn run_usage_loop(
    store: Store,
    coordinator_id: String,
    mut usage_rx: mpsc::UnboundedReceiver<DailyUsage>,
) -> Error {
    let mut received = Vec::new();
    while usage_rx.recv_many(&mut received, usize::MAX).await > 0 {
        let latest: BTreeMap<Date, DailyUsage> = received.drain(..).map(|usage| (usage.date, usage)).collect();
        for usage in latest.into_values() {
            let _ = retry_while(|| store.usage().write_usage(&coordinator_id, &usage), |_| true).await;
        }
    }
    Error::Stopped
}
