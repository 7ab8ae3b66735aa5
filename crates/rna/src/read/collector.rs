//! The state of one whole input: its events, warning counts, record ids and decompressed size.

use std::collections::HashSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::ControlFlow;

use strum::{EnumCount, VariantArray};

use super::error::{Error, ParseError, ParseResult};
use super::feature_files::FeatureFileIndex;
use super::options::Options;
use super::origin::FileOrigin;
use super::size_limit::SizeBudget;
use crate::Record;

/// The number of warnings of each kind that are reported for one input. Further ones are only counted.
const MAX_WARNINGS_PER_KIND: usize = 5;
/// The number of ids that are tracked if duplicates only cause a warning, so that memory use is bounded for any stream.
const MAX_TRACKED_IDS: usize = 1 << 20;

/// One item of the stream that a reader produces.
#[derive(Debug)]
pub enum Event {
    /// A valid record.
    Record(Record),
    /// An invalid record, if [`Options::skip_invalid`] is set.
    Skipped(Error),
    /// A warning for the user, including its location.
    Warning(String),
}

/// Counts over one whole input.
#[derive(Clone, Copy, Debug, Default)]
pub struct Summary {
    /// The number of records whose split was inferred from a file name, from one word of a directory name, or from
    /// [`Options::default_split`].
    pub inferred_split_count: usize,
}

/// A category of warnings. `Display` gives the phrase that follows their total count.
#[derive(Clone, Copy, strum::Display, EnumCount, VariantArray)]
pub enum WarningKind {
    #[strum(to_string = "records have a duplicate id")]
    DuplicateId,
    #[strum(to_string = "records had gaps removed")]
    GapsRemoved,
    #[strum(to_string = "files were skipped")]
    FileSkipped,
    #[strum(to_string = "alignments had conflicting pairs")]
    ConflictingPairs,
    #[strum(to_string = "features were skipped")]
    FeatureSkipped,
}

pub struct Collector<'a> {
    pub options: &'a Options,
    pub size_budget: SizeBudget,
    pub summary: Summary,
    pub feature_files: FeatureFileIndex,
    on_event: &'a mut dyn FnMut(Event) -> ControlFlow<()>,
    /// Whether any record, valid or not, has been reported.
    has_records: bool,
    id_hashes: HashSet<u64>,
    warning_counts: [usize; WarningKind::COUNT],
}

impl<'a> Collector<'a> {
    /// Runs `read_input`, which must read the whole input `name`, with a new collector.
    pub fn collect_input(
        name: &str,
        options: &'a Options,
        on_event: &'a mut dyn FnMut(Event) -> ControlFlow<()>,
        read_input: impl FnOnce(&mut Collector) -> ParseResult,
    ) -> Result<Summary, Error> {
        let mut collector = Collector {
            options,
            size_budget: SizeBudget::new(options.max_unpacked_bytes),
            summary: Summary::default(),
            feature_files: FeatureFileIndex::default(),
            on_event,
            has_records: false,
            id_hashes: HashSet::new(),
            warning_counts: Default::default(),
        };
        match read_input(&mut collector).and_then(|()| collector.finish_input(name)) {
            Ok(()) | Err(ParseError::Cancelled) => Ok(collector.summary),
            Err(ParseError::Failed(error)) => Err(error),
        }
    }

    pub fn emit_record(&mut self, record: Record) -> ParseResult {
        self.has_records = true;
        self.emit_event(Event::Record(record))
    }

    /// Reports an invalid record, which ends the read unless `skip_invalid` is set.
    pub fn reject_record(&mut self, error: Error) -> ParseResult {
        self.has_records = true;
        if self.options.skip_invalid { self.emit_event(Event::Skipped(error)) } else { Err(error.into()) }
    }

    /// Reports a file that is not in a known format. A member of a directory or archive is skipped with a warning,
    /// unless its extension is that of a record format.
    pub fn reject_file(&mut self, origin: &FileOrigin, error: Error) -> ParseResult {
        if !origin.is_member() {
            Err(error.into())
        } else if origin.has_record_extension() {
            self.reject_record(error)
        } else {
            self.emit_warning(
                WarningKind::FileSkipped,
                Error { message: format!("skipped: {}", error.message), ..error },
            )
        }
    }

    pub fn emit_warning(&mut self, kind: WarningKind, warning: Error) -> ParseResult {
        self.warning_counts[kind as usize] += 1;
        if self.warning_counts[kind as usize] > MAX_WARNINGS_PER_KIND {
            return Ok(());
        }
        self.emit_event(Event::Warning(warning.to_string()))
    }

    /// Warns of each feature file that no record has used, among those whose key has `prefix` and satisfies
    /// `is_expected`.
    pub fn report_unused_feature_files(&mut self, prefix: &str, is_expected: impl Fn(&str) -> bool) -> ParseResult {
        let message =
            "skipped: no record in its directory has the file's name as its ID, or is alone in a file of that name";
        let file_names = self.feature_files.list_unused_files(prefix, is_expected);
        file_names
            .iter()
            .try_for_each(|name| self.emit_warning(WarningKind::FileSkipped, Error::in_file(name, message)))
    }

    /// Records `id`, and returns whether it is new.
    pub fn register_id(&mut self, id: &str) -> bool {
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(id);
        if self.options.require_unique_ids || self.id_hashes.len() < MAX_TRACKED_IDS {
            self.id_hashes.insert(hash)
        } else {
            !self.id_hashes.contains(&hash)
        }
    }

    fn finish_input(&mut self, name: &str) -> ParseResult {
        for (kind, count) in WarningKind::VARIANTS.iter().zip(self.warning_counts) {
            if count > MAX_WARNINGS_PER_KIND {
                self.emit_event(Event::Warning(Error::in_file(name, format!("{count} {kind} in total")).to_string()))?;
            }
        }
        if !self.has_records {
            return Err(Error::in_file(name, "no records were found: the input is empty, or has no RNA data").into());
        }
        Ok(())
    }

    fn emit_event(&mut self, event: Event) -> ParseResult {
        if (self.on_event)(event).is_break() { Err(ParseError::Cancelled) } else { Ok(()) }
    }
}
