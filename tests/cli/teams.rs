//! Teams: membership, priorities, training data, device hours, usage and the audit log.

use serde_json::Value;
use stemloop_client::{Connection, CoordinatorClient, Error as ClientError, Token};
use stemloop_core::audit::AuditOutcome;
use stemloop_store::{Store, StoreUrl};

use crate::support::{TestCluster, TestWorkspace, block_on, get_secret, get_stage, wait_until};

pub const ACCESS_FILE: &str = "
teams:
  vision: {members: [ann], data_readers: [eve], max_priority: 5}
  speech: {members: [ci], data_readers: [ci]}
";
pub const SMALL_RUN: &str = "submit tiny.yaml --set pretrain.pw=16 --set pretrain.epochs=1 --set finetune=false";

pub fn start_cluster(access_file: &str) -> TestCluster {
    let workspace = TestWorkspace::new();
    workspace.write("access.yaml", access_file);
    TestCluster::start(workspace, "--access access.yaml")
}

/// Replaces the access file, and waits until the coordinator has reloaded it for the `reload_count`th time.
fn replace_access_file(cluster: &TestCluster, text: &str, reload_count: usize) {
    cluster.workspace.write("next.yaml", text);
    std::fs::rename(cluster.workspace.path("next.yaml"), cluster.workspace.path("access.yaml")).unwrap();
    cluster.wait_for_audit_records("--action reload", reload_count);
}

#[test]
fn a_submission_needs_a_team_and_a_priority_within_its_limit() {
    let cluster = start_cluster(ACCESS_FILE);
    let submit = |user: &str, arguments: &str| cluster.run_as(user, &format!("{SMALL_RUN} {arguments}"));
    submit("ann", "--set resources.priority=6").expect(4).assert_stderr_contains(&["at most 5 for team vision, got 6"]);
    submit("ann", "--team speech").expect(4).assert_stderr_contains(&["ann is not a member of team speech"]);
    submit("ann", "--set resources.priority=5").expect(0);
    submit("ops", "--set resources.priority=1000").expect(0);
    submit("ops", "--team absent").expect(2).assert_stderr_contains(&["there is no team absent"]);

    replace_access_file(&cluster, "teams: {vision: {members: ann}, speech: {members: ann}}", 1);
    submit("ci", "").expect(4).assert_stderr_contains(&["ci belongs to no team"]);
    submit("ann", "").expect(2).assert_stderr_contains(&["one of the teams speech, vision"]);
    submit("ann", "--team speech").expect(0);
    replace_access_file(&cluster, "teams: {default: {}}", 2);
    submit("ci", "").expect(0);

    let records = cluster.wait_for_audit_records("--action submit", 9);
    let summaries: Vec<String> = records
        .into_iter()
        .map(|record| record.event)
        .map(|event| format!("{} {} {}", event.actor.unwrap(), event.team.unwrap_or_default(), event.outcome))
        .collect();
    let expected = "ann vision refused, ann  refused, ann vision succeeded, ops  succeeded, ops  failed, ci  refused, \
                    ann  failed, ann speech succeeded, ci default succeeded";
    assert_eq!(summaries.join(", "), expected);

    cluster.workspace.write("invalid.yaml", "teams:\n  vision: {shares: 1}\n");
    let output = cluster.workspace.run_stemloop("coordinator --access invalid.yaml").expect(2);
    output.assert_stderr_contains(&["invalid.yaml:2: `teams.vision.shares`: unknown key"]);
}

#[test]
fn training_data_is_readable_only_with_its_teams_permission() {
    let cluster = start_cluster(ACCESS_FILE);
    let _worker = cluster.start_worker();
    let run = cluster.run_as("ann", &format!("{SMALL_RUN} --wait --json")).expect(0).status();
    let store = Store::open(StoreUrl::Local(cluster.workspace.path(".stemloop"))).unwrap();
    let job = block_on(store.runs().read_job(&run.get_attempt_id())).unwrap().unwrap();
    let dataset = job.iter_buckets().flat_map(|bucket| bucket.iter_datasets()).next().unwrap().blob;
    let stage = get_stage(&run, "pretrain");
    let create_client = |user: &str| {
        CoordinatorClient::new(Connection::new(&cluster.address, None, Token::Text(get_secret(user))).unwrap())
    };
    let list_readable_objects = |user: &str| {
        block_on(async {
            let store = create_client(user).open_store().await.unwrap();
            let url = format!("http://{}/api/examples?of={}", cluster.address, stage.key.unwrap());
            let response = reqwest::Client::new().get(url).bearer_auth(get_secret(user)).send().await.unwrap();
            [
                store.blobs().get_blob(stage.weights_sha256.unwrap()).await.is_ok(),
                store.datasets().get_dataset(dataset).await.is_ok(),
                store.stages().read_sample_predictions(stage.key.unwrap()).await.is_ok_and(|samples| samples.is_some()),
                response.status().is_success(),
            ]
        })
    };
    for user in ["ann", "eve", "ops"] {
        assert_eq!(list_readable_objects(user), [true; 4], "{user}");
    }
    assert_eq!(list_readable_objects("ci"), [true, false, false, false]);
    let result = block_on(async { create_client("ci").submit_job(&job, "copy").await });
    std::assert_matches!(result, Err(ClientError::AccessDenied(error)) if error.message.contains("may not read dataset"));
    cluster.run_as("ci", "data splits tiny").expect(4).assert_stderr_contains(&["may not read"]);
    cluster.run_as("ci", "report tiny --output report.html").expect(0);
    assert!(!cluster.workspace.read("report.html").contains(r#""standing":"#));
    cluster.workspace.write("input.fasta", ">a\nGGGAAACCC\n");
    cluster.run_as("ci", "predict --model tiny input.fasta").expect(0);

    // A team that supplies the same records owns them too, and gets the cached stage.
    let second_run = cluster.run_as("ci", &format!("{SMALL_RUN} --wait --json")).expect(0).status();
    assert!(get_stage(&second_run, "pretrain").cached);
    assert_eq!(list_readable_objects("ci"), [true; 4]);
    let get_usage = || cluster.run_as("eve", "usage --json --by team,submitter").expect(0).json::<Vec<Value>>();
    let rows = wait_until(|| format!("{:?}", get_usage()), || Some(get_usage()).filter(|rows| rows.len() == 2));
    let get_seconds = |row: &Value, column: &str| row[column].as_f64().unwrap() * 3600.0;
    assert_eq!([&rows[0]["team"], &rows[0]["submitter"], &rows[1]["team"]], ["speech", "ci", "vision"]);
    assert_eq!(get_seconds(&rows[0], "device_hours"), 0.0);
    assert!((get_seconds(&rows[0], "saved_hours") / run.device_seconds - 1.0).abs() < 1e-6, "{rows:?}");
    assert!((get_seconds(&rows[1], "device_hours") / run.device_seconds - 1.0).abs() < 0.01, "{rows:?} {run:?}");
    let csv = cluster.run_as("eve", "usage --format csv").expect(0).stdout;
    assert!(csv.starts_with("team,submitter,pool,device_hours,saved_hours\nspeech,ci,,0.000000,0.0"), "{csv}");
    assert_eq!(cluster.run_as("eve", "usage --json --until 2020-01-31").expect(0).stdout, "[]\n");
}

#[test]
fn a_team_that_has_used_its_device_hours_trains_no_more_after_a_restart() {
    let mut cluster = start_cluster("teams: {vision: {members: ann, device_hours_per_month: 0.0005}}");
    let _worker = cluster.start_worker();
    let submit_long_run = |cluster: &TestCluster| {
        let output = cluster.run_as("ann", &format!("{SMALL_RUN} --set pretrain.epochs=10000 --wait --json")).expect(1);
        output.assert_stderr_contains(&["team vision has used its 0.0005 device hours"]).status()
    };
    assert!(submit_long_run(&cluster).device_seconds > 0.0);
    cluster.restart();
    assert_eq!(submit_long_run(&cluster).device_seconds, 0.0);
}

#[test]
fn the_audit_log_has_each_change_and_refusal_after_a_kill_and_only_an_admin_reads_it() {
    let mut cluster = TestCluster::start(TestWorkspace::new(), "");
    let _worker = cluster.start_worker();
    let run = cluster.run_as("ann", &format!("{SMALL_RUN} --wait --json --set register=rna")).expect(0).status();
    cluster.run_as("eve", "audit").expect(4);
    cluster.run_as("stranger", "list").expect(4);
    cluster.run_as("ann", "promote rna@1 rna@production").expect(4);
    cluster.run_as("ops", "promote rna@1 rna@production").expect(0);
    let log = cluster.restart();
    assert!(
        log.lines()
            .all(|line| line.get(..20).is_some_and(|time| time.parse::<chrono::DateTime<chrono::Utc>>().is_ok())),
        "{log}"
    );

    let records = cluster.wait_for_audit_records("", 1);
    assert!(records.is_sorted_by_key(|record| record.timestamp_micros));
    let attempt = run.get_attempt_id().to_string();
    for (actor, action, target, outcome) in [
        (Some("ann"), "submit", Some(attempt.as_str()), AuditOutcome::Succeeded),
        (Some("ann"), "end_run", Some(attempt.as_str()), AuditOutcome::Succeeded),
        (Some("ann"), "promote", None, AuditOutcome::Refused),
        (Some("ops"), "promote", Some("rna@production"), AuditOutcome::Succeeded),
        (None, "/stemloop.v1.RunService/ListRuns", None, AuditOutcome::Refused),
    ] {
        let mut events = records.iter().map(|record| &record.event);
        let expected = (actor, action, target, outcome);
        let is_present = events
            .any(|event| (event.actor.as_deref(), &*event.action, event.target.as_deref(), event.outcome) == expected);
        assert!(is_present, "no {expected:?} in {records:#?}");
    }
    let table = cluster.run_as("ops", "audit --actor ann --action end_run").expect(0).stdout;
    assert!(table.lines().count() == 2 && table.contains("done; registered as rna@1"), "{table}");

    let batch_path = block_on(async {
        let connection = Connection::new(&cluster.address, None, Token::Text(get_secret("ops"))).unwrap();
        let store = CoordinatorClient::new(connection).open_store().await.unwrap();
        let path = store.backend().list("audit").await.unwrap().remove(0).path;
        assert!(store.backend().put(&path, "[]".into()).await.is_err() && store.backend().delete(&path).await.is_err());
        path
    });
    assert!(cluster.workspace.path(".stemloop").join(batch_path).exists());
}

#[test]
fn a_forged_cache_entry_does_not_make_the_coordinator_grant_another_teams_dataset() {
    let cluster = start_cluster(ACCESS_FILE);
    cluster.run_as("ann", "submit tiny.yaml --set data.length.max=80 --set finetune=false").expect(0);
    let directory = cluster.workspace.path(".stemloop");
    let list_entries = || -> Vec<_> {
        std::fs::read_dir(directory.join("prepared")).unwrap().map(|entry| entry.unwrap().path()).collect()
    };
    let foreign_entry = list_entries().remove(0);
    cluster.run_as("ci", "submit tiny.yaml").expect(0);
    // `ci` could upload the same bytes.
    std::fs::copy(&foreign_entry, list_entries().into_iter().find(|path| *path != foreign_entry).unwrap()).unwrap();

    let submission = stemloop_client::ExperimentSubmission {
        yaml: cluster.workspace.read("tiny.yaml"),
        files: [("rna.csv.gz".to_owned(), std::fs::read(cluster.workspace.path("rna.csv.gz")).unwrap())].into(),
        ..Default::default()
    };
    let job = block_on(async {
        let connection = Connection::new(&cluster.address, None, Token::Text(get_secret("ci"))).unwrap();
        let attempt = CoordinatorClient::new(connection).submit_experiment(submission).await.unwrap();
        Store::open(StoreUrl::Local(directory.clone())).unwrap().runs().read_job(&attempt).await.unwrap().unwrap()
    });
    assert!(job.iter_buckets().flat_map(|bucket| bucket.iter_datasets()).any(|dataset| dataset.max_length > 80));
}
