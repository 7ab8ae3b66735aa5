//! `stemloop data convert`.

use anyhow::Result;

use super::data_writer::DataWriter;
use super::input::DataArgs;
use super::output::OutputArgs;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    data: DataArgs,
    #[command(flatten)]
    output: OutputArgs,
}

pub async fn run(args: Args) -> Result<()> {
    let reader = args.data.open_reader().await?;
    let mut writer = DataWriter::new(&args.output, &args.data.features)?;
    let result = reader.for_each_record(|record| writer.write_record(record));
    // The records before an invalid one are written too.
    result.and(writer.write_pending_records())?;
    writer.finish().await
}
