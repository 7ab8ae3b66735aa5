//! Networks that were exported from PyTorch. `networks/generate.py` writes the archives.

use rustix::process::Signal;
use safetensors::SafeTensors;
use serde_json::{Value, json};
use stemloop_client::{Connection, CoordinatorClient, ExperimentSubmission, Token};
use stemloop_core::Digest;
use stemloop_core::status::RunStatus;
use stemloop_store::layout;

use crate::support::{
    MockServer, TestWorkspace, block_on, format_response, get_repository_root, get_stage, list_uncached_stages,
    list_weights, wait_until,
};

const EXPERIMENT: &str = "\
name: own
data:
  sources: [rna.csv.gz]
  length: {max: 80}
  split: {train: 0.5, valid: 0.2, test: 0.3}
model: {path: masked.pt2}
pretrain: {batch: 12, steps: 6, shards: 3}
";

fn create_workspace() -> TestWorkspace {
    let workspace = TestWorkspace::new();
    for name in ["masked.pt2", "probabilities.pt2", "no_mask.pt2"] {
        std::fs::copy(get_repository_root().join("tests/cli/networks").join(name), workspace.path(name)).unwrap();
    }
    workspace.write("own.yaml", EXPERIMENT);
    workspace.write("one.fa", ">one\nGGGGCAAAAGCCCC\n");
    workspace
}

fn run_experiment(workspace: &TestWorkspace, arguments: &str) -> RunStatus {
    workspace.run_stemloop(&format!("run own.yaml --json --threads 1 {arguments}")).expect(0).status()
}

/// Returns the names of the tensors that differ between two weights in the default store, except new ones.
fn list_changed_tensors(workspace: &TestWorkspace, old_weights: Digest, new_weights: Digest) -> Vec<String> {
    let blobs = [old_weights, new_weights]
        .map(|digest| std::fs::read(workspace.path(".stemloop").join(layout::get_blob_path(digest))).unwrap());
    let [old_tensors, new_tensors] = blobs.each_ref().map(|blob| SafeTensors::deserialize(blob).unwrap());
    let is_changed = |name: &&str| old_tensors.tensor(name).unwrap() != new_tensors.tensor(name).unwrap();
    let mut names: Vec<String> = old_tensors.names().into_iter().filter(is_changed).map(str::to_owned).collect();
    names.sort();
    names
}

fn get_lineage(workspace: &TestWorkspace, reference: &str) -> Value {
    workspace.run_stemloop(&format!("lineage {reference} --json")).expect(0).json()
}

fn get_initial_weights(workspace: &TestWorkspace, reference: &str) -> Digest {
    get_lineage(workspace, reference)["experiment"]["model"]["initial_weights_sha256"]
        .as_str()
        .unwrap()
        .parse()
        .unwrap()
}

#[test]
fn weights_with_dropout_are_identical_for_any_world_size_and_after_a_worker_is_killed() {
    const DURATION: &str = "--set pretrain.steps=70";
    let workspace = create_workspace();
    let expected = list_weights(&run_experiment(&workspace, DURATION));
    for worker_count in [2, 3] {
        let run = run_experiment(&workspace, &format!("{DURATION} --workers {worker_count} --store s{worker_count}"));
        assert_eq!(list_weights(&run), expected);
        assert_eq!(get_stage(&run, "pretrain").sequences_by_worker.len(), worker_count);
    }

    let mut coordinator = workspace.start("coordinator --listen 127.0.0.1:0 --store cluster --checkpoint-every 0.05");
    let address = coordinator.wait_for_log("listening on ").split(',').next().unwrap().to_owned();
    let start_worker = || workspace.start(&format!("worker --coordinator {address} --threads 1"));
    let mut killed_worker = start_worker();
    let mut submit = workspace.start(&format!("submit own.yaml --wait --json --coordinator {address} {DURATION}"));
    let has_checkpoint = || std::fs::read_dir(workspace.path("cluster/checkpoints")).ok()?.next().map(drop);
    wait_until(|| coordinator.read_log(), has_checkpoint);
    killed_worker.signal(Signal::KILL);
    coordinator.wait_for_log("was lost near step");
    assert!(!submit.has_ended());
    let _replacement = start_worker();
    assert_eq!(list_weights(&submit.finish().expect(0).status()), expected);
}

#[test]
fn search_constraint_layer_and_sweep_train_only_the_selected_parameters() {
    let workspace = create_workspace();
    let pretrain = "{batch: 12, steps: 6, loss: weighted_logistic, pw: {search: [8, 16], steps: 2}, freeze: embedding}";
    let finetune = "{families: tRNA, steps: 2, loss: negative_f1, constraint: true, strategy: top}";
    let experiment = EXPERIMENT.replace("{batch: 12, steps: 6, shards: 3}", pretrain);
    workspace.write("own.yaml", format!("{experiment}finetune: {finetune}\n"));
    let run = run_experiment(&workspace, "");
    let pretrained_weights = get_stage(&run, "pretrain").weights_sha256.unwrap();
    assert_eq!(
        list_changed_tensors(&workspace, get_initial_weights(&workspace, "own"), pretrained_weights),
        ["encoder.bias", "encoder.weight", "output.bias", "output.weight"]
    );
    workspace.run_stemloop("predict --model own --family tRNA one.fa").expect(0);

    // The module's own weights are fine-tuned, in a sweep over two archives.
    let experiment = EXPERIMENT.replace("{batch: 12, steps: 6, shards: 3}", "false");
    let finetune = "{families: tRNA, steps: 2, strategy: top, head: 'enc*.weight'}";
    let sweep = "{grid: {model.path: [masked.pt2, probabilities.pt2]}}";
    workspace.write("own.yaml", format!("{experiment}finetune: {finetune}\nsweep: {sweep}\n"));
    let run = run_experiment(&workspace, "--set name=swept");
    let winner = get_stage(&run, &format!("{}/finetune/tRNA", run.trials[0].trial));
    assert_eq!(run.trials[0].settings["model.path"], "probabilities.pt2");
    assert_eq!(
        list_changed_tensors(&workspace, get_initial_weights(&workspace, "swept"), winner.weights_sha256.unwrap()),
        ["encoder.weight"]
    );
}

#[test]
fn model_is_gated_against_another_network_and_survives_gc_and_export() {
    const GATED: &str = "--set promote=rna@production --set gates.max_drop=1";
    let workspace = create_workspace();
    workspace.write("policy.yaml", "gates: [{max_drop: 1, each_family: true}]");
    let first_run = run_experiment(&workspace, &format!("{GATED} --set model.path=probabilities.pt2"));
    assert!(first_run.device_class.unwrap().contains("/libtorch-"));
    workspace.run_stemloop("policy rna@production --file policy.yaml").expect(0);
    let built_in = r#"--set model={"preset":"compact","dim":8,"ffn":8,"channels":[16],"blocks":0}"#;
    // A built-in challenger meets an exported champion, and then the reverse.
    for (arguments, version) in [(built_in, "rna@2"), ("", "rna@3")] {
        let run = run_experiment(&workspace, &format!("{GATED} {arguments}"));
        assert!(run.stages.iter().any(|stage| stage.name.starts_with("champion/")));
        assert_eq!(run.registration.unwrap().version, version);
    }
    let comparison: Value = workspace.run_stemloop("compare rna@2 rna@3 --json").expect(0).json();
    assert!(comparison["settings"]["model.graph_sha256"][1].is_string(), "{comparison}");

    // Only a document with an exported network needs a release that can read one.
    for (reference, expected_version) in [("rna@2", 1), ("rna@3", 2)] {
        let digest = get_lineage(&workspace, reference)["set_sha256"].as_str().unwrap().parse().unwrap();
        let document = workspace.read(&format!(".stemloop/{}", layout::get_lineage_path(digest)));
        assert_eq!(serde_json::from_str::<Value>(&document).unwrap()["version"], expected_version);
    }

    // The archive is not needed again, and `gc` keeps the graph and the initial weights.
    std::fs::remove_file(workspace.path("probabilities.pt2")).unwrap();
    let age_files = workspace.create_tool_command("find", ".stemloop -type f -exec touch -d 2020-01-01 {} +").status();
    assert!(age_files.unwrap().success());
    workspace.run_stemloop("gc").expect(0);
    workspace.run_stemloop("verify rna@1").expect(0);
    let predict = |model: &str| workspace.run_stemloop(&format!("predict --model {model} one.fa")).expect(0).stdout;
    let prediction = predict("rna@1");
    assert!(prediction.contains("((((("), "{prediction}");
    workspace.run_stemloop("export rna@1 --training-sequences --output own.safetensors").expect(0);

    std::fs::remove_dir_all(workspace.path(".stemloop")).unwrap();
    assert_eq!(predict("own.safetensors"), prediction);
    workspace.run_stemloop("evaluate --model own.safetensors --max-length 60 rna.csv.gz").expect(0);
    workspace
        .run_stemloop("plan own.yaml --set pretrain.from=own.safetensors")
        .expect(2)
        .assert_stderr_contains(&["own.yaml:6: `model`: is not the network of"]);
    let child =
        run_experiment(&workspace, "--set model=null --set pretrain.from=own.safetensors --set pretrain.steps=2");
    assert_eq!(list_uncached_stages(&child), ["prepare", "pretrain"]);
}

#[test]
fn plan_measures_memory_and_invalid_networks_are_refused_before_training() {
    let workspace = create_workspace();
    let plan = workspace.run_stemloop("plan own.yaml").expect(0).stdout;
    assert!(plan.contains("/libtorch-") && plan.contains("memory is measured"), "{plan}");

    let cases = [
        ("model.dim=32", ["`model.dim`", "applies only to the built-in network"]),
        ("model.path=maskd.pt2", ["`model.path`", "did you mean `masked.pt2`?"]),
        ("model.path=one.fa", ["`model.path`: one.fa", "not a `.pt2` archive"]),
        ("model.path=.", ["`model.path`", "cannot read ."]),
        ("model.path=no_mask.pt2", ["`model.path`: no_mask.pt2", "padding"]),
        ("pretrain.freeze=[encodr]", ["`pretrain.freeze`", "did you mean `encoder`?"]),
        ("pretrain.freeze=['*']", ["`pretrain.freeze`", "no trainable parameter"]),
        ("finetune.head=output", ["`finetune.head`", "set `strategy: top`"]),
    ];
    for (setting, messages) in cases {
        workspace.run_stemloop(&format!("plan own.yaml --set {setting}")).expect(2).assert_stderr_contains(&messages);
    }
    workspace
        .run_stemloop("plan tiny.yaml --set finetune.freeze=encoder")
        .expect(2)
        .assert_stderr_contains(&["`finetune.freeze`: applies only to a network from `model.path`"]);
    workspace.run_stemloop("run own.yaml --set model.path=no_mask.pt2").expect(2).assert_stderr_contains(&["padding"]);
    assert!(!workspace.path(".stemloop/jobs").exists());
}

#[test]
fn coordinator_reads_only_a_submitted_archive_and_the_worker_checks_it() {
    let workspace = create_workspace();
    let mut coordinator = workspace.start("coordinator --listen 127.0.0.1:0");
    let address = coordinator.wait_for_log("listening on ").split(',').next().unwrap().to_owned();
    let submit_experiment = |names: &[&str]| {
        let read_file = |&name: &&str| (name.to_owned(), std::fs::read(workspace.path(name)).unwrap());
        let submission = ExperimentSubmission {
            yaml: EXPERIMENT.into(),
            overrides: vec!["model.path=no_mask.pt2".into()],
            files: names.iter().map(read_file).collect(),
            ..ExperimentSubmission::default()
        };
        block_on(async {
            let client = CoordinatorClient::new(Connection::new(&address, None, Token::None).unwrap());
            client.submit_experiment(submission).await
        })
    };
    // The archive is in the coordinator's working directory.
    let message = submit_experiment(&["rna.csv.gz"]).unwrap_err().to_string();
    assert!(message.contains("`model.path`: it is not among the files sent"), "{message}");

    submit_experiment(&["rna.csv.gz", "no_mask.pt2"]).unwrap();
    let _worker = workspace.start(&format!("worker --coordinator {address} --threads 1"));
    assert!(coordinator.wait_for_log("the exported network is refused: ").contains("padding"));
}

#[test]
fn registered_version_is_logged_to_mlflow_as_an_export_file() {
    const ARTIFACT_REQUEST: &str = "PUT /api/2.0/mlflow-artifacts/artifacts/7/abc/artifacts/models/rna-1.safetensors ";
    let workspace = create_workspace();
    let artifact_path = workspace.path("artifact.safetensors");
    let server = MockServer::start(move |request| {
        if request.line.starts_with(ARTIFACT_REQUEST) {
            std::fs::write(&artifact_path, &request.body).unwrap();
        }
        let info = json!({"run_id": "abc", "artifact_uri": "mlflow-artifacts:/7/abc/artifacts"});
        format_response("200 OK", json!({"experiment": {"experiment_id": "7"}, "run": {"info": info}}))
    });
    run_experiment(&workspace, &format!("--set register=rna --mlflow {}", server.get_url()));
    workspace.run_stemloop("export rna@1 --output expected.safetensors").expect(0);
    let read_file = |name| std::fs::read(workspace.path(name)).unwrap();
    assert!(read_file("artifact.safetensors") == read_file("expected.safetensors"));
}
