//! The `issuers` section of the access file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use stemloop_core::access::Role;
use stemloop_core::suggestion::suggest_closest;
use stemloop_core::transport_security::is_secure_url;
use url::Url;

use super::{TeamConfig, list_named_entries};
use crate::error::ConfigError;
use crate::fields::combinators::{OneOrMany, Unparsed};
use crate::fields::names::Name;
use crate::node::Node;
use crate::value::Value;

/// The principal of a Kubernetes namespace is named `namespace:NAME`, so no issuer may have this name.
pub const NAMESPACE_PRINCIPAL_PREFIX: &str = "namespace";
const DEFAULT_SCOPES: [&str; 4] = ["openid", "profile", "email", "offline_access"];

/// An issuer whose tokens are accepted.
#[derive(Clone, Debug)]
pub struct IssuerConfig {
    /// Its key in the file. Its principals are named `NAME:CLAIM`.
    pub name: String,
    /// The exact value of the `iss` claim.
    pub url: String,
    /// The accepted values of the `aud` claim, which include the client IDs of `sign_in`. It is not empty.
    pub audiences: Vec<String>,
    /// The claim that names a principal. Default: `sub`.
    pub name_claim: String,
    /// The location of its keys; `None` to use discovery.
    pub jwks_url: Option<Url>,
    /// The root certificates for its URLs; `None` for the system's.
    pub ca_path: Option<PathBuf>,
    /// A file with a bearer token for reading its keys, which a Kubernetes API server requires.
    pub token_path: Option<PathBuf>,
    /// The clients with which people sign in; `None` if it only issues workload tokens.
    pub sign_in: Option<SignInConfig>,
    /// The permissions that its tokens get. It is not empty.
    pub rules: Vec<ClaimRule>,
}

/// The OAuth clients of the dashboard and of `stemloop login`.
#[derive(Clone, Debug)]
pub struct SignInConfig {
    /// The dashboard's client.
    pub client_id: String,
    /// A file with that client's secret; `None` for a public client.
    pub client_secret_path: Option<PathBuf>,
    /// The public client of `stemloop login`. Default: `client_id`.
    pub cli_client_id: String,
    /// The scopes to request.
    pub scopes: Vec<String>,
}

/// Grants permissions to the tokens that satisfy all of `conditions`.
#[derive(Clone, Debug)]
pub struct ClaimRule {
    /// It is not empty.
    pub conditions: Vec<ClaimCondition>,
    /// The granted role.
    pub role: Role,
    /// The team to which `role` and `can_read_data` apply.
    pub team: Option<String>,
    /// Whether the team's training data may be read.
    pub can_read_data: bool,
}

/// A condition on one claim.
#[derive(Clone, Debug)]
pub struct ClaimCondition {
    /// The keys that lead to the claim, outermost first.
    pub path: Vec<String>,
    /// The accepted values. A final `*` matches any suffix.
    pub patterns: Vec<String>,
}

#[derive(Deserialize)]
struct IssuerSection {
    url: Name,
    audience: Option<OneOrMany<Name>>,
    name_claim: Option<Name>,
    jwks_url: Option<Name>,
    ca_file: Option<Name>,
    token_file: Option<Name>,
    sign_in: Option<SignInSection>,
    #[expect(dead_code, reason = "it only declares the key, whose items are read with their locations")]
    rules: Option<Unparsed>,
}

#[derive(Deserialize)]
struct SignInSection {
    client_id: Name,
    client_secret_file: Option<Name>,
    cli_client_id: Option<Name>,
    scopes: Option<OneOrMany<Name>>,
}

#[derive(Deserialize)]
struct RuleSection {
    #[expect(dead_code, reason = "it only declares the key, whose entries are read with their locations")]
    claims: Option<Unparsed>,
    role: Name,
    team: Option<Name>,
    read_data: Option<bool>,
}

pub(super) fn read_issuers(
    section: &Node,
    teams: &BTreeMap<String, TeamConfig>,
    base_directory: &Path,
) -> Result<Vec<IssuerConfig>, ConfigError> {
    let mut issuers: Vec<IssuerConfig> = Vec::new();
    for (name, node) in list_named_entries(section)? {
        if name == NAMESPACE_PRINCIPAL_PREFIX {
            return Err(node.create_error("this name is reserved for the principals of Kubernetes namespaces"));
        }
        let issuer = read_issuer(name, &node, teams, base_directory)?;
        if let Some(other) = issuers.iter().find(|other| other.url == issuer.url) {
            return Err(node.get("url").create_error(format!("issuer {} has the same URL", other.name)));
        }
        if let Some(other) = issuers.iter().find(|other| other.sign_in.is_some() && issuer.sign_in.is_some()) {
            return Err(node
                .get("sign_in")
                .create_error(format!("only one issuer may have it, and {} does", other.name)));
        }
        issuers.push(issuer);
    }
    Ok(issuers)
}

fn read_issuer(
    name: &str,
    node: &Node,
    teams: &BTreeMap<String, TeamConfig>,
    base_directory: &Path,
) -> Result<IssuerConfig, ConfigError> {
    let section: IssuerSection = node.deserialize()?;
    let resolve_path = |name: Option<Name>| name.map(|Name(path)| base_directory.join(path));
    let parse_url = |key: &str, text: &str| {
        let url = Url::parse(text).ok().filter(is_secure_url);
        url.ok_or_else(|| {
            node.get(key).create_error("expected an https:// URL, or an http:// URL of a loopback address")
        })
    };
    parse_url("url", &section.url.0)?;
    let sign_in = section.sign_in.map(|sign_in| SignInConfig {
        cli_client_id: sign_in.cli_client_id.map_or_else(|| sign_in.client_id.0.clone(), Name::into_string),
        client_id: sign_in.client_id.0,
        client_secret_path: resolve_path(sign_in.client_secret_file),
        scopes: sign_in
            .scopes
            .map_or_else(|| DEFAULT_SCOPES.map(str::to_owned).into(), |scopes| scopes.map_items(Name::into_string)),
    });
    let mut audiences = section.audience.map(|names| names.map_items(Name::into_string)).unwrap_or_default();
    audiences.extend(sign_in.iter().flat_map(|sign_in| [sign_in.client_id.clone(), sign_in.cli_client_id.clone()]));
    if audiences.is_empty() {
        return Err(node.create_error("it needs `audience` or `sign_in`"));
    }
    let rule_nodes = node.get("rules").list_items();
    if rule_nodes.is_empty() {
        return Err(node.create_error("it needs at least one item in `rules`"));
    }
    Ok(IssuerConfig {
        name: name.to_owned(),
        url: section.url.0,
        audiences,
        name_claim: section.name_claim.map_or_else(|| "sub".to_owned(), Name::into_string),
        jwks_url: section.jwks_url.map(|Name(text)| parse_url("jwks_url", &text)).transpose()?,
        ca_path: resolve_path(section.ca_file),
        token_path: resolve_path(section.token_file),
        sign_in,
        rules: rule_nodes.iter().map(|rule| read_rule(rule, teams)).collect::<Result<_, _>>()?,
    })
}

fn read_rule(node: &Node, teams: &BTreeMap<String, TeamConfig>) -> Result<ClaimRule, ConfigError> {
    let section: RuleSection = node.deserialize()?;
    let role = section.role.0.parse();
    let role =
        role.map_err(|_| node.get("role").create_value_error("viewer, submitter, admin, worker or controller"))?;
    let team = section.team.map(Name::into_string);
    if let Some(name) = team.as_ref().filter(|name| !teams.contains_key(*name)) {
        let names: Vec<&str> = teams.keys().map(String::as_str).collect();
        let suggestion = if names.is_empty() { "add it to `teams`".into() } else { suggest_closest(name, &names) };
        return Err(node.get("team").create_error(format!("unknown team; {suggestion}")));
    }
    let can_read_data = section.read_data.unwrap_or(false);
    if can_read_data && team.is_none() {
        return Err(node.get("read_data").create_error("it needs `team`"));
    }
    // Anyone can get a token from a public issuer such as GitHub, so a rule must never match by omission.
    let claims = node.get("claims");
    if !claims.is_section() {
        return Err(claims.create_value_error("a section with the claims that a token must have"));
    }
    Ok(ClaimRule { conditions: read_conditions(&claims, &[])?, role, team, can_read_data })
}

/// Returns one condition for each leaf under `node`, whose claim has `path`.
fn read_conditions(node: &Node, path: &[String]) -> Result<Vec<ClaimCondition>, ConfigError> {
    let mut conditions = Vec::new();
    if let Some(section) = node.value.as_section() {
        for key in section.keys() {
            conditions.extend(read_conditions(&node.get(key), &[path, std::slice::from_ref(key)].concat())?);
        }
    } else {
        let patterns = node.list_items().iter().map(read_pattern).collect::<Result<Vec<_>, _>>()?;
        conditions.extend((!patterns.is_empty()).then(|| ClaimCondition { path: path.to_vec(), patterns }));
    }
    if conditions.is_empty() { Err(node.create_error("it must not be empty")) } else { Ok(conditions) }
}

fn read_pattern(node: &Node) -> Result<String, ConfigError> {
    let pattern = if let Value::Bool(value) = node.value { value.to_string() } else { node.deserialize::<Name>()?.0 };
    if pattern.strip_suffix('*').unwrap_or(&pattern).contains('*') {
        return Err(node.create_error("`*` may only be the last character"));
    }
    Ok(pattern)
}
