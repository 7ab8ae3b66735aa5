//! Writes records to standard output, to `--output`, or to one file each in a directory.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use stemloop_rna::Record;
use stemloop_rna::write::{self, CsvColumns, probabilities, svg};

use crate::exit_code::ExitCode;
use crate::output_destination::OutputDestination;
use crate::output_file::FileFormat;

const BUFFER_BYTES: usize = 1 << 16;

#[derive(clap::Args)]
pub struct OutputArgs {
    /// The output format.
    #[arg(long, value_enum, default_value = "dbn", ignore_case = true)]
    pub format: OutputFormat,
    /// Write to this file or s3://bucket/key instead of standard output. It is replaced only if the command succeeds.
    #[arg(long, short, value_name = "FILE", conflicts_with = "output_dir")]
    output: Option<PathBuf>,
    /// Write each record to its own file in this directory, named by its number and ID.
    #[arg(long, value_name = "DIRECTORY")]
    output_dir: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum OutputFormat {
    /// Dot-bracket.
    #[value(alias = "dot-bracket")]
    Dbn,
    Ct,
    Bpseq,
    Csv,
    Jsonl,
    /// IDs and sequences only.
    Fasta,
    /// A drawing. More than one record needs --output-dir.
    Svg,
    /// CSV with a row for each candidate pair. Only `predict` can write it.
    Probabilities,
}

pub struct RecordWriter {
    format: OutputFormat,
    columns: CsvColumns,
    output_directory: Option<PathBuf>,
    /// Standard output, or the spool file of `destination`.
    stream: BufWriter<Box<dyn Write + Send>>,
    /// The value of `--output`, with its spool file.
    destination: Option<(OutputDestination, File)>,
    record_count: usize,
    /// The feature columns of CSV.
    feature_columns: Vec<String>,
    has_warned_of_features: bool,
}

impl RecordWriter {
    pub fn for_data(args: &OutputArgs) -> Result<Self> {
        if args.format == OutputFormat::Probabilities {
            return Err(ExitCode::InvalidInput.into_error("only `predict` can write probabilities"));
        }
        Self::new(args, CsvColumns::All)
    }

    pub fn for_predictions(args: &OutputArgs) -> Result<Self> {
        Self::new(args, CsvColumns::Prediction)
    }

    /// Only [`OutputFormat::Probabilities`] uses `scores`.
    pub fn write_record(&mut self, record: &Record, scores: &[(u32, u32, f32)]) -> Result<()> {
        self.record_count += 1;
        let Self { format, columns, .. } = *self;
        let keeps_features = columns == CsvColumns::All && !record.features.is_empty();
        let needs_feature_files =
            keeps_features && !matches!(format, OutputFormat::Csv | OutputFormat::Jsonl | OutputFormat::Svg);
        let Some(directory) = &self.output_directory else {
            if needs_feature_files && !std::mem::replace(&mut self.has_warned_of_features, true) {
                tracing::warn!("this format omits per-base features; to keep them, use CSV, JSONL or --output-dir");
            }
            return format.write_record(
                &mut self.stream,
                record,
                scores,
                columns,
                &self.feature_columns,
                self.record_count == 1,
            );
        };
        let path =
            directory.join(write::make_file_name(self.record_count, &record.id, self.format.get_extensions()[0]));
        let mut bytes = Vec::new();
        let feature_names: Vec<String> =
            record.features.iter().filter(|_| keeps_features).map(|(name, _)| name.to_owned()).collect();
        format.write_record(&mut bytes, record, scores, columns, &feature_names, true)?;
        write_file(&path, &bytes)?;
        if needs_feature_files { write_feature_files(&path, record) } else { Ok(()) }
    }

    /// Whether all records share one CSV header.
    pub fn is_csv_stream(&self) -> bool {
        self.format == OutputFormat::Csv && self.output_directory.is_none()
    }

    /// Sets the features that a CSV stream has columns for. It must precede the first record.
    pub fn set_feature_columns(&mut self, names: Vec<String>) {
        self.feature_columns = names;
    }

    pub fn flush(&mut self) -> Result<()> {
        Ok(self.stream.flush()?)
    }

    /// Completes the output. Without this call, `--output` is left unchanged.
    pub async fn finish(mut self) -> Result<()> {
        self.flush()?;
        let Some((destination, spool_file)) = self.destination else { return Ok(()) };
        destination.commit_content(spool_file).await
    }

    fn new(args: &OutputArgs, columns: CsvColumns) -> Result<Self> {
        if let Some(directory) = &args.output_dir {
            if directory.starts_with("s3:") {
                return Err(
                    ExitCode::InvalidInput.into_error("--output-dir must be a local directory; for S3, use --output")
                );
            }
            std::fs::create_dir_all(directory)
                .map_err(|error| ExitCode::InvalidInput.into_error(error))
                .with_context(|| format!("cannot create the directory {}", directory.display()))?;
        }
        let mut stream: Box<dyn Write + Send> = Box::new(std::io::stdout());
        let mut destination = None;
        if let Some(location) = &args.output {
            let opened = OutputDestination::open(location, FileFormat::Records(args.format.get_extensions()))?;
            let spool_file = opened.create_spool_file()?;
            stream = Box::new(spool_file.try_clone()?);
            destination = Some((opened, spool_file));
        }
        Ok(Self {
            format: args.format,
            columns,
            output_directory: args.output_dir.clone(),
            stream: BufWriter::with_capacity(BUFFER_BYTES, stream),
            destination,
            record_count: 0,
            feature_columns: Vec::new(),
            has_warned_of_features: false,
        })
    }
}

/// Writes each feature of `record` next to the record's file `record_path`, with its name as the extension.
fn write_feature_files(record_path: &Path, record: &Record) -> Result<()> {
    for (name, values) in record.features.iter() {
        let path = record_path.with_extension(name);
        if path == record_path {
            let message = format!("the feature `{name}` has the name of the format's extension; use CSV or JSONL");
            return Err(ExitCode::InvalidInput.into_error(message));
        }
        let mut bytes = Vec::new();
        write::write_feature_file(&mut bytes, values)?;
        write_file(&path, &bytes)?;
    }
    Ok(())
}

fn write_file(path: &Path, bytes: &[u8]) -> Result<()> {
    std::fs::write(path, bytes).with_context(|| format!("cannot write {}", path.display()))
}

impl OutputFormat {
    fn write_record(
        self,
        writer: &mut impl Write,
        record: &Record,
        scores: &[(u32, u32, f32)],
        columns: CsvColumns,
        feature_columns: &[String],
        is_first_record: bool,
    ) -> Result<()> {
        let format = match self {
            Self::Dbn => write::Format::DotBracket,
            Self::Ct => write::Format::Ct,
            Self::Bpseq => write::Format::Bpseq,
            Self::Csv => write::Format::Csv(columns),
            Self::Jsonl => write::Format::Jsonl,
            Self::Fasta => write::Format::Fasta,
            Self::Svg if is_first_record => return Ok(svg::write_drawing(writer, record)?),
            Self::Svg => {
                return Err(
                    ExitCode::InvalidInput.into_error("an SVG file holds one record; give --output-dir for more")
                );
            }
            Self::Probabilities => {
                if is_first_record {
                    probabilities::write_header(writer)?;
                }
                return Ok(probabilities::write_rows(writer, &record.id, scores)?);
            }
        };
        if is_first_record {
            format.write_header_with_features(writer, feature_columns)?;
        }
        format.write_record_with_features(writer, record, feature_columns).map_err(|error| match error {
            write::Error::Io(error) => error.into(),
            error => ExitCode::InvalidInput.into_error(error),
        })
    }

    /// The first extension is the usual one.
    fn get_extensions(self) -> &'static [&'static str] {
        match self {
            Self::Dbn => &["dbn", "fa", "fasta"],
            Self::Ct => &["ct"],
            Self::Bpseq => &["bpseq"],
            Self::Csv | Self::Probabilities => &["csv"],
            Self::Jsonl => &["jsonl", "ndjson"],
            Self::Fasta => &["fasta", "fa"],
            Self::Svg => &["svg"],
        }
    }
}
