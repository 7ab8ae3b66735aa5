//! Reads several inputs as one stream of records.

use std::ops::ControlFlow;

use stemloop_core::error::format_error_chain;
use stemloop_data::Input;
use stemloop_rna::Record;
use stemloop_rna::read::{self, Event};

/// Further skipped records are only counted.
const MAX_LOGGED_SKIP_COUNT: usize = 20;

/// Passes each valid record to `consume`, until that breaks. Logs the warnings, and returns the number of skipped
/// records.
pub fn read_records(
    inputs: &[Input],
    options: &read::Options,
    consume: &mut dyn FnMut(Record) -> ControlFlow<()>,
) -> Result<usize, read::Error> {
    let mut skipped_count = 0;
    for input in inputs {
        let mut control_flow = ControlFlow::Continue(());
        input.read_records(options, &mut |event| {
            match event {
                Event::Record(record) => control_flow = consume(record),
                Event::Warning(warning) => tracing::warn!("{warning}"),
                Event::Skipped(error) => {
                    skipped_count += 1;
                    if skipped_count <= MAX_LOGGED_SKIP_COUNT {
                        tracing::warn!("skipped: {}", format_error_chain(&error));
                    }
                }
            }
            control_flow
        })?;
        if control_flow.is_break() {
            return Ok(skipped_count);
        }
    }
    if skipped_count > 0 {
        tracing::warn!("records skipped: {skipped_count}");
    }
    Ok(skipped_count)
}
