//! The `data` section.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stemloop_core::architecture::MAX_FEATURE_COUNT;
use stemloop_core::experiment_config::{DataConfig, FamilyFilter};

use crate::error::ConfigError;
use crate::fields::combinators::{BoolOr, OneOrMany, ScalarOrSection};
use crate::fields::names::{Families, Name};
use crate::fields::numbers::{Fraction, IdentityThreshold, Integer};
use crate::node::Node;

/// The maximum sequence length for training, in bases. Activations grow with the square of the length.
pub const MAX_LENGTH: i128 = 4096;
const DEFAULT_MAX_LENGTH: usize = 512;
const DEFAULT_IDENTITY_THRESHOLD: f64 = 0.8;
const DEFAULT_HELD_OUT_FRACTION: f64 = 0.1;

/// One item of `data.sources`.
#[derive(Clone, Debug, PartialEq)]
pub struct Source {
    /// A URL, `-` for standard input, or a path that is valid from the working directory.
    pub location: String,
    /// The family to assign to all of its records.
    pub family: Option<String>,
    /// The split to assign to all of its records.
    pub split: Option<SourceSplit>,
    /// The parent directory as the experiment spells it, which does not depend on the working directory.
    pub directory: PathBuf,
    /// The dotted key of its path, for [`crate::SourceMap::create_error`].
    pub key: String,
}

/// The split that a source assigns to its records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SourceSplit {
    /// The training split.
    Train,
    /// The validation split.
    Valid,
    /// The test split.
    Test,
}

#[derive(Default, Deserialize, Serialize, JsonSchema)]
pub struct DataSection {
    /// Files, directories, archives, and s3:// or https:// URLs. A path is relative to this file.
    sources: Option<OneOrMany<ScalarOrSection<Name, SourceSection>>>,
    /// The range of sequence lengths to keep.
    length: Option<LengthSection>,
    /// The sequence identity at which deduplication treats two records as near-duplicates, or `false`. Default: 0.8.
    dedup: Option<BoolOr<IdentityThreshold>>,
    /// The fractions by which records without a split of their own are split. They must sum to 1.
    split: Option<SplitSection>,
    /// The families to keep. Default: `all`.
    families: Option<Families>,
    /// The families whose records all go to the test split.
    holdout: Option<OneOrMany<Name>>,
    /// Whether to keep only records with a pseudoknot. Default: `false`.
    pseudoknots_only: Option<bool>,
    /// Whether to skip and count invalid records, instead of failing. Default: `false`.
    skip_invalid: Option<bool>,
    /// The per-base features that the network reads: columns of numbers, or `ID.NAME` files such as `tRNA.shape`.
    /// Default: those of `pretrain.from`, or none.
    features: Option<OneOrMany<Name>>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
struct SourceSection {
    /// A file, directory, archive or URL.
    #[schemars(required)]
    path: Option<Name>,
    /// The family to assign to all records of this source.
    family: Option<Name>,
    /// The split to assign to all records of this source.
    split: Option<SourceSplit>,
}

#[derive(Default, Deserialize, Serialize, JsonSchema)]
struct LengthSection {
    /// The minimum length, in bases. Default: 1.
    min: Option<Integer<usize, 0, MAX_LENGTH>>,
    /// The maximum length, in bases. Default: the last of `pretrain.buckets`, or 512.
    max: Option<Integer<usize, 1, MAX_LENGTH>>,
}

#[derive(Default, Deserialize, Serialize, JsonSchema)]
struct SplitSection {
    /// The fraction of records to train on. Default: the remainder.
    train: Option<Fraction>,
    /// The fraction of records to validate on. Default: 0.1.
    valid: Option<Fraction>,
    /// The fraction of records to test on. Default: 0.1.
    test: Option<Fraction>,
}

impl DataSection {
    /// `last_bucket` is the default of `length.max`.
    pub fn resolve(self, node: &Node, last_bucket: Option<usize>) -> Result<(DataConfig, Vec<Source>), ConfigError> {
        let sources_node = node.get("sources");
        let source_items = self.sources.map(OneOrMany::into_vec).unwrap_or_default();
        if source_items.is_empty() {
            let message = "missing; name at least one file, directory or URL, as in `data: {sources: [rna.csv]}`";
            return Err(sources_node.create_error(message));
        }
        let sources = source_items.into_iter().zip(sources_node.list_items());
        let sources = sources.map(|(item, node)| resolve_source(item, node)).collect::<Result<_, _>>()?;

        let length = self.length.unwrap_or_default();
        let max_length = length.max.map(Integer::get).or(last_bucket).unwrap_or(DEFAULT_MAX_LENGTH);
        let min_length = length.min.map_or(1, Integer::get).max(1);
        if min_length > max_length {
            return Err(node
                .get("length")
                .get("min")
                .create_value_error(&format!("an integer from 0 to {max_length}")));
        }
        let dedup = match self.dedup {
            None | Some(BoolOr::Bool(true)) => Some(DEFAULT_IDENTITY_THRESHOLD),
            Some(BoolOr::Bool(false)) => None,
            Some(BoolOr::Settings(threshold)) => Some(threshold.get()),
        };
        let features = self.features.map(|names| names.map_items(Name::into_string)).unwrap_or_default();
        if features.len() > MAX_FEATURE_COUNT {
            return Err(node.get("features").create_value_error(&format!("at most {MAX_FEATURE_COUNT} names")));
        }
        let config = DataConfig {
            min_length,
            max_length,
            dedup,
            split: self.split.unwrap_or_default().resolve(&node.get("split"))?,
            families: self.families.map_or(FamilyFilter::All, |Families(filter)| filter),
            holdout: self.holdout.map(|names| names.map_items(Name::into_string)).unwrap_or_default(),
            pseudoknots_only: self.pseudoknots_only.unwrap_or(false),
            skip_invalid: self.skip_invalid.unwrap_or(false),
            features,
        };
        Ok((config, sources))
    }

    pub fn from_config(config: &DataConfig) -> Self {
        let [train, valid, test] = config.split.map(|fraction| Some(Fraction(fraction)));
        Self {
            sources: None,
            length: Some(LengthSection {
                min: Some(Integer(config.min_length)),
                max: Some(Integer(config.max_length)),
            }),
            dedup: Some(BoolOr::from_settings(config.dedup.map(IdentityThreshold))),
            split: Some(SplitSection { train, valid, test }),
            families: Some(Families(config.families.clone())),
            holdout: Some(config.holdout.iter().cloned().map(Name).collect()),
            pseudoknots_only: Some(config.pseudoknots_only),
            skip_invalid: Some(config.skip_invalid),
            features: (!config.features.is_empty()).then(|| config.features.iter().cloned().map(Name).collect()),
        }
    }
}

impl SplitSection {
    /// Returns the fractions of training, validation and test records.
    fn resolve(self, node: &Node) -> Result<[f64; 3], ConfigError> {
        let valid = self.valid.map_or(DEFAULT_HELD_OUT_FRACTION, Fraction::get);
        let test = self.test.map_or(DEFAULT_HELD_OUT_FRACTION, Fraction::get);
        // Rounded, so that omitting `train` and writing it give the same run ID.
        let remainder = ((1.0 - valid - test) * 1e9).round() / 1e9;
        let train = self.train.map_or(remainder, Fraction::get);
        if train <= 0.0 || (train - remainder).abs() > 1e-6 {
            return Err(node.create_error(format!(
                "the fractions must add up to 1, with `train` above 0, but are \
                 train {train}, valid {valid}, test {test}"
            )));
        }
        Ok([train, valid, test])
    }
}

fn resolve_source(item: ScalarOrSection<Name, SourceSection>, node: Node) -> Result<Source, ConfigError> {
    let (section, path_node) = match item {
        ScalarOrSection::Scalar(path) => (SourceSection { path: Some(path), family: None, split: None }, node),
        ScalarOrSection::Section(section) => (section, node.get("path")),
    };
    let Name(path) = section.path.ok_or_else(|| path_node.create_value_error("a file, directory or URL"))?;
    Ok(Source {
        location: path_node.source_map.resolve_location(&path_node.key, &path),
        family: section.family.map(Name::into_string),
        split: section.split,
        directory: Path::new(&path).parent().map(Path::to_owned).unwrap_or_default(),
        key: path_node.key,
    })
}
