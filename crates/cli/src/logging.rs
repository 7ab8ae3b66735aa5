//! Log lines on standard error, above any progress bars.

use std::fmt;
use std::io::Write;
use std::sync::LazyLock;
use std::time::UNIX_EPOCH;

use indicatif::{MultiProgress, ProgressDrawTarget};
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::FmtContext;
use tracing_subscriber::fmt::format::{FormatEvent, FormatFields, Writer};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

use crate::output::{format_timestamp, sanitize_line};

/// The progress bars, which are drawn only on a terminal.
pub static PROGRESS_BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

#[derive(clap::Args)]
pub struct LogArgs {
    /// The lowest severity to log: error, warn, info or debug.
    #[arg(long, env = "STEMLOOP_LOG", default_value = "info", global = true, value_name = "LEVEL")]
    log: Level,
    /// json writes one object per line, with the run, stage and worker as fields.
    #[arg(long, env = "STEMLOOP_LOG_FORMAT", default_value = "text", global = true, value_name = "FORMAT")]
    log_format: LogFormat,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

/// `has_timestamps` applies to text. JSON always has them.
pub fn init_logging(args: &LogArgs, has_timestamps: bool) {
    let filter = Targets::new().with_target("stemloop", args.log).with_default(Level::ERROR);
    let layer = tracing_subscriber::fmt::layer().with_writer(|| LogWriter);
    let layer = match args.log_format {
        LogFormat::Text => layer.event_format(TextFormatter { has_timestamps }).boxed(),
        LogFormat::Json => {
            PROGRESS_BARS.set_draw_target(ProgressDrawTarget::hidden());
            layer.json().flatten_event(true).with_span_list(false).with_target(false).boxed()
        }
    };
    tracing_subscriber::registry().with(layer.with_filter(filter)).init();
}

struct TextFormatter {
    has_timestamps: bool,
}

impl<S, N> FormatEvent<S, N> for TextFormatter
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(&self, _: &FmtContext<'_, S, N>, mut writer: Writer<'_>, event: &Event<'_>) -> fmt::Result {
        let level = match *event.metadata().level() {
            Level::ERROR => "error: ",
            Level::WARN => "warning: ",
            _ => "",
        };
        let mut fields = EventFields::default();
        event.record(&mut fields);
        let text = (fields.prefix + &fields.message)
            .replace(|character: char| character.is_control() && character != '\n', " ");
        if self.has_timestamps {
            write!(writer, "{} ", format_timestamp(UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()))?;
        }
        writeln!(writer, "{level}{text}")
    }
}

#[derive(Default)]
struct EventFields {
    /// The run and the stage, each followed by a colon.
    prefix: String,
    message: String,
}

impl Visit for EventFields {
    fn record_str(&mut self, field: &Field, value: &str) {
        if matches!(field.name(), "run" | "stage") {
            self.prefix += &format!("{}: ", sanitize_line(value));
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        if field.name() == "message" {
            self.message = format!("{value:?}");
        }
    }
}

/// Writes to standard error while the progress bars are suspended.
struct LogWriter;

impl Write for LogWriter {
    fn write(&mut self, line: &[u8]) -> std::io::Result<usize> {
        // A closed standard error must not stop the command.
        let _ = PROGRESS_BARS.suspend(|| std::io::stderr().write_all(line));
        Ok(line.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
