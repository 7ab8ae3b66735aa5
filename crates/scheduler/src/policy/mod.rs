//! The scheduler's decision rules.
//!
//! Each decision that can affect a result is a pure function of recorded scores. Repeating it after a failure
//! therefore gives the same answer, and it cannot be applied twice.

pub(crate) mod backoff;
pub(crate) mod fair_share;
mod finetune_strategy;
pub mod gates;
pub(crate) mod nccl;
pub(crate) mod pw_search;
pub(crate) mod successive_halving;
pub mod team_share;
pub(crate) mod training_schedule;
