//! The chart as a GitOps tool applies it, and its controller, with a real API server, coordinator and workers.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};
use stemloop_core::status::{RunState, RunSummary};

use super::control_plane::{API_SERVER_URL, start_control_plane, write_kubeconfig};
use super::{get_container_arguments, parse_manifests, run_tool};
use crate::support::{
    MockServer, Process, ProcessOutput, TestCluster, TestWorkspace, format_response, get_repository_root, list_weights,
    network, wait_until,
};

const LONG_TRAINING: &str = r#"{"pretrain": {"epochs": 10000, "schedule": "constant"}}"#;

#[test]
#[ignore = "make kubernetes"]
fn experiment_resources_train_through_edits_deletions_and_restarts() {
    if !network::enter_namespaces() {
        return;
    }
    let mut test = ControllerTest::start();
    let workers = [(); 2].map(|()| test.cluster.start_worker());
    test.check_admission();
    test.check_training_and_gates();
    drop(workers);
    test.check_kills_during_submission();
    test.check_edit_and_deletion();
    test.check_service_account_token();
    let _worker = test.cluster.start_worker();
    test.check_schedule();
}

struct ControllerTest {
    cluster: TestCluster,
    manifests: Vec<Value>,
    controller: Option<Process>,
    data_server: MockServer,
    /// While it is set, `data_server` does not respond.
    is_data_blocked: Arc<AtomicBool>,
    _control_plane: [Process; 2],
}

impl ControllerTest {
    fn start() -> Self {
        let workspace = TestWorkspace::new();
        let control_plane = start_control_plane(&workspace);
        let render_chart =
            || run_tool(&workspace, "helm", "template rna CHART -n rna --set controller.enabled=true,tls.enabled=true");
        let manifests = render_chart().expect(0).stdout;
        assert_eq!(manifests, render_chart().stdout);
        workspace.write("manifests.yaml", &manifests);

        let is_data_blocked = Arc::new(AtomicBool::new(false));
        let (records, is_blocked) = (std::fs::read(workspace.path("rna.csv.gz")).unwrap(), is_data_blocked.clone());
        let data_server = MockServer::start(move |_| {
            wait_until(|| "the test".into(), || (!is_blocked.load(Ordering::SeqCst)).then_some(()));
            let response = String::from_utf8(format_response("200 OK", "")).unwrap();
            [response.replace("length: 0", &format!("length: {}", records.len())).as_bytes(), &records].concat()
        });
        let access = json!({
            "teams": {"vision": {"namespaces": "vision", "sources": data_server.get_url(), "max_priority": 5}},
            "issuers": {"cluster": {
                "url": API_SERVER_URL,
                "audience": "stemloop",
                "ca_file": "certificates/apiserver.crt",
                "token_file": "api-token",
                "rules": [{"claims": {"kubernetes.io": {"namespace": "vision"}}, "role": "submitter", "team": "vision"}],
            }},
        });
        workspace.write("access.yaml", access.to_string());
        let mut test = Self {
            cluster: TestCluster::start(workspace, "--access access.yaml"),
            manifests: parse_manifests(&manifests),
            controller: None,
            data_server,
            is_data_blocked,
            _control_plane: control_plane,
        };
        for namespace in ["rna", "vision", "unassigned"] {
            test.run_kubectl(&format!("create namespace {namespace}")).expect(0);
        }
        test.run_kubectl("apply -f manifests.yaml").expect(0);
        test.run_kubectl("wait --for condition=established crd --all").expect(0);
        test.check_secrets_job();

        // Without kube-proxy, the webhook's Service works only if its address is local.
        let service_ip = test.run_kubectl("get service rna-stemloop-controller -n rna -o jsonpath={.spec.clusterIP}");
        network::run_system_command(&format!("ip address add {}/32 dev lo", service_ip.expect(0).stdout));
        test.restart_controller();
        test
    }

    fn run_kubectl(&self, arguments: &str) -> ProcessOutput {
        run_tool(&self.cluster.workspace, "kubectl", arguments)
    }

    /// Starts the container of the workload `rna-stemloop-COMPONENT`, with only its service account's permissions.
    fn start_container(&self, kind: &str, component: &str) -> Process {
        let name = format!("rna-stemloop-{component}");
        let token = self.run_kubectl(&format!("create token {name} -n rna")).expect(0).stdout;
        write_kubeconfig(&self.cluster.workspace, component, token.trim());
        let workload =
            self.manifests.iter().find(|object| object["kind"] == kind && object["metadata"]["name"] == name);
        let mut command = self.cluster.create_command("operator", "");
        command
            .args(get_container_arguments(workload.unwrap()))
            .env("KUBECONFIG", self.cluster.workspace.path(component));
        Process::spawn(command)
    }

    fn restart_controller(&mut self) {
        self.controller = None;
        let mut controller = self.start_container("Deployment", "controller");
        controller.wait_for_log("watching experiments");
        controller.wait_for_log("the admission webhook is active");
        self.controller = Some(controller);
    }

    /// Applies `tiny.yaml` as the resource `NAMESPACE/NAME`, with each section of the JSON `overrides` merged into it.
    fn apply_experiment(&self, namespace: &str, name: &str, overrides: &str) -> ProcessOutput {
        let mut spec: Value = serde_saphyr::from_str(&self.cluster.workspace.read("tiny.yaml")).unwrap();
        spec.as_object_mut().unwrap().remove("name");
        spec["data"]["sources"] = format!("{}/rna.csv.gz", self.data_server.get_url()).into();
        spec["pretrain"]["pw"] = 16.into();
        for (key, value) in serde_json::from_str::<serde_json::Map<_, _>>(overrides).unwrap() {
            match (spec[&key].as_object_mut(), value) {
                (Some(section), Value::Object(entries)) => section.extend(entries),
                (_, value) => spec[&key] = value,
            }
        }
        self.apply_spec(namespace, name, &spec, "")
    }

    fn apply_spec(&self, namespace: &str, name: &str, spec: &Value, flags: &str) -> ProcessOutput {
        let metadata = json!({"name": name, "namespace": namespace});
        let object =
            json!({"apiVersion": "stemloop.dev/v1alpha1", "kind": "Experiment", "metadata": metadata, "spec": spec});
        self.cluster.workspace.write("experiment.json", object.to_string());
        self.run_kubectl(&format!("apply -f experiment.json {flags}"))
    }

    /// Returns the resource's status once `condition`, which has the syntax of `kubectl wait --for`, holds.
    fn wait_for_status(&self, namespace: &str, name: &str, condition: &str) -> Value {
        let wait = self.run_kubectl(&format!("wait experiment/{name} -n {namespace} --timeout 300s --for {condition}"));
        let mut experiment: Value = self.run_kubectl(&format!("get experiment {name} -n {namespace} -o json")).json();
        let log = self.controller.as_ref().map(Process::read_log);
        assert_eq!(wait.code, Some(0), "{condition} in {experiment:#}\n{}", log.unwrap_or_default());
        experiment["status"].take()
    }

    /// Returns the states of the attempts of the experiment `name`, active ones last.
    fn list_attempt_states(&self, name: &str) -> Vec<RunState> {
        let summaries: Vec<RunSummary> = self.cluster.run_as("eve", "list --json").expect(0).json();
        let attempts = summaries.iter().filter(|summary| summary.run_id.0.starts_with(&format!("{name}-")));
        let mut states: Vec<_> = attempts.map(|summary| summary.state).collect();
        states.sort_by_key(|state| !state.is_terminal());
        states
    }

    fn wait_for_attempt_states(&self, name: &str, expected: &[RunState]) {
        let describe = || format!("{expected:?}, not {:?}", self.list_attempt_states(name));
        wait_until(describe, || (self.list_attempt_states(name) == expected).then_some(()));
    }

    fn check_secrets_job(&self) {
        let run_job = || {
            self.start_container("Job", "secrets").finish().expect(0);
            let secrets: Value = self.run_kubectl("get secrets -n rna -o json").expect(0).json();
            [0, 1].map(|index| secrets["items"][index]["data"].clone())
        };
        let [certificate, tokens] = run_job();
        assert!(
            certificate["tls.key"].is_string() && tokens["controller"].is_string() && tokens["ci"] != tokens["admin"]
        );
        self.run_kubectl(r#"patch secret rna-stemloop-tokens -n rna -p {"data":{"ci":null}}"#).expect(0);
        let [new_certificate, new_tokens] = run_job();
        assert_eq!((&new_certificate, &new_tokens["admin"]), (&certificate, &tokens["admin"]));
        assert!(
            new_tokens["ci"].is_string()
                && new_tokens["ci"] != tokens["ci"]
                && new_tokens["tokens"] != tokens["tokens"]
        );
    }

    fn check_admission(&self) {
        // The API server learns of the webhook's certificate asynchronously.
        let invalid_spec = json!({"data": {"sources": "a.csv"}, "pretrain": {"epoch": 1}});
        let apply_invalid_spec = || self.apply_spec("vision", "invalid", &invalid_spec, "--dry-run=server");
        let refusal =
            wait_until(|| "a refusal".into(), || Some(apply_invalid_spec()).filter(|output| output.code == Some(1)));
        refusal.assert_stderr_contains(&["spec.pretrain.epoch: unknown key; did you mean `epochs`?"]);
        for (overrides, expected) in [
            (r#"{"sed": 1}"#, "unknown field \"spec.sed\""),
            (r#"{"resources": {"priority": 1001}}"#, "spec.resources.priority"),
            (r#"{"gates": [{"max_drop": 0.1}]}"#, "spec.gates: `max_drop` needs a champion"),
            (r#"{"schedule": "nightly"}"#, "spec.schedule: expected a cron expression"),
        ] {
            self.apply_experiment("vision", "invalid", overrides).expect(1).assert_stderr_contains(&[expected]);
        }

        // The schema must neither refuse nor prune anything that a valid file has.
        let entries =
            std::fs::read_dir(get_repository_root().join("configs")).unwrap().map(|entry| entry.unwrap().path());
        for path in entries.filter(|path| path.extension().is_some_and(|extension| extension == "yaml")) {
            let spec: Value = serde_saphyr::from_str(&std::fs::read_to_string(&path).unwrap()).unwrap();
            let stored: Value =
                self.apply_spec("vision", "example", &spec, "--dry-run=server -o json").expect(0).json();
            let normalize_numbers =
                |spec: &Value| spec.to_string().replace(".0,", ",").replace(".0}", "}").replace(".0]", "]");
            assert_eq!(normalize_numbers(&stored["spec"]), normalize_numbers(&spec), "{}", path.display());
        }

        for (namespace, overrides, expected) in [
            ("unassigned", "{}", "namespace:unassigned belongs to no team"),
            ("vision", r#"{"resources": {"priority": 6}}"#, "at most 5 for team vision"),
        ] {
            self.apply_experiment(namespace, "refused", overrides).expect(0);
            let status = self.wait_for_status(namespace, "refused", "condition=Failed");
            assert!(status["state"] == "Refused" && status["conditions"].to_string().contains(expected), "{status}");
        }
    }

    fn check_training_and_gates(&mut self) {
        self.apply_experiment("vision", "tiny", r#"{"register": "rna"}"#).expect(0);
        self.wait_for_status("vision", "tiny", "jsonpath={.status.attempt}");
        self.cluster.restart();
        let status = self.wait_for_status("vision", "tiny", "condition=Succeeded");
        let attempt = status["attempt"].as_str().unwrap();
        let run = self.cluster.run_as("eve", &format!("status {attempt} --json")).expect(0).status();
        assert_eq!(
            list_weights(&run),
            list_weights(&self.cluster.workspace.train("--store local --set pretrain.pw=16"))
        );
        assert_eq!([&status["version"], &status["progress"]], ["rna@1", "3/3 (100%)"]);
        assert!((status["validF1"].as_f64().unwrap() - run.to_summary().valid_f1.unwrap()).abs() < 1e-4);
        let usage = self.cluster.run_as("eve", "usage --format csv").expect(0).stdout;
        assert!(usage.contains("\nvision,namespace:vision,,"), "{usage}");

        self.apply_experiment("vision", "tiny", r#"{"register": "rna", "gates": [{"min": 0.999}]}"#).expect(0);
        let status = self.wait_for_status("vision", "tiny", "condition=Failed");
        assert_eq!((&status["state"], &status["version"]), (&json!("GateFailed"), &Value::Null));
        assert_eq!(
            (&status["gates"][0]["gate"], &status["gates"][0]["passed"]),
            (&json!("valid.f1 >= 0.999"), &json!(false))
        );
    }

    fn check_kills_during_submission(&mut self) {
        let request_count = self.data_server.count_requests(&[]);
        self.is_data_blocked.store(true, Ordering::SeqCst);
        self.apply_experiment("vision", "killed", LONG_TRAINING).expect(0);
        wait_until(|| "a download".into(), || (self.data_server.count_requests(&[]) > request_count).then_some(()));
        // The suspended controller cannot record the attempt that the coordinator then creates.
        self.controller.as_mut().unwrap().signal(Signal::STOP);
        self.is_data_blocked.store(false, Ordering::SeqCst);
        self.wait_for_attempt_states("killed", &[RunState::Waiting]);
        self.controller = None;
        // An attempt that has ended is not joined, so only the request ID prevents a second one.
        self.cluster.run_as("ops", "cancel killed").expect(0);
        self.cluster.restart();
        assert_eq!(self.wait_for_status("vision", "killed", "condition=Reconciling")["attempt"], Value::Null);
        self.restart_controller();
        assert_eq!(self.wait_for_status("vision", "killed", "condition=Failed")["state"], "Cancelled");
        assert_eq!(self.list_attempt_states("killed"), [RunState::Cancelled]);
    }

    fn check_edit_and_deletion(&mut self) {
        self.apply_experiment("vision", "edited", LONG_TRAINING).expect(0);
        self.wait_for_status("vision", "edited", "jsonpath={.status.state}=Waiting");
        self.apply_experiment("vision", "edited", r#"{"seed": 2}"#).expect(0);
        self.wait_for_attempt_states("edited", &[RunState::Cancelled, RunState::Waiting]);
        self.controller = None;
        self.run_kubectl("delete experiment edited -n vision --wait=false").expect(0);
        self.apply_experiment("vision", "unchecked", r#"{"pretrain": {"epoch": 1}}"#).expect(0);
        self.restart_controller();
        self.run_kubectl("wait experiment/edited -n vision --for delete --timeout 300s").expect(0);
        self.wait_for_attempt_states("edited", &[RunState::Cancelled; 2]);
        assert_eq!(self.wait_for_status("vision", "unchecked", "condition=Failed")["state"], "InvalidSpec");
    }

    fn check_service_account_token(&self) {
        let workspace = &self.cluster.workspace;
        workspace.write("api-token", self.run_kubectl("create token rna-stemloop -n rna").expect(0).stdout);
        self.run_kubectl("create serviceaccount trainer -n vision").expect(0);
        for (arguments, expected_code) in [
            ("trainer -n vision --audience stemloop", 0),
            ("trainer -n vision", 4),
            ("rna-stemloop -n rna --audience stemloop", 4),
        ] {
            workspace.write("token", self.run_kubectl(&format!("create token {arguments}")).expect(0).stdout);
            self.cluster.run_as("nobody", "list --token-file token").expect(expected_code);
        }
    }

    fn check_schedule(&self) {
        self.apply_experiment("vision", "nightly", r#"{"schedule": "*/3 * * * * *", "timeZone": "Asia/Tokyo"}"#)
            .expect(0);
        let count_done =
            || self.list_attempt_states("nightly").into_iter().filter(|state| *state == RunState::Done).count();
        wait_until(
            || format!("{:?}", self.list_attempt_states("nightly")),
            || {
                std::thread::sleep(Duration::from_millis(300));
                (count_done() >= 2).then_some(())
            },
        );
        self.wait_for_status("vision", "nightly", "jsonpath={.status.nextScheduleTime}");
    }
}
