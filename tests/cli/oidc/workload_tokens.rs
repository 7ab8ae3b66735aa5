//! Tokens that CI systems obtain without a person.

use std::time::UNIX_EPOCH;

use serde_json::{Value, json};

use super::SignInCluster;
use crate::support::{MockServer, ProcessOutput, format_response};

impl SignInCluster {
    /// Returns a token with the claims of a GitHub Actions job, except for `overrides`.
    fn sign_token(&self, signer: &str, overrides: Value) -> String {
        let mut claims =
            json!({"sub": "repo:acme/rna", "aud": "stemloop", "repository": "acme/rna", "ref": "refs/heads/main"});
        claims.as_object_mut().unwrap().extend(overrides.as_object().cloned().unwrap_or_default());
        self.control_provider("sign", json!({"claims": claims, "signer": signer}))
    }

    fn list_runs_with(&self, token: &str) -> ProcessOutput {
        self.start_command("list", &[("STEMLOOP_TOKEN", token)]).finish()
    }
}

#[test]
#[ignore = "make browser"]
fn a_wrong_issuer_audience_signature_algorithm_or_lifetime_is_refused_and_audited() {
    let test = SignInCluster::start();
    let now = UNIX_EPOCH.elapsed().unwrap().as_secs();
    let gitlab_claims =
        json!({"repository": null, "project_path": "acme/rna", "ref_protected": "true", "aud": ["a", "stemloop"]});
    for (signer, claims) in [("RS256", Value::Null), ("ES256", gitlab_claims)] {
        test.list_runs_with(&test.sign_token(signer, claims)).expect(0);
    }
    let cases = [
        ("RS256", json!({"iss": format!("{}/", test.issuer)}), "issuer is not accepted"),
        ("RS256", json!({"aud": "other"}), "audience is not accepted"),
        ("RS256", json!({"aud": null}), "has no `aud`"),
        ("RS256", json!({"exp": now - 60}), "has expired"),
        ("RS256", json!({"exp": null}), "has no `exp`"),
        ("RS256", json!({"nbf": now + 600}), "is in the future"),
        ("RS256", json!({"sub": null}), "`sub` claim"),
        ("RS256", json!({"repository": "acme/rna-fork"}), "no rule of the access file grants corp:repo:acme/rna"),
        ("RS256", json!({"ref": "refs/pull/1/merge"}), "no rule of the access file"),
        ("foreign", Value::Null, "signature"),
        ("RS512", Value::Null, "not that of its key"),
        ("HS256", Value::Null, "its algorithm must be one of"),
        ("none", Value::Null, "is invalid"),
    ];
    let mut tokens = Vec::new();
    for (signer, claims, expected) in &cases {
        tokens.push(test.sign_token(signer, claims.clone()));
        test.list_runs_with(tokens.last().unwrap()).expect(4).assert_stderr_contains(&[expected]);
    }
    let refusals = test.cluster.wait_for_audit_records("--outcome refused", cases.len());
    let stored_text = format!("{refusals:?}{}", test.cluster.coordinator.read_log());
    assert!(tokens.iter().all(|token| !stored_text.contains(token)));
}

#[test]
#[ignore = "make browser"]
fn rotated_keys_apply_at_once_and_cached_keys_outlast_an_outage() {
    let mut test = SignInCluster::start();
    let old_token = test.sign_token("RS256", Value::Null);
    test.list_runs_with(&old_token).expect(0);
    test.control_provider("rotate", json!({}));
    let new_token = test.sign_token("RS256", Value::Null);
    test.list_runs_with(&new_token).expect(0);
    test.list_runs_with(&old_token).expect(4).assert_stderr_contains(&["no key with its `kid`"]);

    test.control_provider("configure", json!({"isDown": true}));
    test.list_runs_with(&new_token).expect(0);
    test.cluster.restart();
    test.list_runs_with(&new_token).expect(4).assert_stderr_contains(&["identity provider", "is unavailable"]);
    test.cluster.run_as("eve", "list").expect(0);
    test.control_provider("configure", json!({"isDown": false}));
    test.list_runs_with(&new_token).expect(0);
}

#[test]
#[ignore = "make browser"]
fn a_github_actions_job_submits_for_its_team_without_a_secret() {
    let test = SignInCluster::start();
    let token = test.sign_token("RS256", Value::Null);
    let runner = MockServer::start(move |request| {
        let is_authorized = request.headers.iter().any(|header| header == "authorization: Bearer job-secret");
        format_response(if is_authorized { "200 OK" } else { "401 Unauthorized" }, json!({"value": token}))
    });
    let url = format!("{}/token?api-version=2.0", runner.get_url());
    let variables = [
        ("STEMLOOP_GITHUB_AUDIENCE", "stemloop"),
        ("ACTIONS_ID_TOKEN_REQUEST_URL", url.as_str()),
        ("ACTIONS_ID_TOKEN_REQUEST_TOKEN", "job-secret"),
    ];
    test.start_command("submit tiny.yaml", &variables).finish().expect(0);
    assert_eq!(runner.count_requests(&["/token?api-version=2.0&audience=stemloop "]), 1);
    let event = test.cluster.wait_for_audit_records("--action submit", 1).remove(0).event;
    assert_eq!((event.actor.as_deref(), event.team.as_deref()), (Some("corp:repo:acme/rna"), Some("vision")));
    test.start_command("list", &variables[..1]).finish().expect(4).assert_stderr_contains(&["id-token: write"]);
}
