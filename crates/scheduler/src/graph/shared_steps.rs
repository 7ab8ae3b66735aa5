//! Predicts which steps the stages of a graph share, for a plan.

use std::collections::HashMap;

use stemloop_core::prefix::PrefixKey;

use super::node::{Node, NodeId};

/// Counts the steps that each stage would reuse if the stages ran in the order in which they are added.
#[derive(Default)]
pub struct SharedStepCounter {
    /// The key of a blocked node is provisional, so its dependencies also identify its prefix.
    computed_steps: HashMap<(PrefixKey, Vec<NodeId>), u64>,
}

impl SharedStepCounter {
    /// Adds `node`, and returns the number of its first steps that the nodes added before it compute.
    pub fn add_node(&mut self, node: &Node) -> u64 {
        let Some(prefix) = node.spec.compute_prefix() else { return 0 };
        let dependencies = if node.key.is_none() { node.dependencies.clone() } else { Vec::new() };
        let computed_steps = self.computed_steps.entry((prefix.key, dependencies)).or_default();
        let shared_steps = prefix.step_count.min(*computed_steps);
        *computed_steps = prefix.step_count.max(*computed_steps);
        shared_steps
    }
}
