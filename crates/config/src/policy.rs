//! The file that `stemloop policy --file` reads.

use std::path::Path;

use serde::Deserialize;
use stemloop_core::alias_policy::AliasPolicy;

use crate::error::{ConfigError, LoadError};
use crate::fields::combinators::OneOrMany;
use crate::fields::names::Name;
use crate::node::Node;
use crate::sections::gates::{GateSection, resolve_gates};
use crate::source_map::{SourceMap, read_text};

/// A validated alias policy.
#[derive(Clone, Debug)]
pub struct PolicyFile {
    /// The policy. The datasets of its gates are not uploaded yet.
    pub policy: AliasPolicy,
    /// The locations of the keys.
    pub source_map: SourceMap,
}

#[derive(Deserialize)]
struct PolicySection {
    gates: Option<OneOrMany<GateSection>>,
    promoters: Option<OneOrMany<Name>>,
}

impl PolicyFile {
    /// Reads the file at `path`, and passes it to [`Self::parse`].
    pub fn load(path: &Path) -> Result<Self, LoadError> {
        Ok(Self::parse(path, &read_text(path)?)?)
    }

    /// Parses the YAML `text`. `path` appears in errors, and the paths in `text` are relative to it.
    pub fn parse(path: &Path, text: &str) -> Result<Self, ConfigError> {
        let source_map = SourceMap::parse(path, text, &[], None)?;
        let root = Node::from_root(&source_map);
        let section: PolicySection = root.deserialize()?;
        let policy = AliasPolicy {
            gates: resolve_gates(section.gates, &root.get("gates"))?,
            promoters: section.promoters.map(|names| names.map_items(Name::into_string)),
        };
        Ok(Self { policy, source_map })
    }
}
