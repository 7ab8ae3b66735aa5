//! `stemloop usage`.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::{Map, Value};
use stemloop_core::calendar::get_month_start;
use stemloop_core::usage::{DailyUsage, DeviceTime};
use stemloop_rna::write::escape_csv_field;

use crate::args::JsonArg;
use crate::data_source::DataSourceArgs;
use crate::date_range::DateRangeArgs;
use crate::output::{Table, format_optional, print_json, print_line};

#[derive(clap::Args)]
#[command(after_help = "Without --since, it covers the month of --until.")]
pub struct Args {
    #[command(flatten)]
    dates: DateRangeArgs,
    /// The columns to group by.
    #[arg(long, value_delimiter = ',', default_value = "team,submitter,pool", value_name = "COLUMNS")]
    by: Vec<Dimension>,
    /// The output format.
    #[arg(long, default_value = "table", conflicts_with = "json")]
    format: Format,
    #[command(flatten)]
    source: DataSourceArgs,
    #[command(flatten)]
    output: JsonArg,
}

#[derive(Clone, Copy, clap::ValueEnum, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
enum Dimension {
    Team,
    Submitter,
    Pool,
    Day,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Table,
    Csv,
}

/// The time of each combination of the values of some dimensions.
type Totals = BTreeMap<Vec<Option<String>>, DeviceTime>;

pub async fn run(args: Args) -> Result<()> {
    let (first_date, last_date) = args.dates.resolve(get_month_start)?;
    let store = args.source.resolve_for_runs()?.open_store().await?;
    let totals = group_usage(store.usage().read_usage(first_date, last_date).await?, &args.by);
    let mut header: Vec<&str> = args.by.iter().map(<&str>::from).collect();
    let get_hours = |time: &DeviceTime| [time.used_seconds / 3600.0, time.saved_seconds / 3600.0];

    if args.output.json || args.format == Format::Csv {
        header.extend(["device_hours", "saved_hours"]);
        if args.output.json {
            let create_object = |(key, time): (&Vec<Option<String>>, &DeviceTime)| {
                let values = key.iter().cloned().map(Value::from).chain(get_hours(time).map(Value::from));
                header.iter().map(|name| name.to_string()).zip(values).collect::<Map<_, _>>()
            };
            return print_json(&totals.iter().map(create_object).collect::<Vec<_>>());
        }
        print_line(header.join(","))?;
        return totals.iter().try_for_each(|(key, time)| {
            let fields = key.iter().map(|value| escape_csv_field(value.as_deref().unwrap_or_default()).to_string());
            print_line(fields.chain(get_hours(time).map(|hours| format!("{hours:.6}"))).collect::<Vec<_>>().join(","))
        });
    }

    header.extend(["device hours", "saved by the cache"]);
    let format_row =
        |cells: Vec<String>, time| [cells, get_hours(time).map(|hours| format!("{hours:.3}")).into()].concat();
    let mut sum = DeviceTime::default();
    totals.values().for_each(|time| sum += *time);
    let mut sum_cells = vec![String::new(); args.by.len()];
    sum_cells[0] = "total".into();
    let rows = totals
        .iter()
        .map(|(key, time)| format_row(key.iter().map(|value| format_optional(value.as_ref())).collect(), time));
    print_line(format!("{first_date} to {last_date}, UTC"))?;
    print_line(Table::new(&header, args.by.len(), rows.chain([format_row(sum_cells, &sum)])))
}

fn group_usage(days: Vec<DailyUsage>, dimensions: &[Dimension]) -> Totals {
    let mut totals = Totals::new();
    for DailyUsage { date, accounts } in days {
        for (account, time) in accounts {
            let get_value = |dimension: &Dimension| match dimension {
                Dimension::Team => account.team.clone(),
                Dimension::Submitter => Some(account.submitter.clone()),
                Dimension::Pool => account.pool.clone(),
                Dimension::Day => Some(date.to_string()),
            };
            *totals.entry(dimensions.iter().map(get_value).collect()).or_default() += time;
        }
    }
    totals
}
