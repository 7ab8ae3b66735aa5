//! Integrates the workers' assignments over time.

use std::collections::BTreeMap;
use std::time::Duration;

use stemloop_core::calendar::{Date, format_month, get_date};
use stemloop_core::usage::{Account, DailyUsage, DeviceTime};

use crate::command::Command;
use crate::outbox::Outbox;

/// The minimum time between two periodic saves. A crash loses at most this much device time per worker.
const SAVE_INTERVAL: Duration = Duration::from_secs(2);

/// The device time of this process on the current day, and that of each team in the current month.
#[derive(Default)]
pub struct UsageMeter {
    /// The time per second of each account, which is constant between two changes of the assignments.
    rates: BTreeMap<Account, DeviceTime>,
    /// The end of the interval that the totals cover.
    metered_until: Duration,
    /// The date at `metered_until`.
    date: Date,
    daily_totals: BTreeMap<Account, DeviceTime>,
    /// It includes earlier days and earlier processes.
    monthly_team_seconds: BTreeMap<String, f64>,
    has_unsaved_time: bool,
    next_save_time: Duration,
}

impl UsageMeter {
    /// Adds the time up to `now` at the current rates.
    pub fn advance_to(&mut self, now: Duration, outbox: &mut Outbox) {
        let elapsed_seconds = (now - self.metered_until).as_secs_f64();
        self.metered_until = now;
        let rates = std::mem::take(&mut self.rates);
        for (account, rate) in &rates {
            let used_seconds = rate.used_seconds * elapsed_seconds;
            self.add_time(account, DeviceTime { used_seconds, saved_seconds: rate.saved_seconds * elapsed_seconds });
        }
        self.rates = rates;

        let date = get_date(now);
        if date != self.date || now >= self.next_save_time {
            self.save_totals(outbox);
        }
        if date != self.date {
            if format_month(date) != format_month(self.date) {
                self.monthly_team_seconds.clear();
            }
            self.daily_totals.clear();
            self.date = date;
        }
    }

    /// Sets the rates from the time of the latest [`Self::advance_to`] on.
    pub fn set_rates(&mut self, rates: BTreeMap<Account, DeviceTime>) {
        self.rates = rates;
    }

    /// Charges `time` to `account`.
    pub fn add_time(&mut self, account: &Account, time: DeviceTime) {
        if time != DeviceTime::default() {
            *self.daily_totals.entry(account.clone()).or_default() += time;
            self.add_team_time(account, time);
            self.has_unsaved_time = true;
        }
    }

    /// Counts the stored `usage` of earlier processes toward the monthly limits, if it is of the current month.
    pub fn restore_usage(&mut self, usage: &DailyUsage) {
        if format_month(usage.date) == self.format_month() {
            usage.accounts.iter().for_each(|(account, time)| self.add_team_time(account, *time));
        }
    }

    /// Queues a save of the day's totals, unless they are unchanged since the previous one.
    pub fn save_totals(&mut self, outbox: &mut Outbox) {
        if std::mem::take(&mut self.has_unsaved_time) {
            let accounts = self.daily_totals.clone().into_iter().collect();
            outbox.push(Command::SaveUsage(DailyUsage { date: self.date, accounts }));
            self.next_save_time = self.metered_until + SAVE_INTERVAL;
        }
    }

    /// Returns the device time of `team` in the current month, in seconds.
    pub fn get_monthly_seconds(&self, team: &str) -> f64 {
        self.monthly_team_seconds.get(team).copied().unwrap_or(0.0)
    }

    /// Formats the current month, as in `2027-01`.
    pub fn format_month(&self) -> String {
        format_month(self.date)
    }

    fn add_team_time(&mut self, account: &Account, time: DeviceTime) {
        if let Some(team) = &account.team {
            *self.monthly_team_seconds.entry(team.clone()).or_default() += time.used_seconds;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_day_starts_new_totals_and_a_new_month_resets_the_team_time() {
        let mut outbox = Outbox::new(String::new());
        let mut meter = UsageMeter::default();
        let account = Account { team: Some("a".into()), ..Account::default() };
        let get_day_start = |day_index: u64| Duration::from_hours(24 * day_index);
        meter.advance_to(get_day_start(29), &mut outbox);
        meter.set_rates([(account, DeviceTime { used_seconds: 2.0, saved_seconds: 0.0 })].into());
        meter.advance_to(get_day_start(30), &mut outbox);
        assert_eq!(meter.get_monthly_seconds("a"), 172_800.0);
        meter.advance_to(get_day_start(31), &mut outbox);
        assert_eq!(meter.get_monthly_seconds("a"), 0.0);
        for expected_date in ["1970-01-30", "1970-01-31"] {
            let Some(Command::SaveUsage(usage)) = outbox.pop() else { panic!("{expected_date} was not saved") };
            assert_eq!((usage.date.to_string(), usage.accounts[0].1.used_seconds), (expected_date.into(), 172_800.0));
        }
    }
}
