//! Which entry of a model set serves which requests.

use std::collections::{BTreeSet, HashSet};
use std::ops::RangeInclusive;

use stemloop_core::model_set::{ModelSet, ModelSetEntry, find_bucket_index};
use stemloop_rna::family_classifier::FamilyClassifier;

/// The challenger or a champion.
pub(super) struct ServedSet {
    /// The version of a champion, such as `rna@3`. Empty for the challenger.
    pub name: String,
    pub set: ModelSet,
    pub classifier: Option<FamilyClassifier>,
    /// The held-out sequences that have a near-duplicate in its training data.
    pub leaked_sequences: HashSet<String>,
}

/// A class of `predict` requests: those that name `family`, or none, with a sequence length in `lengths`.
#[derive(Clone, Debug)]
pub(super) struct Route<'a> {
    pub family: Option<&'a str>,
    pub lengths: RangeInclusive<usize>,
    /// Whether each set's classifier selects the family. If not, requests without a family get the pre-trained model.
    pub is_classified: bool,
}

impl<'a> Route<'a> {
    /// The route of `family` for all lengths.
    pub fn new(family: Option<&'a str>) -> Self {
        Self { family, lengths: 1..=usize::MAX, is_classified: false }
    }

    /// The route of all requests without a family, as `predict` serves them by default.
    pub fn with_classifier() -> Self {
        Self { is_classified: true, ..Self::new(None) }
    }

    /// Formats the part of a check's name that follows the metric, as in ` of tRNA (up to 128 bases)`.
    pub fn format_subject(&self) -> String {
        let lengths = match (*self.lengths.start(), *self.lengths.end()) {
            (1, usize::MAX) => String::new(),
            (1, max_length) => format!(" (up to {max_length} bases)"),
            (min_length, usize::MAX) => format!(" (from {min_length} bases)"),
            (min_length, max_length) => format!(" ({min_length} to {max_length} bases)"),
        };
        match self.family {
            Some(family) => format!(" of {family}{lengths}"),
            None if self.is_classified => format!(" with automatic routing{lengths}"),
            None => format!(" without a family{lengths}"),
        }
    }
}

impl ServedSet {
    /// Lists the fine-tuned families.
    pub fn list_families(&self) -> BTreeSet<&str> {
        self.set.entries.iter().filter_map(|entry| entry.family.as_deref()).collect()
    }

    /// Whether it has an entry of `family`; for `None`, a pre-trained one.
    pub fn has_entry(&self, family: Option<&str>) -> bool {
        self.set.entries.iter().any(|entry| entry.family.as_deref() == family)
    }

    /// Lists the entries that serve `family`, by length bucket. A family that the set lacks falls back to `None`.
    pub fn list_serving_entries(&self, family: Option<&str>) -> Vec<&ModelSetEntry> {
        self.set.select_models(family).or_else(|_| self.set.select_models(None)).unwrap_or_default()
    }

    /// Returns the entry that predicts `sequence` on `route`.
    pub fn select_entry(&self, route: &Route, sequence: &str) -> Option<&ModelSetEntry> {
        let classifier = self.classifier.as_ref().filter(|_| route.is_classified);
        let family = classifier.map_or(route.family, |classifier| classifier.classify_sequence(sequence));
        let entries = self.list_serving_entries(family);
        entries.get(find_bucket_index(&entries, sequence.len())).copied()
    }

    /// Splits the route of `family` into this set's length buckets, each with its entry.
    pub fn list_buckets<'a>(&self, family: Option<&'a str>) -> Vec<(Route<'a>, &ModelSetEntry)> {
        let entries = self.list_serving_entries(family);
        let mut buckets = Vec::new();
        let mut min_length = 1;
        for (index, &entry) in entries.iter().enumerate() {
            let max_length = if index + 1 == entries.len() { usize::MAX } else { entry.max_length };
            buckets.push((Route { lengths: min_length..=max_length, ..Route::new(family) }, entry));
            min_length = max_length.saturating_add(1);
        }
        buckets
    }

    /// Whether an entry of the route's own family serves any part of `route`.
    pub fn has_dedicated_entry(&self, route: &Route) -> bool {
        let mut buckets = self.list_buckets(route.family).into_iter();
        buckets
            .any(|(bucket, entry)| have_overlapping_lengths(&bucket, route) && entry.family.as_deref() == route.family)
    }

    /// Whether both sets answer every request of `route` with the same network, weights and decoding.
    pub fn serves_identically(&self, other: &Self, route: &Route) -> bool {
        if route.is_classified {
            let families = self.classifier.iter().flat_map(FamilyClassifier::iter_families).map(Some).chain([None]);
            let mut routes = families.map(|family| Route { lengths: route.lengths.clone(), ..Route::new(family) });
            return self.set.classifier == other.set.classifier
                && routes.all(|route| self.serves_identically(other, &route));
        }
        let other_entries = other.list_serving_entries(route.family);
        let own_entries = self.list_serving_entries(route.family);
        if own_entries.is_empty() || other_entries.is_empty() {
            return false;
        }
        let bucket_starts = own_entries.iter().chain(&other_entries).map(|entry| entry.max_length.saturating_add(1));
        let mut lengths = bucket_starts.chain([*route.lengths.start()]).filter(|length| route.lengths.contains(length));
        lengths.all(|length| {
            let [own, other] =
                [&own_entries, &other_entries].map(|entries| &entries[find_bucket_index(entries, length)].model);
            (own.weights, own.decoding, &own.architecture) == (other.weights, other.decoding, &other.architecture)
        })
    }
}

fn have_overlapping_lengths(first: &Route, second: &Route) -> bool {
    first.lengths.start() <= second.lengths.end() && second.lengths.start() <= first.lengths.end()
}
