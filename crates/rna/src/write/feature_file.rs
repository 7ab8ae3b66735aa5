//! One feature of one record, in RNAstructure's SHAPE format.

use std::io::{Result, Write};

const MISSING_VALUE: f32 = -999.0;

/// Writes one row of 1-based position and value for each of `values`.
pub fn write_feature_file(output: &mut impl Write, values: &[f32]) -> Result<()> {
    for (value, position) in values.iter().zip(1..) {
        writeln!(output, "{position}\t{}", if value.is_nan() { MISSING_VALUE } else { *value })?;
    }
    Ok(())
}
