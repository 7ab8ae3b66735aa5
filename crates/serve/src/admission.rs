//! Bounds the number of bases in unfinished requests.

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::error::RequestError;

/// A shorter sequence counts as this many bases, since each sequence has a fixed cost in time and memory.
const MIN_COUNTED_BASES: usize = 32;
/// Only requests of at most this many bases may use the last quarter of the capacity.
const MAX_SMALL_REQUEST_BASES: usize = 1024;
/// The lowest capacity, at which the last quarter holds any one small request.
pub const MIN_QUEUE_BASES: usize = 4 * MAX_SMALL_REQUEST_BASES;

pub(crate) struct AdmissionControl {
    capacity_bases: usize,
    admitted_bases: AtomicUsize,
}

/// Capacity that a request holds until this is dropped.
pub(crate) struct Permit<'a> {
    control: &'a AdmissionControl,
    base_count: usize,
}

impl AdmissionControl {
    pub fn new(capacity_bases: usize) -> Self {
        Self { capacity_bases, admitted_bases: AtomicUsize::new(0) }
    }

    pub fn get_admitted_bases(&self) -> usize {
        self.admitted_bases.load(Ordering::Relaxed)
    }

    /// Reserves capacity for sequences of these lengths, or fails without waiting.
    pub fn admit_request(&self, lengths: impl Iterator<Item = usize>) -> Result<Permit<'_>, RequestError> {
        let base_count: usize = lengths.map(|length| length.max(MIN_COUNTED_BASES)).sum();
        let is_small = base_count <= MAX_SMALL_REQUEST_BASES;
        let limit = if is_small { self.capacity_bases } else { self.capacity_bases / 4 * 3 };
        if base_count > limit {
            return Err(RequestError::TooManyBases { base_count, limit });
        }
        let add_request = |admitted: usize| Some(admitted + base_count).filter(|&total| total <= limit);
        match self.admitted_bases.try_update(Ordering::Relaxed, Ordering::Relaxed, add_request) {
            Ok(_) => Ok(Permit { control: self, base_count }),
            Err(_) => Err(RequestError::QueueFull),
        }
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        self.control.admitted_bases.fetch_sub(self.base_count, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use super::*;

    #[test]
    fn large_requests_leave_capacity_for_small_ones() {
        let control = AdmissionControl::new(8000);
        let admit = |length: usize, count| control.admit_request(std::iter::repeat_n(length, count));
        assert_matches!(admit(1, 200).err(), Some(RequestError::TooManyBases { base_count: 6400, limit: 6000 }));
        let large_permit = admit(1000, 6).unwrap();
        assert_matches!(admit(1025, 1).err(), Some(RequestError::QueueFull));
        let small_permits = [admit(1000, 1).unwrap(), admit(500, 2).unwrap()];
        assert_matches!(admit(1, 1).err(), Some(RequestError::QueueFull));
        drop((large_permit, small_permits));
        assert_eq!(control.get_admitted_bases(), 0);
    }
}
