//! `stemloop data dedup`.

use anyhow::Result;
use stemloop_rna::get_canonical_order;
use stemloop_rna::redundancy::{find_non_redundant, select_representatives};

use super::IdentityArg;
use super::data_writer::DataWriter;
use super::input::{DataArgs, RecordReader};
use super::output::OutputArgs;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    data: DataArgs,
    #[command(flatten)]
    filter: IdentityArg,
    /// Drop the near-duplicates of this input's sequences, such as a test set's, instead of deduplicating the records
    /// among themselves. May be repeated.
    #[arg(long, value_name = "INPUT")]
    against: Vec<String>,
    #[command(flatten)]
    output: OutputArgs,
}

pub async fn run(args: Args) -> Result<()> {
    let mut writer = DataWriter::new(&args.output, &args.data.features)?;
    let (records, _) = args.data.open_reader().await?.read_all()?;
    let order = get_canonical_order(&records);
    let sequences: Vec<&str> = order.iter().map(|&index| records[index].sequence.as_str()).collect();
    let keep_mask = if args.against.is_empty() {
        select_representatives(&sequences, args.filter.identity)
    } else {
        let (references, _) =
            RecordReader::open(&args.against, args.data.input.get_read_options()).await?.read_all()?;
        let reference_sequences: Vec<&str> = references.iter().map(|record| record.sequence.as_str()).collect();
        find_non_redundant(&sequences, &reference_sequences, Some(args.filter.identity))
    };
    let mut kept_indices: Vec<usize> =
        order.into_iter().zip(keep_mask).filter_map(|(index, is_kept)| is_kept.then_some(index)).collect();
    kept_indices.sort_unstable();
    for &index in &kept_indices {
        writer.write_record(records[index].clone())?;
    }
    writer.finish().await?;
    tracing::info!("kept {} of {} records", kept_indices.len(), records.len());
    Ok(())
}
