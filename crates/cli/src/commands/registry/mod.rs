//! The commands for registered models and their lineage.

pub mod aliases;
pub mod compare;
pub mod lineage;
pub mod models;
pub mod policy;
pub mod verify;

use stemloop_operations::load_lineage;
