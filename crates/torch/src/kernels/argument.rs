//! The arguments of a launch.

use std::ffi::c_void;
use std::ptr;

use tch::Tensor;

/// Converts each value to an [`Argument`], and returns a slice of them.
macro_rules! arguments {
    ($($value:expr),* $(,)?) => { &[$($crate::kernels::Argument::from($value)),*] };
}
pub(crate) use arguments;

/// Mirrors `Dropout` in `common.cuh`. The default keeps every value.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct DropoutMask {
    /// The address of one key per token.
    pub row_keys: usize,
    /// The address of one key per column.
    pub column_keys: usize,
    pub threshold: i32,
    pub scale: f32,
}

/// One argument of a kernel.
#[derive(Clone, Copy)]
pub enum Argument<'a> {
    /// The address of the tensor's first element. `None` is a null pointer.
    Pointer(usize, Option<&'a Tensor>),
    Int(i32),
    Float(f32),
    Dropout(DropoutMask),
}

impl Argument<'_> {
    /// Returns the address of the value, as `cuLaunchKernel` takes it.
    pub fn get_value_address(&self) -> *const c_void {
        match self {
            Self::Pointer(address, _) => ptr::from_ref(address).cast(),
            Self::Int(value) => ptr::from_ref(value).cast(),
            Self::Float(value) => ptr::from_ref(value).cast(),
            Self::Dropout(mask) => ptr::from_ref(mask).cast(),
        }
    }
}

impl<'a> From<Option<&'a Tensor>> for Argument<'a> {
    fn from(tensor: Option<&'a Tensor>) -> Self {
        Self::Pointer(tensor.map_or(0, |tensor| tensor.data_ptr().addr()), tensor)
    }
}

impl<'a> From<&'a Tensor> for Argument<'a> {
    fn from(tensor: &'a Tensor) -> Self {
        Some(tensor).into()
    }
}

impl From<usize> for Argument<'_> {
    fn from(value: usize) -> Self {
        Self::Int(value.try_into().expect("a micro-batch that fits in memory has fewer than 2^31 cells"))
    }
}

impl From<bool> for Argument<'_> {
    fn from(value: bool) -> Self {
        Self::Int(value.into())
    }
}

impl From<f32> for Argument<'_> {
    fn from(value: f32) -> Self {
        Self::Float(value)
    }
}

impl From<DropoutMask> for Argument<'_> {
    fn from(mask: DropoutMask) -> Self {
        Self::Dropout(mask)
    }
}
