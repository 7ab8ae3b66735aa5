//! All integration tests of the crate, in one binary to keep the build short.

mod ambiguous_inputs;
mod constraint;
mod decode;
mod directories;
mod evaluate;
mod features;
mod formats;
mod parquet;
mod partition_function;
mod prepare;
mod program_outputs;
mod redundancy;
mod round_trip;
mod support;
mod tables;
mod write;
