//! Selects the records of a check, and stores them as the datasets of its evaluations.

use std::collections::BTreeMap;

use stemloop_core::Digest;
use stemloop_core::metrics::EvaluationSplit;
use stemloop_core::model_set::ModelSetEntry;
use stemloop_rna::{Record, Split};

use super::Planner;
use super::corpus::deduplicate_records;
use super::error::PlanError;
use super::routes::{Route, ServedSet};
use stemloop_scheduler::policy::gates::{Evaluation, Sample};

/// Where the records of a sample come from.
#[derive(Clone, Copy)]
pub(super) enum RecordSource<'a> {
    /// A held-out split of the run's own data.
    Challenger(EvaluationSplit),
    /// The validation records that were stored when the champion was trained.
    Champion(&'a ServedSet),
    /// The dataset that a gate names.
    Fixed { name: &'a str, blob: Digest },
}

/// The usable records of some routes, and the counts of those that were excluded.
pub(super) struct Selection<'a> {
    source: RecordSource<'a>,
    /// The records of each route.
    records_by_route: Vec<(Route<'a>, Vec<&'a Record>)>,
    pub unpaired_count: usize,
    leaked_count: usize,
}

impl Selection<'_> {
    /// Counts the usable records.
    pub fn count_records(&self) -> usize {
        self.records_by_route.iter().map(|(_, records)| records.len()).sum()
    }

    /// Formats the count and source of the records, and the exclusions.
    pub fn format_description(&self) -> String {
        let record_count = self.count_records();
        let noun = if record_count == 1 { "record" } else { "records" };
        let records = match self.source {
            RecordSource::Challenger(_) => format!("{record_count} {noun}"),
            RecordSource::Champion(champion) => format!("{record_count} validation {noun} of {}", champion.name),
            RecordSource::Fixed { name, .. } => format!("{record_count} {noun} of {name}"),
        };
        let exclusions =
            [(self.leaked_count, "with a near-duplicate in training"), (self.unpaired_count, "without a base pair")];
        let exclusions: Vec<String> = exclusions
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, cause)| format!("{count} {cause}"))
            .collect();
        if exclusions.is_empty() { records } else { format!("{records} (excluded: {})", exclusions.join(", ")) }
    }
}

impl<'a> Planner<'a> {
    /// Selects the records of `routes` that have a base pair, and no near-duplicate in either set's training data.
    pub(super) fn select_records(&self, source: RecordSource<'a>, routes: &[Route<'a>]) -> Selection<'a> {
        let mut selection = Selection { source, records_by_route: Vec::new(), unpaired_count: 0, leaked_count: 0 };
        for route in routes {
            let mut usable = Vec::new();
            for record in self.list_records(source, route) {
                if record.pairs.as_ref().is_none_or(Vec::is_empty) {
                    selection.unpaired_count += 1;
                } else if self.list_sets().any(|served| served.leaked_sequences.contains(&record.sequence)) {
                    selection.leaked_count += 1;
                } else {
                    usable.push(record);
                }
            }
            selection.records_by_route.push((route.clone(), usable));
        }
        selection
    }

    /// Stores one dataset for each combination of entries that `predict` would select for the selected records.
    pub(super) async fn build_sample(&self, selection: &Selection<'a>) -> Result<Sample, PlanError> {
        let mut partitions = BTreeMap::<Vec<(Option<&str>, usize)>, (Vec<&ModelSetEntry>, Vec<Record>)>::new();
        for (route, records) in &selection.records_by_route {
            for &record in records {
                let entries: Vec<&ModelSetEntry> =
                    self.list_sets().filter_map(|served| served.select_entry(route, &record.sequence)).collect();
                let key = entries.iter().map(|entry| (entry.family.as_deref(), entry.max_length)).collect();
                let (_, partition) = partitions.entry(key).or_insert((entries, Vec::new()));
                partition.push(Record { split: Some(Split::Test), ..record.clone() });
            }
        }
        let (source_split, source_suffix) = match selection.source {
            RecordSource::Challenger(EvaluationSplit::Valid) => (EvaluationSplit::Valid, String::new()),
            RecordSource::Challenger(split) => (split, format!("/{split}")),
            RecordSource::Champion(_) => (EvaluationSplit::Valid, "/champion-valid".into()),
            RecordSource::Fixed { .. } => (EvaluationSplit::Test, "/data".into()),
        };
        let mut sample = Sample { description: selection.format_description(), ..Sample::default() };
        for (entries, records) in partitions.into_values() {
            let dataset = self.store.datasets().put_dataset(&records.iter().collect::<Vec<_>>()).await?;
            let name_prefix =
                entries[0].family.as_ref().map_or("pretrain".into(), |family| format!("finetune/{family}"));
            let bucket_ends = self.list_sets().zip(&entries).filter_map(|(served, entry)| {
                (served.list_serving_entries(entry.family.as_deref()).len() > 1).then_some(entry.max_length)
            });
            let bucket = bucket_ends.min().map(|max_length| format!("/to-{max_length}")).unwrap_or_default();
            let roles = [("challenger", &mut sample.challenger), ("champion", &mut sample.champion)];
            for ((role, evaluations), entry) in roles.into_iter().zip(entries) {
                let stage_name = format!("{role}/{name_prefix}{bucket}{source_suffix}");
                evaluations.push(Evaluation { stage_name, model: entry.model.clone(), dataset, source_split });
            }
        }
        Ok(sample)
    }

    /// Lists the challenger, then the champion if there is one.
    pub(super) fn list_sets(&self) -> impl Iterator<Item = &'a ServedSet> + use<'a> {
        [self.challenger].into_iter().chain(self.champion)
    }

    fn list_records(&self, source: RecordSource<'a>, route: &Route<'a>) -> Vec<&'a Record> {
        let corpus = self.corpus;
        let is_in_range = |record: &&Record| route.lengths.contains(&record.sequence.len());
        let has_family = |record: &&Record| record.family.as_deref() == route.family;
        let (owner, split) = match source {
            RecordSource::Challenger(EvaluationSplit::Valid) => (self.challenger, Split::Valid),
            RecordSource::Challenger(EvaluationSplit::Test) => (self.challenger, Split::Test),
            RecordSource::Champion(champion) => (champion, Split::Valid),
            RecordSource::Fixed { blob, .. } => {
                let held_out = corpus.get_dataset(blob).iter().filter(|record| record.split != Some(Split::Train));
                return deduplicate_records(held_out.filter(has_family).filter(is_in_range));
            }
        };
        // A sequence of any family can be submitted without one, so that route is measured on all of the records.
        let entries = match route.family {
            Some(_) => owner.list_serving_entries(route.family),
            None => owner.set.entries.iter().collect(),
        };
        let records = entries.into_iter().flat_map(|entry| corpus.list_entry_records(entry, split));
        // The score of a retired family is expected to drop.
        let is_retired =
            |record: &Record| record.family.as_ref().is_some_and(|name| self.retired_families.contains(name));
        let records = records.filter(|record| !(route.is_classified && is_retired(record)));
        deduplicate_records(records.filter(|record| route.family.is_none() || has_family(record)).filter(is_in_range))
    }
}
