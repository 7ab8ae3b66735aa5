//! The `teams` section of the access file.

use std::collections::BTreeMap;

use serde::Deserialize;
use stemloop_core::access::TeamLimits;
use url::Url;

use super::list_named_entries;
use crate::error::ConfigError;
use crate::fields::combinators::{OneOrMany, Unparsed};
use crate::fields::names::Name;
use crate::fields::numbers::{Integer, PositiveNumber, Priority};
use crate::node::Node;

/// Allows for the rounding of decimal shares that add up to 1.
const SHARE_TOLERANCE: f64 = 1e-9;

/// The settings of one team.
#[derive(Clone, Debug)]
pub struct TeamConfig {
    /// The highest `resources.priority` that its runs may have. Default: 0.
    pub max_priority: i32,
    /// Its share of the workers, and its device hours.
    pub limits: TeamLimits,
    /// The names of the principals that submit for it, in addition to those that a claim rule selects.
    pub members: Vec<String>,
    /// The names of the principals that may read its training data, in addition to those that a claim rule selects.
    pub data_readers: Vec<String>,
    /// The Kubernetes namespaces whose experiments belong to it.
    pub namespaces: Vec<String>,
    /// The URL prefixes that the coordinator may read for its experiments.
    pub source_prefixes: Vec<Url>,
}

#[derive(Deserialize)]
struct TeamSection {
    max_priority: Option<Priority>,
    share: Option<PositiveNumber>,
    device_hours_per_month: Option<PositiveNumber>,
    members: Option<OneOrMany<Name>>,
    data_readers: Option<OneOrMany<Name>>,
    namespaces: Option<OneOrMany<Name>>,
    #[expect(dead_code, reason = "it only declares the key, whose items are read with their locations")]
    sources: Option<Unparsed>,
}

pub(super) fn read_teams(section: &Node) -> Result<BTreeMap<String, TeamConfig>, ConfigError> {
    let mut entries = Vec::new();
    for (name, node) in list_named_entries(section)? {
        entries.push((name, node.deserialize::<TeamSection>()?, node));
    }
    let shares: Vec<f64> = entries.iter().filter_map(|(_, team, _)| Some(team.share.as_ref()?.0)).collect();
    let share_sum: f64 = shares.iter().sum();
    let default_share_count = entries.len() - shares.len();
    if share_sum > 1.0 + SHARE_TOLERANCE {
        return Err(section.create_error(format!("the values of `share` must add up to at most 1, got {share_sum}")));
    }

    let mut teams = BTreeMap::<String, TeamConfig>::new();
    for (name, team, node) in entries {
        if team.share.is_none() && share_sum > 1.0 - SHARE_TOLERANCE {
            return Err(node.create_error("the other teams' values of `share` add up to 1, which leaves none"));
        }
        let list_names = |names: Option<OneOrMany<Name>>| names.map(|names| names.map_items(Name::into_string));
        let namespaces = list_names(team.namespaces).unwrap_or_default();
        for (other_name, other_team) in &teams {
            if let Some(namespace) = namespaces.iter().find(|namespace| other_team.namespaces.contains(namespace)) {
                let message = format!("namespace `{namespace}` already belongs to team {other_name}");
                return Err(node.get("namespaces").create_error(message));
            }
        }
        let config = TeamConfig {
            max_priority: team.max_priority.map_or(0, Integer::get),
            limits: TeamLimits {
                share: team.share.map_or_else(|| (1.0 - share_sum) / default_share_count as f64, PositiveNumber::get),
                device_hours_per_month: team.device_hours_per_month.map(PositiveNumber::get),
            },
            members: list_names(team.members).unwrap_or_default(),
            data_readers: list_names(team.data_readers).unwrap_or_default(),
            namespaces,
            source_prefixes: node.get("sources").list_items().iter().map(read_prefix).collect::<Result<_, _>>()?,
        };
        teams.insert(name.to_owned(), config);
    }
    Ok(teams)
}

fn read_prefix(node: &Node) -> Result<Url, ConfigError> {
    let Name(text) = node.deserialize()?;
    let url = Url::parse(&text).ok().filter(|url| matches!(url.scheme(), "s3" | "http" | "https"));
    url.ok_or_else(|| node.create_error("expected an s3:// or https:// URL"))
}
