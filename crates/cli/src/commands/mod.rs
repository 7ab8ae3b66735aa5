//! One module for each command.

pub mod audit;
pub mod coordinator;
pub mod data;
pub mod delete;
pub mod doctor;
pub mod evaluate;
pub mod export;
pub mod gc;
pub mod init;
pub mod kubernetes;
pub mod login;
pub mod plan;
pub mod predict;
pub mod predict_stream;
pub mod registry;
pub mod run;
pub mod runs;
pub mod serve;
pub mod submit;
pub mod usage;
pub mod winner;
pub mod worker;
