//! The access file.

use stemloop_config::access::AccessConfig;

fn parse_access_file(text: &str) -> Result<AccessConfig, String> {
    AccessConfig::parse("etc/access.yaml".as_ref(), text).map_err(|error| error.to_string())
}

#[test]
fn teams_without_a_share_divide_the_remainder_equally() {
    let config = parse_access_file("teams: {a: {share: 0.5, max_priority: 7}, b: {members: ann}, c: {}}").unwrap();
    let settings: Vec<_> = config.teams.values().map(|team| (team.limits.share, team.max_priority)).collect();
    assert_eq!(settings, [(0.5, 7), (0.25, 0), (0.25, 0)]);
}

#[test]
fn nested_claims_become_paths_and_client_ids_become_audiences() {
    let text = "issuers:\n  corp:\n    url: https://id.test\n    sign_in: {client_id: web, cli_client_id: cli, client_secret_file: secret}\n    \
                rules: [{claims: {kubernetes.io: {namespace: [a, b*]}, verified: true}, role: viewer}]";
    let issuer = parse_access_file(text).unwrap().issuers.remove(0);
    assert_eq!(issuer.audiences, ["web", "cli"]);
    assert_eq!(issuer.sign_in.unwrap().client_secret_path.unwrap(), std::path::Path::new("etc/secret"));
    let conditions = &issuer.rules[0].conditions;
    assert_eq!(conditions[0].path, ["kubernetes.io", "namespace"]);
    assert_eq!(conditions[0].patterns, ["a", "b*"]);
    assert_eq!(conditions[1].patterns, ["true"]);
}

#[test]
fn invalid_settings_are_reported_with_their_key() {
    let format_issuer =
        |rule: &str| format!("issuers: {{ci: {{url: 'https://id.test', audience: a, rules: [{rule}]}}}}");
    for (text, expected) in [
        ("team: {}".to_owned(), "`team`: unknown key; did you mean `teams`?"),
        ("teams: [a]".into(), "`teams`: expected a section"),
        ("teams: {a: {share: 0.7}, b: {share: 0.7}}".into(), "at most 1, got 1.4"),
        ("teams: {a: {share: 1}, b: {}}".into(), "`teams.b`: the other teams'"),
        ("teams: {a: {namespaces: x}, b: {namespaces: x}}".into(), "`x` already belongs to team a"),
        ("teams: {a: {sources: /data}}".into(), "`teams.a.sources`: expected an s3://"),
        ("issuers: {ci: {url: 'http://id.test'}}".into(), "`issuers.ci.url`: expected an https:// URL"),
        ("issuers: {ci: {url: 'https://id.test'}}".into(), "needs `audience` or `sign_in`"),
        (format_issuer("{role: admin}"), "`issuers.ci.rules.0.claims`: expected a section"),
        (format_issuer("{claims: {}, role: admin}"), "must not be empty"),
        (
            format_issuer("{claims: {sub: a, repository: null}, role: admin}"),
            "claims.repository`: it must not be empty",
        ),
        (format_issuer("{claims: {sub: '*a'}, role: admin}"), "`*` may only be the last character"),
        (format_issuer("{claims: {sub: a}, role: root}"), "expected viewer, submitter"),
        (format_issuer("{claims: {sub: a}, role: viewer, team: x}"), "unknown team"),
        (format_issuer("{claims: {sub: a}, role: viewer, read_data: true}"), "it needs `team`"),
    ] {
        let message = parse_access_file(&text).unwrap_err();
        assert!(message.starts_with("etc/access.yaml:1: ") && message.contains(expected), "{text}: {message}");
    }
}
