//! Combines the features of one record from its columns and its files, and validates them against its sequence.

use super::bases::GAP;
use super::error::{Error, LineError};
use super::feature_columns::RawFeature;
use super::feature_files::FeatureFile;
use super::size_limit::SizeBudget;
use crate::Features;

/// The valid features of one record, and the errors of the others.
#[derive(Default)]
pub struct FeatureSink {
    pub features: Features,
    /// The first error in a feature that was requested. It invalidates the record.
    pub error: Option<Error>,
    /// The errors in features that were only detected.
    pub warnings: Vec<Error>,
}

impl FeatureSink {
    /// Adds the cells of the row at `line` of `file_name`. `aligned_bases` still has its gaps, and a list may have
    /// values for them or not.
    pub fn add_cells(&mut self, cells: Vec<RawFeature>, aligned_bases: &[u8], file_name: &str, line: u64) {
        for RawFeature { name, is_requested, values } in cells {
            let values = values.map_err(|error| error.to_string());
            let values = values.and_then(|values| align_values(values, aligned_bases)).map_err(|cause| {
                LineError::new(line, format!("the feature \"{name}\": {cause}")).into_error(file_name, None)
            });
            self.add_result(&name, is_requested, values);
        }
    }

    /// Adds the features that the record does not have yet from `files`.
    pub fn add_files(&mut self, files: &[FeatureFile], bases: &[u8], budget: &SizeBudget) {
        for file in files {
            if self.features.get(&file.name).is_none() {
                self.add_result(&file.name, file.is_requested, file.read_values(bases, budget));
            }
        }
    }

    fn add_result(&mut self, name: &str, is_requested: bool, values: Result<Vec<f32>, Error>) {
        match values {
            Ok(values) => self.features.insert(name, values),
            Err(error) if is_requested => _ = self.error.get_or_insert(error),
            Err(error) => self.warnings.push(Error { message: format!("skipped: {}", error.message), ..error }),
        }
    }
}

/// Returns one value for each base that is not a gap.
fn align_values(values: Vec<f32>, aligned_bases: &[u8]) -> Result<Vec<f32>, String> {
    let length = aligned_bases.iter().filter(|&&base| base != GAP).count();
    if values.len() == length {
        Ok(values)
    } else if values.len() == aligned_bases.len() {
        Ok(values.into_iter().zip(aligned_bases).filter(|&(_, &base)| base != GAP).map(|(value, _)| value).collect())
    } else {
        Err(format!("it has {} values for {length} bases; write NaN for each base without a value", values.len()))
    }
}
