//! Per-base features, from the sources to predictions and gates.

use std::fmt::Write;

use serde_json::Value;
use stemloop_core::random::SplitMix64;
use stemloop_core::status::RunStatus;

use crate::support::{TestWorkspace, list_uncached_stages, list_weights};

const EXPERIMENT: &str = "\
name: probed
data: {sources: [records.csv], features: [SHAPE], dedup: false}
model: {preset: compact, dim: 8, layers: 0, channels: [8], top: 8, blocks: 0}
pretrain: {batch: 8, steps: 120, lr: 0.02, shards: 2}
";
const UNPAIRED_LENGTH: usize = 3;

/// Every sequence has two stems, of which either is paired. Only the feature tells which.
fn generate_records() -> String {
    let mut rng = SplitMix64::new(1);
    let mut table = "id,split,sequence,structure,shape\n".to_owned();
    for index in 0..200 {
        let mut sequence = String::new();
        let mut structure = String::new();
        let paired_index = rng.next_below(2);
        for stem_index in 0..2 {
            let indices: Vec<usize> = (0..5).map(|_| rng.next_below(4)).collect();
            sequence.extend(indices.iter().map(|&index| char::from(b"ACGU"[index])));
            sequence.push_str(&"A".repeat(UNPAIRED_LENGTH));
            sequence.extend(indices.iter().rev().map(|&index| char::from(b"UGCA"[index])));
            structure.push_str(if stem_index == paired_index { "(((((...)))))" } else { "............." });
        }
        let values: Vec<&str> = structure.chars().map(|symbol| if symbol == '.' { "1.2" } else { "0.05" }).collect();
        let split = ["train", "train", "train", "valid", "test"][index % 5];
        writeln!(table, "r{index},{split},{sequence},{structure},{}", values.join(" ")).unwrap();
    }
    table
}

fn create_workspace() -> TestWorkspace {
    let workspace = TestWorkspace::new();
    workspace.write("records.csv", generate_records());
    workspace.write("probed.yaml", EXPERIMENT);
    workspace
}

fn run_experiment(workspace: &TestWorkspace, arguments: &str) -> RunStatus {
    workspace.run_stemloop(&format!("run probed.yaml --json --threads 1 {arguments}")).expect(0).status()
}

fn evaluate_f1(workspace: &TestWorkspace, arguments: &str) -> f64 {
    let report: Value = workspace.run_stemloop(&format!("evaluate --json --split test {arguments}")).expect(0).json();
    report["f1"].as_f64().unwrap()
}

#[test]
fn feature_reaches_training_prediction_export_and_gates() {
    let workspace = create_workspace();
    let run = run_experiment(&workspace, "--set promote=rna@production");
    assert!(run.stages[0].notes.contains(&"200 of 200 records have the feature shape".into()));
    assert_eq!(list_weights(&run_experiment(&workspace, "--workers 2 --store other")), list_weights(&run));
    workspace.run_stemloop("export probed --output probed.safetensors").expect(0);
    let f1 = evaluate_f1(&workspace, "records.csv --model probed.safetensors");
    assert!(f1 > 0.9, "{f1}");

    // The same values in SHAPE files give the same predictions.
    let predict =
        |input: &str| workspace.run_stemloop(&format!("predict {input} --model probed --format csv")).expect(0);
    workspace.run_stemloop("data convert records.csv --format ct --output-dir files").expect(0);
    let output = predict("records.csv");
    assert_eq!(predict("files").stdout, output.stdout);
    assert!(!output.stderr.contains("shape"), "{}", output.stderr);
    let fasta = workspace.run_stemloop("data convert records.csv --format fasta").expect(0);
    workspace.write("plain.fa", fasta.assert_stderr_contains(&["omits per-base features"]).stdout);
    assert_ne!(predict("plain.fa").assert_stderr_contains(&["\"r0\" has no values of `shape`"]).stdout, output.stdout);

    // A challenger without the feature is compared with a champion that receives it.
    let arguments = "run probed.yaml --threads 1 --set data.features=[] --set promote=rna@production --set name=plain";
    workspace.write("gated.yaml", format!("{EXPERIMENT}gates: {{max_drop: 0.1, data: gate.csv}}\n"));
    let test_rows = generate_records().lines().step_by(5).collect::<Vec<_>>().join("\n");
    workspace.write("gate.csv", test_rows);
    workspace.run_stemloop(&arguments.replace("probed.yaml", "gated.yaml")).expect(3);
    run_experiment(&workspace, "--set data.features=[] --set name=plain");
    let plain_f1 = evaluate_f1(&workspace, "records.csv --model plain");
    assert!(plain_f1 < f1 - 0.2, "{plain_f1}, {f1}");
}

#[test]
fn values_are_in_the_cache_key_only_if_the_experiment_reads_them() {
    let workspace = create_workspace();
    let run_briefly =
        |features: &str| run_experiment(&workspace, &format!("--set pretrain.steps=2 --set data.features={features}"));
    let plain = run_briefly("[]");
    assert_eq!(list_uncached_stages(&run_briefly("shape")), ["prepare", "pretrain"]);
    workspace.write("records.csv", generate_records().replacen("1.2", "1.3", 1));
    assert_eq!(list_uncached_stages(&run_briefly("shape")), ["prepare", "pretrain"]);
    let unchanged = run_briefly("[]");
    assert!(list_uncached_stages(&unchanged).is_empty());
    assert_eq!(list_weights(&unchanged), list_weights(&plain));
}

#[test]
fn feature_is_added_to_a_base_model_and_then_inherited() {
    let workspace = create_workspace();
    run_experiment(&workspace, "--set name=plain --set pretrain.steps=2 --set data.features=[]");
    let data = "data: {sources: [records.csv], dedup: false";
    let run_file = |text: String, code| {
        workspace.write("next.yaml", text);
        workspace.run_stemloop("run next.yaml --threads 1").expect(code)
    };
    run_file(format!("{data}, features: [shape]}}\npretrain: {{from: plain}}\nfinetune: {{strategy: top}}"), 2)
        .assert_stderr_contains(&["`data.features`", "no stage would train its weights"]);
    run_file(format!("name: added\n{data}, features: [shape]}}\npretrain: {{from: plain, steps: 2}}"), 0);
    run_file(format!("{data}, features: [dms]}}\npretrain: {{from: added, steps: 2}}"), 2)
        .assert_stderr_contains(&["must start with the features of", "[shape]"]);
    run_file(format!("name: inherited\n{data}}}\npretrain: {{from: added, steps: 2}}"), 0);
    let lineage: Value = workspace.run_stemloop("lineage inherited --json").expect(0).json();
    assert_eq!(lineage["experiment"]["data"]["features"], serde_json::json!(["shape"]));
}

#[test]
fn invalid_feature_names_are_rejected() {
    let workspace = create_workspace();
    for (names, expected) in [
        ("[dms]", "no training record has the feature `dms`"),
        ("[pairs]", "which is not a feature"),
        ("[shape,Shape]", "occurs twice"),
    ] {
        let output = workspace.run_stemloop(&format!("plan probed.yaml --set data.features={names}")).expect(2);
        output.assert_stderr_contains(&["`data.features`", expected]);
    }
}

#[test]
fn data_commands_keep_and_describe_features() {
    let workspace = create_workspace();
    let convert = |arguments: &str| workspace.run_stemloop(&format!("data convert {arguments}")).expect(0).stdout;
    let jsonl = convert("records.csv --format jsonl");
    assert!(jsonl.contains("\"shape\":[1.2,"), "{jsonl}");
    workspace.write("records.jsonl", &jsonl);
    workspace.write("first.fa", ">first\nGGGAAACCC\n");
    workspace.write("converted.csv", convert("first.fa records.jsonl --format csv"));
    assert!(convert("converted.csv --format jsonl").ends_with(&jsonl));

    let stats: Value = workspace.run_stemloop("data stats converted.csv --no-dedup --json").expect(0).json();
    let expected = serde_json::json!({"records": 200, "missing": 0.0, "min": 0.05, "median": 1.2, "max": 1.2});
    assert_eq!(stats["features"]["shape"], expected);

    // The first record with the feature follows the records from which the header is determined.
    workspace.write("many.fa", (0..10_000).map(|index| format!(">{index}\nGAC\n")).collect::<String>());
    let output = workspace.run_stemloop("data convert many.fa records.csv --format csv").expect(2);
    output.assert_stderr_contains(&["give --features shape"]);
    assert!(convert("many.fa records.csv --format csv --features shape").ends_with("]\"\n"));
}
