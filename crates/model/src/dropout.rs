//! Dropout masks that are identical on every backend.

use crate::random::RngKey;

/// The dropout masks of one micro-batch, defined by multiply-shift hashing.
///
/// A value is kept if the product of its row key and its column key, wrapped to 32 bits, is at least the rate's
/// threshold. That costs two operations per value on any device.
#[derive(Clone, Copy, Debug)]
pub struct Dropout {
    /// A function of the seed, the step number and the micro-batch index.
    pub key: RngKey,
    /// The fraction of values to drop.
    pub rate: DropoutRate,
}

impl Dropout {
    /// Returns the key of the base at `position` of a sequence. It is odd, so that its product with a uniformly
    /// distributed column key is uniformly distributed.
    pub fn get_row_key(&self, sequence_index: usize, position: usize) -> i32 {
        self.key.derive(0).derive(sequence_index as u64).draw_u64(position as u64) as i32 | 1
    }

    /// Returns the column keys of a mask. Masks are numbered in the order in which the forward pass applies them, and
    /// each attention head has its own.
    pub fn generate_column_keys(&self, mask_index: usize, column_count: usize) -> impl Iterator<Item = i32> + use<> {
        let key = self.key.derive(1).derive(mask_index as u64);
        (0..column_count).map(move |column| key.draw_u64(column as u64) as i32)
    }
}

/// Returns a mask of `length` values, each zero with probability `rate` and otherwise the factor that preserves the mean.
pub fn generate_mask(key: RngKey, rate: DropoutRate, length: usize) -> Vec<f32> {
    const COLUMN_COUNT: usize = 256;
    let dropout = Dropout { key, rate };
    let column_keys: Vec<i32> = dropout.generate_column_keys(0, COLUMN_COUNT.min(length)).collect();
    let threshold = rate.get_threshold();
    let scale = rate.get_scale();
    let mut mask = Vec::with_capacity(length);
    for row in 0..length.div_ceil(COLUMN_COUNT) {
        let row_key = dropout.get_row_key(0, row);
        let keys = column_keys.iter().take(length - mask.len());
        mask.extend(keys.map(|key| if key.wrapping_mul(row_key) >= threshold { scale } else { 0.0 }));
    }
    mask
}

/// The probability that a value is dropped, in [0, 1).
#[derive(Clone, Copy, Debug)]
pub struct DropoutRate(pub f64);

impl DropoutRate {
    /// Returns the smallest product of keys for which a value is kept.
    pub fn get_threshold(self) -> i32 {
        ((self.0 - 0.5) * 2f64.powi(32)) as i32
    }

    /// Returns the factor by which kept values are multiplied.
    pub fn get_scale(self) -> f32 {
        (1.0 / (1.0 - self.0)) as f32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_row_and_column_is_dropped_at_about_the_configured_rate() {
        let dropout = Dropout { key: RngKey::new(1), rate: DropoutRate(0.2) };
        let threshold = dropout.rate.get_threshold();
        let column_keys: Vec<i32> = dropout.generate_column_keys(3, 1000).collect();
        let row_keys: Vec<i32> = (0..1000).map(|position| dropout.get_row_key(0, position)).collect();
        for (keys, other_keys) in [(&column_keys, &row_keys), (&row_keys, &column_keys)] {
            for key in keys {
                let dropped_count = other_keys.iter().filter(|other| key.wrapping_mul(**other) < threshold).count();
                assert!((140..260).contains(&dropped_count), "{dropped_count} of 1000");
            }
        }
    }
}
