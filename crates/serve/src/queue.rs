//! A queue that forms batches from the sequences of several requests, round-robin.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak};

/// One sequence of a job.
#[derive(Clone, Copy)]
pub(crate) struct Item {
    /// The sequence's index in its job.
    pub index: usize,
    /// The cost of predicting it.
    pub cell_count: usize,
}

/// Holds the items of jobs of type `J`. Dropping a job cancels its queued items.
pub(crate) struct BatchQueue<J> {
    max_batch_cells: usize,
    consumer_count: usize,
    state: Mutex<QueueState<J>>,
    changed: Condvar,
}

struct QueueState<J> {
    /// Each entry has at least one item.
    entries: VecDeque<(Weak<J>, VecDeque<Item>)>,
    /// The sum over all items of `entries`.
    cell_count: usize,
    is_closed: bool,
}

impl<J> BatchQueue<J> {
    pub fn new(max_batch_cells: usize, consumer_count: usize) -> Self {
        let state = QueueState { entries: VecDeque::new(), cell_count: 0, is_closed: false };
        Self { max_batch_cells, consumer_count, state: Mutex::new(state), changed: Condvar::new() }
    }

    pub fn push_items(&self, job: &Arc<J>, items: VecDeque<Item>) {
        if items.is_empty() {
            return;
        }
        let mut state = self.lock_state();
        state.remove_cancelled_entries();
        state.cell_count += count_cells(&items);
        let wake_count = items.len().min(self.consumer_count);
        state.entries.push_back((Arc::downgrade(job), items));
        drop(state);
        (0..wake_count).for_each(|_| self.changed.notify_one());
    }

    /// Blocks until there is an item, and never waits for more. Returns `None` once the queue is closed.
    pub fn pop_batch(&self) -> Option<Vec<(Arc<J>, usize)>> {
        let mut state = self.lock_state();
        while !state.is_closed {
            // One consumer must not take the items that idle consumers could process in parallel.
            let max_cells = self.max_batch_cells.min(state.cell_count / self.consumer_count);
            let batch = state.take_batch(max_cells);
            if !batch.is_empty() {
                return Some(batch);
            }
            state = self.changed.wait(state).unwrap_or_else(PoisonError::into_inner);
        }
        None
    }

    pub fn close(&self) {
        self.lock_state().is_closed = true;
        self.changed.notify_all();
    }

    fn lock_state(&self) -> MutexGuard<'_, QueueState<J>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<J> QueueState<J> {
    /// Takes one item of each job in turn. Only a batch of one item can exceed `max_cells`.
    fn take_batch(&mut self, max_cells: usize) -> Vec<(Arc<J>, usize)> {
        let mut batch = Vec::new();
        let mut batch_cells = 0;
        while let Some((weak_job, mut items)) =
            self.entries.pop_front_if(|(_, items)| batch.is_empty() || batch_cells + items[0].cell_count <= max_cells)
        {
            let Some(job) = weak_job.upgrade() else {
                self.cell_count -= count_cells(&items);
                continue;
            };
            let item = items.pop_front().expect("an entry has at least one item");
            self.cell_count -= item.cell_count;
            batch_cells += item.cell_count;
            batch.push((job, item.index));
            if !items.is_empty() {
                self.entries.push_back((weak_job, items));
            }
        }
        batch
    }

    /// Without this, cancelled entries would accumulate while all consumers are busy.
    fn remove_cancelled_entries(&mut self) {
        self.entries.retain(|(job, items)| {
            let is_cancelled = job.strong_count() == 0;
            if is_cancelled {
                self.cell_count -= count_cells(items);
            }
            !is_cancelled
        });
    }
}

fn count_cells(items: &VecDeque<Item>) -> usize {
    items.iter().map(|item| item.cell_count).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn push_job(queue: &BatchQueue<char>, name: char, cell_counts: &[usize]) -> Arc<char> {
        let job = Arc::new(name);
        let items = cell_counts.iter().enumerate().map(|(index, &cell_count)| Item { index, cell_count });
        queue.push_items(&job, items.collect());
        job
    }

    fn pop_names(queue: &BatchQueue<char>) -> String {
        queue.pop_batch().unwrap().iter().map(|(job, index)| format!("{job}{index}")).collect()
    }

    #[test]
    fn a_small_job_does_not_wait_for_the_end_of_a_large_one() {
        let queue = BatchQueue::new(30, 1);
        let _large_job = push_job(&queue, 'a', &[10; 100]);
        assert_eq!(pop_names(&queue), "a0a1a2");
        let _small_jobs = [push_job(&queue, 'b', &[10]), push_job(&queue, 'c', &[50])];
        assert_eq!(pop_names(&queue), "a3b0");
        assert_eq!(pop_names(&queue), "c0");
        assert_eq!(pop_names(&queue), "a4a5a6");
    }

    #[test]
    fn items_are_divided_among_consumers() {
        let queue = BatchQueue::new(1000, 2);
        let _job = push_job(&queue, 'a', &[10; 4]);
        assert_eq!([(); 3].map(|()| pop_names(&queue)), ["a0a1", "a2", "a3"]);
    }

    #[test]
    fn dropping_a_job_cancels_its_items() {
        let queue = BatchQueue::new(1000, 1);
        drop(push_job(&queue, 'a', &[10; 4]));
        let cancelled_job = push_job(&queue, 'b', &[10; 4]);
        assert_eq!(queue.lock_state().entries.len(), 1);
        let _job = push_job(&queue, 'c', &[10]);
        drop(cancelled_job);
        assert_eq!(pop_names(&queue), "c0");
        assert_eq!(queue.lock_state().cell_count, 0);
        queue.close();
        assert!(queue.pop_batch().is_none());
    }
}
