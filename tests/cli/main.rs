//! The real binaries, as real processes, on the sample of real RNA.

mod access;
mod chaos;
mod cluster;
mod dashboard;
mod data;
mod device_faults;
mod distributed;
mod doc_examples;
mod doctor;
mod format_1;
mod gc;
mod integrations;
mod interruption;
mod invalid_input;
mod kubernetes;
mod model_lifecycle;
mod networks;
mod predict;
mod prefixes;
mod promotion;
mod records;
mod routing;
mod search;
mod support;
mod sweeps;
mod training;
