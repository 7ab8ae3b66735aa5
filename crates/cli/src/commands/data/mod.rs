//! `stemloop data`, and the inputs and outputs that it shares with `predict` and `evaluate`.

mod convert;
mod data_writer;
mod dedup;
pub mod input;
pub mod output;
mod splits;
mod stats;

use anyhow::{Context, Result};
use stemloop_rna::redundancy::MIN_IDENTITY;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write records in another format.
    Convert(convert::Args),
    /// Write the records that remain after near-duplicates are removed.
    Dedup(dedup::Args),
    /// Show families, lengths and pseudoknots, and what training would drop and why.
    Stats(stats::Args),
    /// Write the records of a run or a model, with their splits.
    Splits(splits::Args),
}

pub async fn run(command: Command) -> Result<()> {
    match command {
        Command::Convert(args) => convert::run(args).await,
        Command::Dedup(args) => dedup::run(args).await,
        Command::Splits(args) => splits::run(args).await,
        Command::Stats(args) => stats::run(args).await,
    }
}

#[derive(clap::Args)]
struct IdentityArg {
    /// The minimum fraction of the shorter sequence's bases that near-duplicates have in common.
    #[arg(long, default_value = "0.8", value_parser = parse_identity)]
    identity: f64,
}

fn parse_identity(text: &str) -> Result<f64> {
    let identity = text.parse().ok().filter(|identity| (MIN_IDENTITY..=1.0).contains(identity));
    identity.with_context(|| format!("expected a number from {MIN_IDENTITY} to 1"))
}
