//! Converts the raw records of one file to records: validates them, applies the options, and fills in missing metadata.

use super::bases::{self, GAP};
use super::collector::{Collector, WarningKind};
use super::error::{Error, LineError, ParseError, ParseResult};
use super::feature_sink::FeatureSink;
use super::options::{Format, GeneratedIds, Options, UNNAMED_SUFFIX};
use super::origin::FileOrigin;
use super::raw_record::{self, RawRecord};
use super::split_name;
use crate::record::hash_sequence;
use crate::{Record, Split};

/// Receives the output of one file's parser.
pub struct RecordSink<'a, 'b> {
    pub origin: &'a FileOrigin,
    /// Set by a table without a structure column, to extend the error for a record without a structure.
    pub missing_column_message: Option<String>,
    collector: &'a mut Collector<'b>,
    record_count: u64,
    has_warned_unlabelled: bool,
    /// The split that the file's name or its directories state, and whether it is inferred.
    path_split: Option<(Split, bool)>,
    is_table: bool,
    is_fasta: bool,
    /// The first record, if its id or its features depend on whether another follows.
    deferred_record: Option<RawRecord>,
}

impl<'a, 'b> RecordSink<'a, 'b> {
    pub fn new(origin: &'a FileOrigin, format: Format, collector: &'a mut Collector<'b>) -> Self {
        RecordSink {
            origin,
            missing_column_message: None,
            record_count: 0,
            has_warned_unlabelled: false,
            path_split: resolve_path_split(origin, collector.options.default_split),
            is_table: matches!(format, Format::Table | Format::Jsonl),
            is_fasta: format == Format::Fasta,
            deferred_record: None,
            collector,
        }
    }

    pub fn options(&self) -> &Options {
        self.collector.options
    }

    pub fn emit_warning(&mut self, kind: WarningKind, warning: LineError) -> ParseResult {
        self.collector.emit_warning(kind, warning.into_error(&self.origin.name, None))
    }

    /// Reports an invalid line that belongs to no record. The parser can continue if this returns `Ok`.
    pub fn reject_line(&mut self, error: LineError) -> ParseResult {
        self.collector.reject_record(error.into_error(&self.origin.name, None))
    }

    /// Converts an error after which the rest of the file cannot be parsed, even with `skip_invalid`.
    pub fn make_fatal_error(&self, error: LineError) -> ParseError {
        error.into_error(&self.origin.name, None).into()
    }

    pub fn push_record(&mut self, record: RawRecord) -> ParseResult {
        if self.options().constraints && !self.is_fasta {
            let message = "constraints are read only from FASTA, with each constraint on the line below its sequence";
            return Err(self.make_fatal_error(LineError::new(record.line, message)));
        }
        if let Some(first_record) = self.deferred_record.take() {
            self.process_record(first_record, false)?;
        }
        if self.record_count == 0 && self.distinguishes_only_record() {
            self.deferred_record = Some(record);
            return Ok(());
        }
        self.process_record(record, false)
    }

    /// Must be called at the end of the file.
    pub fn finish(mut self) -> ParseResult {
        self.deferred_record.take().map_or(Ok(()), |only_record| self.process_record(only_record, true))
    }

    /// Whether the first record is read differently if no other follows: it takes the file's name as its id, or takes
    /// the feature files that have the file's name.
    fn distinguishes_only_record(&self) -> bool {
        let uses_content_ids = self.options().generated_ids == GeneratedIds::Content;
        uses_content_ids && !self.is_table
            || self.collector.feature_files.contains_key(&self.origin.make_sibling_key(self.origin.stem()))
    }

    fn process_record(&mut self, raw: RawRecord, is_only_record: bool) -> ParseResult {
        self.record_count += 1;
        let options = self.collector.options;
        let origin = self.origin;
        let given_id = trim_to_nonempty(raw.id);
        let is_unnamed = given_id.is_none();
        let id = given_id.unwrap_or_else(|| match self.record_count {
            1 => origin.stem().to_owned(),
            number => format!("{}_{number}", origin.stem()),
        });
        let infer_family = || origin.infer_family(&id).filter(|_| !options.ignore_path_families);
        let family = options.family.clone().or(trim_to_nonempty(raw.family)).or_else(infer_family);
        let locate_error = |error: LineError| error.into_error(&origin.name, Some(id.clone()));
        let make_error = |message: &str| locate_error(LineError::new(raw.line, message));

        let mut molecule = match raw.molecule {
            Ok(molecule) => molecule,
            Err(error) => return self.collector.reject_record(locate_error(error)),
        };
        if options.require_structure && molecule.pairs.is_none() {
            let cause = self.missing_column_message.as_ref().map(|message| format!(": {message}")).unwrap_or_default();
            return self
                .reject_unlabelled(make_error(&format!("the record has no structure, but one is required{cause}")));
        }
        let mut feature_sink = FeatureSink::default();
        feature_sink.add_cells(raw.features, &molecule.bases, &origin.name, raw.line);
        if molecule.bases.contains(&GAP) {
            molecule = molecule.remove_gaps();
            if molecule.bases.is_empty() {
                return self.collector.reject_record(make_error("the sequence has only alignment gaps"));
            }
            self.collector.emit_warning(WarningKind::GapsRemoved, make_error("its alignment gaps were removed"))?;
        }
        if molecule.pairs.is_none() && bases::is_placeholder(&molecule.bases) {
            return self.collector.reject_record(make_error("the sequence is a placeholder for a missing value"));
        }
        if molecule.bases.len() > options.max_length {
            return self
                .collector
                .reject_record(locate_error(raw_record::make_length_error(raw.line, options.max_length)));
        }
        if [Some(&id), family.as_ref()].into_iter().flatten().any(|name| name.contains(char::REPLACEMENT_CHARACTER)) {
            return self
                .collector
                .reject_record(make_error("the id or family is not UTF-8 text; save the file as UTF-8"));
        }
        if options.reads_features() {
            let Collector { feature_files, size_budget, .. } = &mut *self.collector;
            let stems = [(!is_unnamed).then_some(id.as_str()), is_only_record.then(|| origin.stem())];
            let mut keys: Vec<String> = stems.into_iter().flatten().map(|stem| origin.make_sibling_key(stem)).collect();
            keys.dedup();
            for key in keys {
                feature_sink.add_files(feature_files.claim_files(&key), &molecule.bases, size_budget);
            }
        }
        let FeatureSink { features, error, warnings } = feature_sink;
        let attach_id = |error| Error { id: Some(id.clone()), ..error };
        if let Some(error) = error {
            return self.collector.reject_record(attach_id(error));
        }
        for warning in warnings {
            self.collector.emit_warning(WarningKind::FeatureSkipped, attach_id(warning))?;
        }
        if !self.collector.register_id(&id) {
            if options.require_unique_ids {
                return self.collector.reject_record(make_error("an earlier record has the same id"));
            }
            let warning = make_error("an earlier record has the same id; both are kept");
            self.collector.emit_warning(WarningKind::DuplicateId, warning)?;
        }

        let id = match options.generated_ids {
            GeneratedIds::Content if is_unnamed && (self.is_table || !is_only_record) => {
                format!("seq_{:012x}", hash_sequence(&molecule.bases))
            }
            GeneratedIds::Marked if is_unnamed => id + UNNAMED_SUFFIX,
            _ => id,
        };
        let sequence = molecule.bases.into_iter().map(char::from).collect();
        let split = options.split.or(raw.split).or_else(|| {
            let (split, is_inferred) = self.path_split?;
            self.collector.summary.inferred_split_count += usize::from(is_inferred);
            Some(split)
        });
        self.collector.emit_record(Record {
            id,
            family,
            split,
            sequence,
            pairs: molecule.pairs,
            features,
            constraint: raw.constraint,
        })
    }

    /// Structure databases often include FASTA files of the same sequences, so in a directory or archive those cause
    /// one warning instead of an error.
    fn reject_unlabelled(&mut self, error: Error) -> ParseResult {
        if !self.origin.is_member() || !self.origin.has_fasta_extension() {
            self.collector.reject_record(error)
        } else if std::mem::replace(&mut self.has_warned_unlabelled, true) {
            Ok(())
        } else {
            let warning = Error::in_file(&self.origin.name, "its sequences without a structure were skipped");
            self.collector.emit_warning(WarningKind::FileSkipped, warning)
        }
    }
}

/// Returns the split for the records of a file that state none, and whether it is inferred.
fn resolve_path_split(origin: &FileOrigin, default_split: Option<Split>) -> Option<(Split, bool)> {
    let file_split = split_name::infer_from_file(origin.stem(), &origin.extension());
    let is_file_split_exact = file_split.is_some() && origin.stem().parse::<Split>().is_ok();
    match origin.split {
        // A directory with the exact name of a split takes precedence over one word of a file's name.
        Some(split) if !origin.is_split_inferred && !is_file_split_exact => Some((split, false)),
        _ => file_split.or(origin.split).or(default_split).map(|split| (split, true)),
    }
}

fn trim_to_nonempty(text: Option<String>) -> Option<String> {
    text.map(|text| text.trim().to_owned()).filter(|text| !text.is_empty())
}
