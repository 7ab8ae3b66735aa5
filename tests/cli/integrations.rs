//! The real Prometheus, TensorBoard and MLflow, and a Python client. `make integrations` installs and runs these.
//! The submodules inject the errors of S3 and MLflow through HTTP servers on loopback, and always run.

mod inference_clients;
mod mlflow;
mod s3;

use serde_json::{Value, json};

use crate::support::{
    Process, ProcessGroup, TestCluster, TestWorkspace, block_on, find_free_address, get_repository_root, get_secret,
    get_stage, get_tool_path, wait_until,
};

const READ_EVENTS: &str = "
import json, sys
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
events = EventAccumulator(sys.argv[1]).Reload()
print(json.dumps({tag: [[e.step, e.value] for e in events.Scalars(tag)] for tag in events.Tags()['scalars']}))";

fn request_json(url: String, body: Option<Value>) -> Option<Value> {
    stemloop_store::install_crypto_provider();
    block_on(async {
        let request = match body {
            Some(body) => {
                reqwest::Client::new().post(url).header("content-type", "application/json").body(body.to_string())
            }
            None => reqwest::Client::new().get(url),
        };
        serde_json::from_slice(&request.send().await.ok()?.bytes().await.ok()?).ok()
    })
}

#[test]
#[ignore = "make integrations"]
fn prometheus_scrapes_a_run_that_a_python_client_submitted() {
    let cluster = TestCluster::start(TestWorkspace::new(), "");
    let (workspace, root, address) = (&cluster.workspace, get_repository_root().display(), find_free_address());
    let example = std::fs::read_to_string(get_repository_root().join("examples/prometheus.yml")).unwrap();
    workspace.write("prometheus.yml", example.replace("127.0.0.1:7470", &cluster.address).replace("15s", "200ms"));
    workspace.write("alerts.yml", std::fs::read(get_repository_root().join("examples/alerts.yml")).unwrap());
    workspace.write("viewer-token", get_secret("eve"));
    let _prometheus = Process::spawn(
        workspace.create_tool_command(get_tool_path("bin/prometheus"), &format!("--web.listen-address={address}")),
    );
    let wait_for_value = |query: &str| {
        let found = || {
            request_json(format!("http://{address}/api/v1/query?query={query}"), None)?["data"]["result"]
                .get(0)
                .cloned()
        };
        wait_until(|| query.to_owned(), found)["value"][1].clone()
    };

    let proto_files = std::fs::read_dir(get_repository_root().join("proto/stemloop/v1")).unwrap();
    let proto_paths: Vec<_> = proto_files.map(|entry| entry.unwrap().path().display().to_string()).collect();
    let generate =
        format!("-m grpc_tools.protoc -I{root}/proto --python_out=. --grpc_python_out=. {}", proto_paths.join(" "));
    Process::spawn(workspace.create_tool_command(get_tool_path("integrations/bin/python"), &generate))
        .finish()
        .expect(0);
    let mut submit = workspace.create_tool_command(
        get_tool_path("integrations/bin/python"),
        &format!("{root}/examples/submit.py tiny.yaml rna.csv.gz"),
    );
    submit
        .env("PYTHONPATH", ".")
        .env("STEMLOOP_COORDINATOR", &cluster.address)
        .env("STEMLOOP_TOKEN", get_secret("ann"));
    let submit = Process::spawn(submit);
    wait_for_value(r#"ALERTS{alertname="StemloopRunsWaitWithNoWorkers"}"#);
    let _worker = cluster.start_worker();
    let attempt = submit.finish().expect(0).stdout;
    let run = cluster.run_as("eve", &format!("status {attempt} --json")).expect(0).status();
    wait_for_value(r#"stemloop_runs_ended_total{state="done"}==1"#);
    assert_eq!(
        wait_for_value("stemloop_steps_total"),
        run.stages.iter().map(|stage| stage.steps).sum::<u64>().to_string()
    );
    assert_eq!((run.submitter.as_str(), &run.run_id), ("ann", &workspace.train("").run_id));

    // Every metric that an alert names is one that exists.
    let rules = workspace.read("alerts.yml");
    for name in rules.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| word.starts_with("stemloop_")) {
        wait_for_value(name);
    }
}

#[test]
#[ignore = "make integrations"]
fn down_alert_triggers_for_an_unreachable_or_undiscovered_coordinator() {
    let workspace = TestWorkspace::new();
    let coordinator_address = find_free_address();
    let mut coordinator = workspace.start(&format!("coordinator --listen {coordinator_address}"));
    coordinator.wait_for_log("listening on");
    let config = json!({
        "global": {"scrape_interval": "1s", "evaluation_interval": "200ms"},
        "rule_files": [get_repository_root().join("examples/alerts.yml")],
        "scrape_configs": [{"job_name": "stemloop", "file_sd_configs": [{"files": ["targets.json"]}]}],
    });
    workspace.write("prometheus.yml", config.to_string());
    workspace.write("targets.json", "[]");
    let address = find_free_address();
    let _prometheus = Process::spawn(
        workspace.create_tool_command(get_tool_path("bin/prometheus"), &format!("--web.listen-address={address}")),
    );
    let wait_for_series = |query: &str| {
        let url = format!("http://{address}/api/v1/query?query={query}");
        wait_until(|| query.to_owned(), || request_json(url.clone(), None)?["data"]["result"].get(0).cloned())
    };
    let alert = r#"ALERTS{alertname="StemloopCoordinatorDown"}"#;

    assert_eq!(wait_for_series(alert)["metric"]["instance"], Value::Null);
    workspace.write("targets.json", json!([{"targets": [coordinator_address]}]).to_string());
    wait_for_series(&format!("up==1 unless on() {alert}"));
    drop(coordinator);
    assert_eq!(wait_for_series(alert)["metric"]["instance"], coordinator_address.to_string());
}

#[test]
#[ignore = "make integrations"]
fn mlflow_and_tensorboard_show_a_sweep_that_ended_while_mlflow_was_down() {
    use std::os::unix::process::CommandExt;
    let address = find_free_address();
    let mut cluster =
        TestCluster::start(TestWorkspace::new(), &format!("--mlflow http://{address} --tensorboard events"));
    let _worker = cluster.start_worker();
    let submit = "submit tiny.yaml --wait --json --set pretrain.pw=16 --set sweep.grid.finetune.lr=[1e-4,1e-3]";
    let run = cluster.run_as("ann", submit).expect(0).status();
    cluster.coordinator.wait_for_log("MLflow: ");

    let server = format!(
        "server --host 127.0.0.1 --port {} --workers 1 --backend-store-uri sqlite:///mlflow.db",
        address.port()
    );
    let mut mlflow = cluster.workspace.create_tool_command(get_tool_path("integrations/bin/mlflow"), &server);
    mlflow.env("MLFLOW_DISABLE_TELEMETRY", "true").env("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false").process_group(0);
    let mlflow = ProcessGroup(Process::spawn(mlflow));
    let api = |path: &str, body| request_json(format!("http://{address}/api/2.0/mlflow/{path}"), body);
    let finished = |after: u64| {
        let experiment =
            api("experiments/get-by-name?experiment_name=tiny", None)?["experiment"]["experiment_id"].clone();
        let runs = api("runs/search", Some(json!({"experiment_ids": [experiment]})))?["runs"].as_array()?.clone();
        let parent = runs.iter().find(|found| found["info"]["run_name"] == run.run_id.0)?.clone();
        (parent["info"]["status"] == "FINISHED" && parent["info"]["end_time"].as_u64()? > after)
            .then_some((parent, runs.len()))
    };
    let (first, _) = wait_until(|| mlflow.0.read_log(), || finished(0));
    // Submitting it again publishes it again, and must add no second copy of anything.
    cluster.run_as("ann", submit).expect(0);
    let (parent, runs) =
        wait_until(|| cluster.coordinator.read_log(), || finished(first["info"]["end_time"].as_u64()?));
    assert!(
        runs == 3
            && parent["data"]["params"].as_array().unwrap().contains(&json!({"key": "pretrain.pw", "value": "16.0"}))
    );

    let expected: Vec<_> =
        get_stage(&run, "pretrain").validations.iter().map(|epoch| (epoch.step, epoch.scores.f1)).collect();
    let path = format!(
        "metrics/get-history?run_id={}&metric_key=pretrain/valid/f1&max_results=99",
        parent["info"]["run_id"].as_str().unwrap()
    );
    let history = api(&path, None).unwrap()["metrics"].as_array().unwrap().clone();
    assert_eq!(
        history.iter().map(|m| (m["step"].as_u64().unwrap(), m["value"].as_f64().unwrap())).collect::<Vec<_>>(),
        expected
    );

    let mut read = cluster.workspace.create_tool_command(get_tool_path("integrations/bin/python"), "-c");
    read.args([READ_EVENTS, &format!("events/{}/pretrain", run.run_id)]);
    let events: Value = Process::spawn(read).finish().expect(0).json();
    assert_eq!(
        events["valid/f1"],
        json!(expected.iter().map(|&(step, f1)| (step, f64::from(f1 as f32))).collect::<Vec<_>>())
    );
    assert_eq!(events["train/loss"].as_array().unwrap().len(), get_stage(&run, "pretrain").loss_curve.len());
}

#[test]
#[ignore = "make integrations"]
fn schema_accepts_the_shipped_experiments_and_rejects_a_misspelled_key() {
    let workspace = TestWorkspace::new();
    workspace.write("schema.json", workspace.run_stemloop("schema").expect(0).stdout);
    workspace.write("bad.yaml", workspace.read("tiny.yaml").replace("epochs", "epoch"));
    let check = |files: &str| {
        Process::spawn(workspace.create_tool_command(
            get_tool_path("integrations/bin/check-jsonschema"),
            &format!("--verbose --schemafile schema.json {files}"),
        ))
        .finish()
    };
    let shipped = std::fs::read_dir(get_repository_root().join("configs"))
        .unwrap()
        .map(|entry| entry.unwrap().path().display().to_string());
    check(&shipped.filter(|path| path.ends_with(".yaml")).collect::<Vec<_>>().join(" ")).expect(0);
    assert!(check("bad.yaml").expect(1).stdout.contains("'epoch' was unexpected"));
}
