//! Huge-page allocations, and a thread-local arena allocator on top of them.
//!
//! Every forward and backward pass allocates and frees the same few hundred buffers. The arena is first-fit, so they
//! reuse memory that is already mapped and often still cached.
//!
//! In this crate's unit tests, every buffer instead ends at a guard page, so that a kernel that reads or writes past
//! the end of a buffer fails with SIGSEGV.

use std::alloc::{Layout, handle_alloc_error};
use std::cell::RefCell;
use std::ffi::c_void;
use std::ops::{Deref, DerefMut, Range};
use std::ptr::{self, NonNull};
use std::slice;

use bytemuck::Pod;

/// The number of floats in a cache line.
const CACHE_LINE_LENGTH: usize = 16;
/// The number of floats in an arena region (64 MiB).
const REGION_LENGTH: usize = 16 << 20;
/// The number of regions that a thread keeps mapped when they become empty.
const RETAINED_REGION_COUNT: usize = 8;

/// A zero-initialized, page-aligned slice in its own memory mapping. Pages use no physical memory until first accessed.
pub struct PageBuffer<T> {
    start: NonNull<T>,
    length: usize,
    mapping: NonNull<c_void>,
    mapping_bytes: usize,
}

// SAFETY: it owns its mapping, as a `Box` owns its allocation.
unsafe impl<T: Send> Send for PageBuffer<T> {}
// SAFETY: as for `Send`.
unsafe impl<T: Sync> Sync for PageBuffer<T> {}

impl<T: Pod> PageBuffer<T> {
    /// Maps `length` zeroed elements, on huge pages where the operating system provides them.
    pub fn zeros(length: usize) -> Self {
        let layout = Layout::array::<T>(length.max(1)).expect("the buffer size must not exceed isize::MAX bytes");
        if cfg!(test) {
            return Self::with_guard_page(length, layout);
        }
        let mapping = map_anonymous(layout);
        #[cfg(target_os = "linux")]
        // SAFETY: the range is mapped, and the advice does not change its contents. Failure is harmless.
        unsafe {
            libc::madvise(mapping.as_ptr(), layout.size(), libc::MADV_HUGEPAGE)
        };
        Self { start: mapping.cast(), length, mapping, mapping_bytes: layout.size() }
    }

    /// Maps `length` zeroed elements that end where inaccessible memory starts.
    fn with_guard_page(length: usize, layout: Layout) -> Self {
        // Larger than any row, so that an out-of-range row index does not skip the guard.
        const GUARD_BYTES: usize = 1 << 20;
        let data_bytes = layout.size().next_multiple_of(GUARD_BYTES);
        let mapping_bytes = data_bytes + GUARD_BYTES;
        let mapping = map_anonymous(Layout::array::<u8>(mapping_bytes).expect("the guard must fit the address space"));
        // SAFETY: the guard is the page-aligned end of the new mapping, and `length` elements fit before it.
        let start = unsafe {
            let guard = mapping.byte_add(data_bytes);
            assert_eq!(libc::mprotect(guard.as_ptr(), GUARD_BYTES, libc::PROT_NONE), 0, "mprotect failed");
            guard.cast::<T>().sub(length)
        };
        Self { start, length, mapping, mapping_bytes }
    }
}

fn map_anonymous(layout: Layout) -> NonNull<c_void> {
    let protection = libc::PROT_READ | libc::PROT_WRITE;
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: a new anonymous mapping overlaps no existing allocation.
    let address = unsafe { libc::mmap(ptr::null_mut(), layout.size(), protection, flags, -1, 0) };
    NonNull::new(address).filter(|_| address != libc::MAP_FAILED).unwrap_or_else(|| handle_alloc_error(layout))
}

impl<T> Deref for PageBuffer<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the mapping holds `length` values of a type for which every bit pattern is valid.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), self.length) }
    }
}

impl<T> DerefMut for PageBuffer<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`, and the borrow is unique.
        unsafe { slice::from_raw_parts_mut(self.start.as_ptr(), self.length) }
    }
}

impl<T> Drop for PageBuffer<T> {
    fn drop(&mut self) {
        // SAFETY: this buffer owns the mapping, and nothing borrows it.
        unsafe { libc::munmap(self.mapping.as_ptr(), self.mapping_bytes) };
    }
}

/// Floats from this thread's arena. The address and the length are multiples of a cache line.
pub(crate) struct ArenaBuffer {
    start: *mut f32,
    length: usize,
    /// The mapping of a buffer that is larger than a region. It is unmapped when the buffer is dropped.
    dedicated_pages: Option<PageBuffer<f32>>,
}

impl ArenaBuffer {
    /// Allocates at least `length` floats with unspecified values.
    pub fn new(length: usize) -> Self {
        let length = length.max(1).checked_next_multiple_of(CACHE_LINE_LENGTH).expect("`length` must not overflow");
        if length > REGION_LENGTH || cfg!(test) {
            let pages = PageBuffer::zeros(length);
            return Self { start: pages.start.as_ptr(), length, dedicated_pages: Some(pages) };
        }
        Self::from_arena(length)
    }

    /// Allocates at least `length` zeros.
    pub fn zeros(length: usize) -> Self {
        let mut buffer = Self::new(length);
        buffer.fill(0.0);
        buffer
    }

    /// `length` must be a positive multiple of `CACHE_LINE_LENGTH`, and at most `REGION_LENGTH`.
    fn from_arena(length: usize) -> Self {
        Self { start: ARENA.with_borrow_mut(|arena| arena.allocate(length)), length, dedicated_pages: None }
    }
}

impl Deref for ArenaBuffer {
    type Target = [f32];

    #[inline(always)]
    fn deref(&self) -> &[f32] {
        // SAFETY: this buffer owns the range, and the arena keeps a region mapped while it has an allocation.
        unsafe { slice::from_raw_parts(self.start, self.length) }
    }
}

impl DerefMut for ArenaBuffer {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [f32] {
        // SAFETY: as in `deref`, and the borrow is unique.
        unsafe { slice::from_raw_parts_mut(self.start, self.length) }
    }
}

impl Drop for ArenaBuffer {
    fn drop(&mut self) {
        if self.dedicated_pages.is_none() {
            // At thread exit the arena may already be destroyed, in which case it has leaked this buffer's region.
            let _ = ARENA.try_with(|arena| arena.borrow_mut().deallocate(self.start));
        }
    }
}

thread_local! {
    static ARENA: RefCell<Arena> = const { RefCell::new(Arena { regions: Vec::new() }) };
}

struct Arena {
    regions: Vec<Region>,
}

impl Arena {
    fn allocate(&mut self, length: usize) -> *mut f32 {
        self.regions.iter_mut().find_map(|region| region.allocate(length)).unwrap_or_else(|| {
            self.regions.push(Region { pages: PageBuffer::zeros(REGION_LENGTH), allocations: Vec::new() });
            self.allocate(length)
        })
    }

    fn deallocate(&mut self, start: *mut f32) {
        let get_offset =
            |region: &Region| start.addr().wrapping_sub(region.pages.start.addr().get()) / size_of::<f32>();
        let region_index = self
            .regions
            .iter()
            .position(|region| get_offset(region) < REGION_LENGTH)
            .expect("a buffer must be dropped on the thread that allocated it");
        let offset = get_offset(&self.regions[region_index]);
        let allocations = &mut self.regions[region_index].allocations;
        allocations.remove(allocations.partition_point(|range| range.start < offset));
        if allocations.is_empty() && region_index >= RETAINED_REGION_COUNT {
            self.regions.remove(region_index);
        }
    }
}

impl Drop for Arena {
    /// Leaks the regions in use, because a buffer in another thread-local may outlive the arena.
    fn drop(&mut self) {
        self.regions.drain(..).filter(|region| !region.allocations.is_empty()).for_each(std::mem::forget);
    }
}

struct Region {
    pages: PageBuffer<f32>,
    /// The allocated index ranges, in ascending order.
    allocations: Vec<Range<usize>>,
}

impl Region {
    /// Allocates the first gap of at least `length` floats.
    fn allocate(&mut self, length: usize) -> Option<*mut f32> {
        let gap_starts = [0].into_iter().chain(self.allocations.iter().map(|range| range.end));
        let gap_ends = self.allocations.iter().map(|range| range.start).chain([REGION_LENGTH]);
        let (index, (start, _)) =
            gap_starts.zip(gap_ends).enumerate().find(|(_, (start, end))| end - start >= length)?;
        self.allocations.insert(index, start..start + length);
        Some(self.pages.start.as_ptr().wrapping_add(start))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn live_arena_buffers_do_not_overlap() {
        let mut live_buffers: Vec<(f32, ArenaBuffer)> = Vec::new();
        for index in 0..200_usize {
            let mut buffer = ArenaBuffer::from_arena((index * 7919 % 5000 + 1).next_multiple_of(CACHE_LINE_LENGTH));
            buffer.fill(index as f32);
            live_buffers.push((index as f32, buffer));
            if index % 3 == 0 {
                live_buffers.swap_remove(index * 31 % live_buffers.len());
            }
        }
        assert!(live_buffers.iter().all(|(expected, buffer)| buffer.iter().all(|value| value == expected)));
    }

    #[test]
    fn freed_arena_memory_is_reused() {
        let _live_buffer = ArenaBuffer::from_arena(CACHE_LINE_LENGTH);
        let first_address = ArenaBuffer::from_arena(REGION_LENGTH).as_ptr();
        assert_eq!(ArenaBuffer::from_arena(REGION_LENGTH).as_ptr(), first_address);
    }
}
