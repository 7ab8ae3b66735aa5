//! The file that `stemloop coordinator --access` reads: teams, and the OIDC issuers whose tokens are accepted.

mod issuers;
mod teams;

use std::collections::BTreeMap;
use std::path::Path;

pub use issuers::{ClaimCondition, ClaimRule, IssuerConfig, NAMESPACE_PRINCIPAL_PREFIX, SignInConfig};
pub use teams::TeamConfig;

use crate::error::ConfigError;
use crate::fields::names::Identifier;
use crate::node::Node;
use crate::source_map::SourceMap;

/// A validated access file.
#[derive(Clone, Debug, Default)]
pub struct AccessConfig {
    /// The teams by name. If there are none, no limit applies, and every viewer may read every dataset.
    pub teams: BTreeMap<String, TeamConfig>,
    /// The issuers, in the order of the file. Their URLs are distinct, and at most one has `sign_in`.
    pub issuers: Vec<IssuerConfig>,
}

impl AccessConfig {
    /// Parses the YAML `text`. `path` appears in errors, and the paths in `text` are relative to it.
    pub fn parse(path: &Path, text: &str) -> Result<Self, ConfigError> {
        let source_map = SourceMap::parse(path, text, &[], None)?;
        let root = Node::from_root(&source_map);
        root.check_keys(&["teams", "issuers"])?;
        let teams = teams::read_teams(&root.get("teams"))?;
        let issuers = issuers::read_issuers(&root.get("issuers"), &teams, path.parent().unwrap_or(Path::new("")))?;
        Ok(Self { teams, issuers })
    }
}

/// Returns the entries of a section whose keys are identifiers that the user chooses.
fn list_named_entries<'a>(section: &Node<'a>) -> Result<Vec<(&'a str, Node<'a>)>, ConfigError> {
    if section.is_present() && !section.is_section() {
        return Err(section.create_value_error("a section with one key for each name"));
    }
    let entries = section.list_entries();
    match entries.iter().find(|(name, _)| !Identifier::is_valid(name)) {
        Some((_, entry)) => Err(entry.create_error("a name must consist of letters, digits, `.`, `_` and `-`")),
        None => Ok(entries),
    }
}
