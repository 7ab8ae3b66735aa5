//! Automatic family routing, with a classifier that a real run has trained.

use serde_json::Value;

use crate::support::{TestCluster, TestWorkspace};

/// Yeast tRNA-Phe, and a sequence of the same length from no family.
const FASTA: &str = "\
>phe
GCGGAUUUAGCUCAGUUGGGAGAGCGCCAGACUGAAGAUCUGGAGGUCCUGUGUUCGAUCCACAGAAUUCGCACCA
>other
AUAUCCGAAUUGCAUUAAGCCAUAUACGGCAUUUAACGAUUGCCAUAAAUGCUAUACCGUUAUAGCAAUCGUAUUC
";

fn list_families(jsonl: &str) -> Vec<Value> {
    jsonl.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["family"].clone()).collect()
}

#[test]
fn sequence_without_a_family_gets_its_model_from_the_registry_a_file_and_workers() {
    let cluster = TestCluster::start(TestWorkspace::new(), "");
    let workspace = &cluster.workspace;
    let _worker = cluster.start_worker();
    let submit = "submit tiny.yaml --wait --set pretrain.pw=16 --set promote=rna@production";
    cluster.run_as("ann", submit).expect(0);
    workspace.write("two.fa", FASTA);
    let predict = |arguments: &str| {
        cluster.run_as("ann", &format!("predict --format jsonl --threshold 0.01 --model {arguments}")).expect(0)
    };
    let automatic = predict("rna@production two.fa").assert_stderr_contains(&["1 by the \"tRNA\" model"]).stdout;
    assert_eq!(list_families(&automatic), [Value::from("tRNA"), Value::Null]);
    let [finetuned, pretrained] =
        ["--family tRNA", "--pretrained"].map(|flag| predict(&format!("rna@production two.fa {flag}")).stdout);
    assert_eq!(automatic.lines().next(), finetuned.lines().next());
    assert_eq!(automatic.lines().last(), pretrained.lines().last());

    cluster.run_as("eve", "export rna@production --output model.safetensors").expect(0);
    assert_eq!(predict("model.safetensors two.fa").stdout, automatic);
    assert_eq!(predict("rna@production two.fa --distributed").stdout, automatic);

    std::fs::create_dir(workspace.path("inputs")).unwrap();
    workspace.write("inputs/two.fa", FASTA);
    assert_eq!(predict("rna@production inputs").stdout, automatic);

    // A stated family takes precedence, even one without a model.
    let trna = FASTA.lines().nth(1).unwrap();
    workspace.write("stated.csv", format!("id,family,sequence\na,Vault,{trna}\nb,U1,{trna}\nc,,{trna}\n"));
    let stated = predict("rna@production stated.csv").stdout;
    assert_eq!(list_families(&stated), [Value::from("Vault"), Value::Null, Value::from("tRNA")]);
    assert_eq!(predict("rna@production stated.csv --distributed").stdout, stated);
}
