//! A store and an export written by commit 17ba987. `tests/fixtures/make-format-1.sh` makes them.

use std::path::Path;

use serde_json::Value;
use stemloop_core::status::RunState;

use crate::records::age_files;
use crate::support::{Process, TestCluster, TestWorkspace, get_repository_root, get_stage};

fn extract_fixture() -> TestWorkspace {
    let workspace = TestWorkspace::new().with_env_var("STEMLOOP_STORE", "store");
    let mut tar = workspace.create_tool_command("tar", "-xzf");
    tar.arg(get_repository_root().join("tests/fixtures/format-1.tar.gz"));
    Process::spawn(tar).finish().expect(0);
    workspace
}

/// Asserts that `actual` has every field of `expected`. Fields with absolute paths are skipped.
fn assert_superset(actual: &Value, expected: &Value, location: &str) {
    match expected {
        Value::Object(fields) => {
            for (key, value) in fields {
                assert_superset(&actual[key], value, &format!("{location}.{key}"));
            }
        }
        Value::Array(items) => {
            assert_eq!(actual.as_array().map(Vec::len), Some(items.len()), "{location}");
            for (index, item) in items.iter().enumerate() {
                assert_superset(&actual[index], item, &format!("{location}[{index}]"));
            }
        }
        Value::String(text) if text.starts_with('/') => {}
        _ => assert_eq!(actual, expected, "{location}"),
    }
}

fn assert_json_output(workspace: &TestWorkspace, command: &str, expected_file: &str) {
    let expected = serde_json::from_str(&workspace.read(&format!("expected/{expected_file}"))).unwrap();
    assert_superset(&workspace.run_stemloop(command).expect(0).json(), &expected, command);
}

fn assert_models_load(workspace: &TestWorkspace) {
    assert_json_output(workspace, "models rna --json", "models.json");
    assert_json_output(workspace, "lineage rna@2 --json", "lineage.json");
    let lineage: Value = workspace.run_stemloop("lineage rna@2 --json").json();
    let parent = lineage["parent"].as_str().unwrap();
    let parent_lineage: Value = workspace.run_stemloop(&format!("lineage {parent} --json")).expect(0).json();
    assert_eq!(parent_lineage["git_commit"], "aaaa111");
    for (model, expected_file) in [("rna@production", "base.dbn"), ("child --family tRNA", "child.dbn")] {
        let predicted = workspace.run_stemloop(&format!("predict --model {model} input.fasta")).expect(0);
        assert_eq!(predicted.stdout, workspace.read(&format!("expected/{expected_file}")), "{model}");
    }
}

#[test]
fn runs_registry_lineage_reports_and_predictions_match_the_recorded_output() {
    let workspace = extract_fixture();
    assert_json_output(&workspace, "list --json", "list.json");
    // The fixture's alias was rolled back after this run, which the status reports in a note.
    let recorded_status = workspace.read("expected/status.json");
    let mut expected_status: Value = serde_json::from_str(&recorded_status).unwrap();
    expected_status["registered"].as_object_mut().unwrap().remove("note");
    expected_status["registered"]["former_alias"] = "rna@production".into();
    assert_superset(&workspace.run_stemloop("status child --json").expect(0).json(), &expected_status, "status");
    assert_eq!(workspace.run_stemloop("logs child").expect(0).stdout, workspace.read("expected/logs.txt"));
    workspace.run_stemloop("report child --output report.html").expect(0);
    assert!(workspace.read("report.html").contains("bbbb222"));
    assert_models_load(&workspace);
    let predicted = workspace.run_stemloop("predict --model export.safetensors input.fasta").expect(0);
    assert_eq!(predicted.stdout, workspace.read("expected/base.dbn"));
}

#[test]
fn pretrain_from_accepts_a_version_an_experiment_name_and_an_export() {
    let workspace = extract_fixture();
    let parent_weights: Value = workspace.run_stemloop("lineage rna@1 --json").expect(0).json();
    for parent in ["rna@1", "base", "export.safetensors"] {
        let overrides = format!("--set pretrain.from={parent} --set promote=null --set gates=null --set name=new");
        workspace.run_stemloop(&format!("run child.yaml {overrides}")).expect(0);
        let lineage: Value = workspace.run_stemloop("lineage new --json").expect(0).json();
        let initial_weights = &lineage["buckets"][0]["base"]["earlier"]["weights"];
        assert!(initial_weights.is_string());
        assert_eq!(initial_weights, &parent_weights["stages"][0]["weights_sha256"], "{parent}");
    }
}

#[test]
fn gc_keeps_what_the_models_need() {
    let workspace = extract_fixture();
    age_files(&workspace.path("store"), 40);
    assert!(workspace.run_stemloop("gc").expect(0).stdout.contains("runs/cancelled-"));
    assert_models_load(&workspace);
    workspace.run_stemloop("delete model base").expect(2).assert_stderr_contains(&["rna@1 (production)"]);
    workspace.run_stemloop("export rna@2 --training-sequences --output again.safetensors").expect(0);
}

#[test]
fn verify_explains_why_it_cannot_reproduce_an_earlier_numerics_version() {
    let verified = extract_fixture().run_stemloop("verify rna@1");
    verified
        .expect(2)
        .assert_stderr_contains(&["rna@1 cannot be reproduced by this build", "trained with numerics version 1"]);
}

#[test]
fn printed_paths_are_in_the_current_store() {
    let workspace = extract_fixture();
    let status = workspace.run_stemloop("status child --json").expect(0).status();
    let lineage: Value = workspace.run_stemloop("lineage rna@2 --json").expect(0).json();
    let stage_model = lineage["stages"][0]["model"].as_str().map(str::to_owned);
    for path in [status.model, status.report, status.stages[1].model.clone(), stage_model].map(Option::unwrap) {
        assert!(Path::new(&path).is_file(), "{path}");
    }
}

#[test]
fn a_coordinator_resumes_the_open_run_in_the_journal() {
    let cluster = TestCluster::start(extract_fixture(), "");
    let _worker = cluster.start_worker();
    cluster.run_as("eve", "logs open --follow").expect(0);
    let status = cluster.run_as("eve", "status open --json").expect(0).status();
    assert_eq!((status.state, get_stage(&status, "pretrain").steps), (RunState::Done, 2));
}
