//! A cron schedule in a time zone.

use croner::Cron;
use croner::parser::{CronParser, Year};
use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::spec::{SCHEDULE_KEY, SpecError, TIME_ZONE_KEY};

/// The times at which an experiment is submitted again.
pub(crate) struct Schedule {
    cron: Cron,
    time_zone: TimeZone,
}

impl Schedule {
    /// `expression` has five fields, or six with the seconds first. The default time zone is UTC.
    pub fn parse(expression: &str, time_zone: Option<&str>) -> Result<Self, SpecError> {
        let cron = CronParser::builder().year(Year::Disallowed).build().parse(expression);
        let time_zone = time_zone.map_or(Ok(TimeZone::UTC), TimeZone::get);
        let schedule = Self {
            cron: cron.map_err(|error| SpecError::new(SCHEDULE_KEY, format!("expected a cron expression: {error}")))?,
            time_zone: time_zone
                .map_err(|_| SpecError::new(TIME_ZONE_KEY, "expected a time zone such as Europe/Paris"))?,
        };
        match schedule.find_next_time(Timestamp::now()) {
            Some(_) => Ok(schedule),
            None => Err(SpecError::new(SCHEDULE_KEY, "no date matches it")),
        }
    }

    /// Returns the first scheduled time after `time`.
    pub fn find_next_time(&self, time: Timestamp) -> Option<Timestamp> {
        let start = Timestamp::from_second(time.as_second()).ok()?.to_zoned_datetime(self.time_zone.clone());
        Some(self.cron.find_next_occurrence(&start, false).ok()?.timestamp())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_next_time_follows_the_time_zone_through_daylight_saving() {
        let schedule = Schedule::parse("0 6 * * *", Some("Europe/Paris")).unwrap();
        let find_next_time = |time: &str| schedule.find_next_time(time.parse().unwrap()).unwrap().to_string();
        assert_eq!(find_next_time("2027-03-27T04:59:59.5Z"), "2027-03-27T05:00:00Z");
        assert_eq!(find_next_time("2027-03-27T05:00:00Z"), "2027-03-28T04:00:00Z");
    }

    #[test]
    fn an_invalid_expression_or_time_zone_names_its_key() {
        for (expression, time_zone, expected) in [
            ("daily", None, "spec.schedule: expected a cron"),
            ("0 0 31 2 *", None, "spec.schedule: no date"),
            ("0 0 * * *", Some("Paris"), "spec.timeZone: expected"),
        ] {
            let message = Schedule::parse(expression, time_zone).err().unwrap().to_string();
            assert!(message.starts_with(expected), "{message}");
        }
    }
}
