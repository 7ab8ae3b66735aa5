//! Launches the kernels of one pass or update, on the thread's stream and on side streams.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashSet};
use std::sync::{Mutex, PoisonError};

use stemloop_core::error::format_error_chain;
use tch::{Device, Kind, Tensor};

use super::{Argument, Kernel, KernelRuntime};
use crate::catch_exception::raise_exception;
use crate::error::Error;

/// Weight gradients run on these streams, beside the chain of input gradients, which alone cannot fill a GPU.
const SIDE_STREAM_COUNT: usize = 3;

/// The kernels of one device. Like `tch`, it reports a failure by a panic that `catch_exception` converts.
pub struct KernelLibrary {
    runtime: Box<dyn KernelRuntime>,
    /// The keys of [`Self::run_work`] whose kernels are loaded.
    loaded_keys: Mutex<HashSet<String>>,
}

impl KernelLibrary {
    pub fn new(runtime: impl KernelRuntime + 'static) -> Self {
        Self { runtime: Box::new(runtime), loaded_keys: Mutex::default() }
    }

    /// Runs `work`, after which the calling thread's stream waits for all that it has launched.
    ///
    /// For a new `key`, `work` first runs without launches, so that its kernels can be compiled concurrently. It must
    /// therefore change existing tensors only through the launcher.
    pub fn run_work<T>(&self, key: String, device: Device, work: impl Fn(&Launcher) -> T) -> T {
        let create_launcher = |collected_kernels| Launcher {
            runtime: &*self.runtime,
            device,
            collected_kernels,
            fork_count: Cell::new(0),
            is_forked: Cell::new(false),
            retained_tensors: RefCell::default(),
        };
        let lock_keys = || self.loaded_keys.lock().unwrap_or_else(PoisonError::into_inner);
        if !lock_keys().contains(&key) {
            let launcher = create_launcher(Some(RefCell::default()));
            work(&launcher);
            let kernels: Vec<Kernel> = launcher.collected_kernels.iter().flat_map(RefCell::take).collect();
            check_result(self.runtime.load_kernels(&kernels));
            lock_keys().insert(key);
        }
        let launcher = create_launcher(None);
        let result = work(&launcher);
        launcher.join_streams();
        result
    }
}

pub struct Launcher<'a> {
    runtime: &'a dyn KernelRuntime,
    device: Device,
    /// If it is set, kernels are added to it and not launched.
    collected_kernels: Option<RefCell<BTreeSet<Kernel>>>,
    /// The number of forks since the last join.
    fork_count: Cell<usize>,
    is_forked: Cell<bool>,
    /// The tensors that side streams may be using, whose memory the allocator must not reuse before the next join.
    retained_tensors: RefCell<Vec<Tensor>>,
}

impl Launcher<'_> {
    pub fn get_max_shared_bytes(&self) -> usize {
        self.runtime.get_max_shared_bytes()
    }

    /// Returns a tensor with unspecified contents.
    pub fn allocate<const N: usize>(&self, shape: [usize; N], kind: Kind) -> Tensor {
        self.runtime.allocate_tensor(&shape.map(|size| size as i64), kind, self.device)
    }

    /// Returns the grid size of a kernel whose blocks loop over work: `max_count`, or the most that run at once.
    pub fn count_blocks(&self, kernel: &Kernel, max_count: usize) -> usize {
        if self.collected_kernels.is_some() {
            return 1;
        }
        check_result(self.runtime.count_resident_blocks(kernel)).min(max_count).max(1)
    }

    /// Launches `kernel` with a grid of up to three dimensions.
    pub fn launch<const N: usize>(&self, kernel: &Kernel, grid: [usize; N], arguments: &[Argument]) {
        if let Some(kernels) = &self.collected_kernels {
            kernels.borrow_mut().insert(kernel.clone());
            return;
        }
        for argument in arguments {
            if let Argument::Pointer(_, Some(tensor)) = argument {
                self.retain_tensor(tensor);
            }
        }
        let grid = [0, 1, 2].map(|axis| grid.get(axis).copied().unwrap_or(1));
        check_result(self.runtime.launch_kernel(kernel, grid, arguments));
    }

    /// Declares that an operator of libtorch uses `tensor`. Only within [`Self::fork_stream`] does it have an effect.
    pub fn retain_tensor(&self, tensor: &Tensor) {
        if self.is_forked.get() {
            self.retained_tensors.borrow_mut().push(tensor.shallow_clone());
        }
    }

    /// Runs `work` on a side stream, after all earlier work of the thread's stream. It must not fork again.
    pub fn fork_stream<T>(&self, work: impl FnOnce() -> T) -> T {
        check_result(self.runtime.enter_side_stream(self.fork_count.get() % SIDE_STREAM_COUNT));
        self.fork_count.update(|count| count + 1);
        self.is_forked.set(true);
        let result = work();
        self.is_forked.set(false);
        check_result(self.runtime.leave_side_stream());
        result
    }

    /// Makes the thread's stream wait for the side streams.
    pub fn join_streams(&self) {
        check_result(self.try_join_streams());
    }

    fn try_join_streams(&self) -> Result<(), Error> {
        if self.is_forked.take() {
            self.runtime.leave_side_stream()?;
        }
        let stream_count = self.fork_count.take().min(SIDE_STREAM_COUNT);
        (0..stream_count).try_for_each(|index| self.runtime.join_side_stream(index))?;
        self.retained_tensors.take();
        Ok(())
    }
}

impl Drop for Launcher<'_> {
    /// Restores the thread's stream after an exception.
    fn drop(&mut self) {
        // It fails only after a sticky error, which the next health check reports.
        let _ = self.try_join_streams();
    }
}

fn check_result<T>(result: Result<T, Error>) -> T {
    result.unwrap_or_else(|error| raise_exception(&format_error_chain(&error)))
}
