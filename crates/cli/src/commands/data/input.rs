//! Reads the inputs of a command as one stream of records.

use std::ops::ControlFlow;

use anyhow::Result;
use stemloop_data::Input;
use stemloop_operations::read_records;
use stemloop_rna::Record;
use stemloop_rna::read::{DEFAULT_MAX_UNPACKED_BYTES, Options};

#[derive(clap::Args)]
pub struct InputArgs {
    /// Files, directories, archives, s3:// or https:// URLs, or - for standard input.
    #[arg(required = true, value_name = "INPUT")]
    pub inputs: Vec<String>,
    /// Skip and count invalid records, instead of stopping at the first.
    #[arg(long)]
    skip_invalid: bool,
    /// Treat a record as invalid if an earlier one in the same input has its ID, instead of keeping both.
    #[arg(long)]
    unique_ids: bool,
    /// Reject an input whose decompressed size is larger.
    #[arg(long, default_value_t = DEFAULT_MAX_UNPACKED_BYTES >> 20, value_name = "MIB")]
    max_unpacked_mib: u64,
}

impl InputArgs {
    pub fn get_read_options(&self) -> Options {
        Options {
            skip_invalid: self.skip_invalid,
            require_unique_ids: self.unique_ids,
            max_unpacked_bytes: self.max_unpacked_mib.saturating_mul(1 << 20),
            ..Options::default()
        }
    }
}

// The inputs of a command that can also override their family.
#[derive(clap::Args)]
pub struct DataArgs {
    #[command(flatten)]
    pub input: InputArgs,
    /// Give every record this family, instead of the one from its column, alignment or directory.
    #[arg(long, value_name = "NAME")]
    family: Option<String>,
    /// Read these per-base features from columns or from ID.NAME files, and treat invalid values as errors. Without it,
    /// columns of per-base numbers and .shape, .dms and .cmct files are still detected.
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = parse_feature_name)]
    pub features: Vec<String>,
}

fn parse_feature_name(text: &str) -> Result<String> {
    let name = stemloop_rna::features::normalize_name(text);
    anyhow::ensure!(!name.is_empty(), "expected a name with a letter or a digit");
    anyhow::ensure!(!stemloop_rna::read::is_reserved_column(&name), "this column is not a feature");
    Ok(name)
}

impl DataArgs {
    pub async fn open_reader(&self) -> Result<RecordReader> {
        let options = Options {
            family: self.family.clone(),
            features: self.features.clone(),
            detects_features: true,
            ..self.input.get_read_options()
        };
        RecordReader::open(&self.input.inputs, options).await
    }
}

pub struct RecordReader {
    inputs: Vec<Input>,
    options: Options,
}

impl RecordReader {
    /// Opens every input, so that a missing one stops the command before it writes anything.
    pub async fn open(locations: &[String], options: Options) -> Result<Self> {
        let mut inputs = Vec::new();
        for location in locations {
            inputs.push(Input::open(location).await?);
        }
        Ok(Self { inputs, options })
    }

    /// Passes each valid record to `consume`, and returns the number of skipped records.
    pub fn for_each_record(&self, mut consume: impl FnMut(Record) -> Result<()>) -> Result<usize> {
        let mut consume_result = Ok(());
        let skipped_count = read_records(&self.inputs, &self.options, &mut |record| {
            consume_result = consume(record);
            if consume_result.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        consume_result.map(|()| skipped_count)
    }

    /// Returns the valid records, and the number of skipped ones.
    pub fn read_all(&self) -> Result<(Vec<Record>, usize)> {
        let mut records = Vec::new();
        let skipped_count = self.for_each_record(|record| {
            records.push(record);
            Ok(())
        })?;
        Ok((records, skipped_count))
    }
}
