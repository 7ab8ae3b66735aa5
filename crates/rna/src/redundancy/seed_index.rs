//! The index that proposes candidate pairs: a spaced seed must match, and so must most of the window around it.
//!
//! This is a partitioned hash join. The windows of both sides are first distributed by the high bits of their seed's
//! hash, so that the table of each partition stays in the cache while it is built and while it is searched.

use rayon::prelude::*;

use super::comparison::{EncodedSequence, Strand, count_bases};
use super::seeds::Seed;
use super::window::{Window, list_windows};

/// The binary logarithm of the number of windows in a partition, unless there would be too many partitions.
const PARTITION_SIZE_BITS: u32 = 15;
const MAX_PARTITION_BITS: u32 = 10;
/// Each batch of queries reads the whole index, so it has at least this fraction of the index's size.
const INDEX_TO_BATCH_RATIO: usize = 2;
const MIN_BATCH_BASES: usize = 1 << 14;
/// The number of hits at which a batch reports its candidates, which bounds their memory.
const MAX_PENDING_HIT_COUNT: usize = 1 << 22;

/// A hash table from a seed's bases to the windows that have them.
pub struct SeedIndex {
    seed: Seed,
    /// A query needs only its forward strand if both strands are indexed.
    query_strands: &'static [Strand],
    window_count: usize,
    partition_bits: u32,
    partitions: Vec<Partition>,
}

/// A query and an indexed sequence that share a window.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Candidate {
    pub query_index: u32,
    pub target_index: u32,
    /// The strand of the query that matches the forward strand of the target.
    pub strand: Strand,
}

impl SeedIndex {
    /// Indexes `targets` for queries of `query_base_count` bases in total.
    pub fn new(targets: &[&EncodedSequence], seed: Seed, query_base_count: usize) -> Self {
        let base_count = count_bases(targets);
        let (strands, query_strands): (&[Strand], &[Strand]) = if 3 * base_count < query_base_count {
            (&Strand::BOTH, &[Strand::Forward])
        } else {
            (&[Strand::Forward], &Strand::BOTH)
        };
        let window_count = base_count * strands.len();
        let partition_bits = window_count.bit_width().saturating_sub(PARTITION_SIZE_BITS).min(MAX_PARTITION_BITS);
        let create_list = || Vec::with_capacity(window_count >> partition_bits);
        let mut lists: Vec<Vec<Window>> = std::iter::repeat_with(create_list).take(1 << partition_bits).collect();
        distribute_windows(targets, 0, strands, seed, &mut lists);
        let partitions = lists.into_par_iter().map(|windows| Partition::new(windows, seed, partition_bits)).collect();
        Self { seed, query_strands, window_count, partition_bits, partitions }
    }

    /// The mean number of entries that a lookup of one of the indexed windows reads.
    pub fn compute_mean_lookup_size(&self) -> usize {
        let buckets = self.partitions.iter().flat_map(|partition| partition.offsets.array_windows());
        buckets.map(|[start, end]| ((end - start) as usize).pow(2)).sum::<usize>() / self.window_count.max(1)
    }

    /// Calls `on_candidates`, from several threads, with candidates that have the same query. It omits those that
    /// `is_needed` rejects, and may report one more than once.
    pub fn find_candidates(
        &self,
        queries: &[&EncodedSequence],
        is_needed: &(dyn Fn(Candidate) -> bool + Sync),
        on_candidates: &(dyn Fn(&[Candidate]) + Sync),
    ) {
        let batch_bases = (self.window_count / INDEX_TO_BATCH_RATIO / self.query_strands.len()).max(MIN_BATCH_BASES);
        let batch_size = (queries.len() * batch_bases / count_bases(queries).max(1)).max(1);
        let create_lists = || vec![Vec::new(); self.partitions.len()];
        queries.par_chunks(batch_size).enumerate().for_each_init(create_lists, |lists, (batch_index, batch)| {
            distribute_windows(batch, batch_index * batch_size, self.query_strands, self.seed, lists);
            let mut hits = Vec::new();
            let report_hits = |hits: &mut Vec<Candidate>| {
                hits.sort_unstable();
                hits.dedup();
                hits.chunk_by(|a, b| a.query_index == b.query_index).for_each(on_candidates);
                hits.clear();
            };
            for (partition, windows) in self.partitions.iter().zip(lists) {
                join_partition(partition, windows, self.seed, self.partition_bits, &mut |query_id, target_id| {
                    let strand = Strand::BOTH[((query_id ^ target_id) & 1) as usize];
                    let candidate = Candidate { query_index: query_id / 2, target_index: target_id / 2, strand };
                    if is_needed(candidate) {
                        hits.push(candidate);
                    }
                    if hits.len() >= MAX_PENDING_HIT_COUNT {
                        report_hits(&mut hits);
                    }
                });
                windows.clear();
            }
            report_hits(&mut hits);
        });
    }
}

/// Appends each window of `sequences`, which are numbered from `first_index`, to the list of its partition.
fn distribute_windows(
    sequences: &[&EncodedSequence],
    first_index: usize,
    strands: &[Strand],
    seed: Seed,
    lists: &mut [Vec<Window>],
) {
    let partition_bits = lists.len().ilog2();
    let mut windows = Vec::new();
    for (sequence, index) in sequences.iter().zip(first_index as u32..) {
        for &strand in strands {
            list_windows(sequence.get_codes(strand), 2 * index + strand as u32, seed, &mut windows);
            if let [list] = lists {
                list.extend_from_slice(&windows);
                continue;
            }
            for window in &windows {
                lists[get_high_bits(window.hash_seed(seed), partition_bits)].push(*window);
            }
        }
    }
}

/// The windows whose hashes have the same high bits.
struct Partition {
    bucket_bits: u32,
    /// Bucket `index` is `windows[offsets[index]..offsets[index + 1]]`.
    offsets: Vec<u32>,
    windows: Vec<Window>,
}

impl Partition {
    /// Sorts `windows` by bucket, by counting.
    fn new(mut windows: Vec<Window>, seed: Seed, partition_bits: u32) -> Self {
        /// In a small table, most lookups then find an empty bucket.
        const MIN_BUCKET_BITS: u32 = 14;
        let size_bits = windows.len().bit_width();
        let bucket_bits = size_bits.max(MIN_BUCKET_BITS.min(size_bits + 4));
        let get_bucket = |window: &Window| get_high_bits(window.hash_seed(seed) << partition_bits, bucket_bits);
        let mut offsets = vec![0u32; (1 << bucket_bits) + 1];
        windows.iter().for_each(|window| offsets[get_bucket(window)] += 1);
        let mut total = 0;
        for offset in &mut offsets {
            total += *offset;
            *offset = total;
        }
        for window in windows.clone() {
            let offset = &mut offsets[get_bucket(&window)];
            *offset -= 1;
            windows[*offset as usize] = window;
        }
        Self { bucket_bits, offsets, windows }
    }
}

/// Calls `on_hit` with the `strand_id` of each of `queries` and of each window of `partition` that matches it.
#[multiversion::multiversion(targets("x86_64+popcnt"))]
fn join_partition(
    partition: &Partition,
    queries: &[Window],
    seed: Seed,
    partition_bits: u32,
    on_hit: &mut dyn FnMut(u32, u32),
) {
    const BLOCK_SIZE: usize = 256;
    // Reading the table in order loads it into the cache much faster than the lookups would.
    if queries.len() > partition.windows.len() / 16 {
        let ids = partition.windows.iter().step_by(4).map(|window| &window.strand_id);
        std::hint::black_box(ids.chain(partition.offsets.iter().step_by(16)).fold(0, |bits, value| bits | value));
    }
    let mut ranges = [[0u32; 2]; BLOCK_SIZE];
    for block in queries.chunks(BLOCK_SIZE) {
        // A separate loop without branches lets these loads overlap.
        for (range, query) in ranges.iter_mut().zip(block) {
            let bucket = get_high_bits(query.hash_seed(seed) << partition_bits, partition.bucket_bits);
            *range = [partition.offsets[bucket], partition.offsets[bucket + 1]];
        }
        for (&[start, end], query) in ranges.iter().zip(block) {
            for target in &partition.windows[start as usize..end as usize] {
                if query.matches(target, seed) {
                    on_hit(query.strand_id, target.strand_id);
                }
            }
        }
    }
}

#[inline(always)]
fn get_high_bits(hash: u64, bit_count: u32) -> usize {
    (hash >> 1 >> (u64::BITS - 1 - bit_count)) as usize
}
