//! Maps the claims of a verified token to a principal.

use serde_json::Value;
use stemloop_config::access::{ClaimCondition, ClaimRule, IssuerConfig};
use stemloop_core::access::Role;
use stemloop_oidc::VerifiedToken;

use super::error::AccessError;
use super::principal::{Credential, Principal};

/// The maximum length of the claim that names a principal, in bytes. OpenID Connect limits `sub` to the same.
const MAX_NAME_LENGTH: usize = 255;

/// Returns the principal with the permissions of every rule of `issuer` that `token` satisfies.
pub(super) fn map_claims(issuer: &IssuerConfig, token: &VerifiedToken) -> Result<Principal, AccessError> {
    let claims = &token.claims;
    let name = claims[&issuer.name_claim].as_str().filter(|name| {
        let is_unverified_email = issuer.name_claim == "email" && claims["email_verified"] == false;
        (1..=MAX_NAME_LENGTH).contains(&name.len()) && !name.contains(char::is_control) && !is_unverified_email
    });
    let name = name.ok_or_else(|| AccessError::InvalidNameClaim(issuer.name_claim.clone()))?;
    let name = format!("{}:{name}", issuer.name);

    let is_satisfied = |rule: &&ClaimRule| rule.conditions.iter().all(|condition| is_condition_met(condition, claims));
    let rules: Vec<&ClaimRule> = issuer.rules.iter().filter(is_satisfied).collect();
    let role = rules.iter().map(|rule| rule.role).reduce(|role, next| if next.includes(role) { next } else { role });
    let Some(role) = role else { return Err(AccessError::NoMatchingRule(name)) };
    let list_teams = |is_granted: fn(&ClaimRule) -> bool| {
        rules.iter().filter(|rule| is_granted(rule)).filter_map(|rule| rule.team.clone()).collect()
    };
    Ok(Principal {
        teams: list_teams(|rule| rule.role.includes(Role::Submitter)),
        data_teams: list_teams(|rule| rule.can_read_data),
        ..Principal::new(Some(name), role, Credential::Jwt { expiry_time: token.expiry_time })
    })
}

/// A claim that is a list needs one matching item.
fn is_condition_met(condition: &ClaimCondition, claims: &Value) -> bool {
    let claim = condition.path.iter().fold(claims, |object, key| &object[key]);
    let matches_pattern = |item: &Value| {
        let text = match item {
            Value::String(text) => text.clone(),
            Value::Bool(_) | Value::Number(_) => item.to_string(),
            _ => return false,
        };
        let is_match =
            |pattern: &String| pattern.strip_suffix('*').map_or(*pattern == text, |prefix| text.starts_with(prefix));
        condition.patterns.iter().any(is_match)
    };
    claim.as_array().map_or_else(|| matches_pattern(claim), |items| items.iter().any(matches_pattern))
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use stemloop_config::access::AccessConfig;

    use super::*;

    const ACCESS_FILE: &str = "
teams: {a: {}, b: {}}
issuers:
  corp:
    url: https://id.test
    audience: stemloop
    name_claim: email
    rules:
      - {claims: {groups: a-readers}, role: viewer, team: a, read_data: true}
      - {claims: {project: {path: b/*}, protected: true}, role: submitter, team: b}
";

    fn describe_principal(mut claims: Value) -> String {
        let config = AccessConfig::parse("access.yaml".as_ref(), ACCESS_FILE).unwrap();
        claims["email"] = "ann@example.com".into();
        match map_claims(&config.issuers[0], &VerifiedToken { claims, expiry_time: Default::default() }) {
            Ok(principal) => format!("{} {:?} {:?}", principal.role, principal.teams, principal.data_teams),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn each_rule_grants_its_role_only_for_its_own_team() {
        let claims = json!({"groups": ["x", "a-readers"], "project": {"path": "b/rna"}, "protected": "true"});
        assert_eq!(describe_principal(claims), r#"submitter {"b"} {"a"}"#);
        assert_eq!(describe_principal(json!({"groups": "a-readers"})), r#"viewer {} {"a"}"#);
    }

    #[test]
    fn a_partial_match_or_an_unverified_email_is_refused() {
        for claims in [
            json!({"project": {"path": "b/rna"}}),
            json!({"project": {"path": "bb/rna"}, "protected": true}),
            json!({"project": "b/rna", "protected": true}),
            json!({"groups": "a-readers-old"}),
        ] {
            assert_eq!(describe_principal(claims), "no rule of the access file grants corp:ann@example.com a role");
        }
        let message = describe_principal(json!({"groups": "a-readers", "email_verified": false}));
        assert!(message.contains("`email` claim"), "{message}");
    }
}
