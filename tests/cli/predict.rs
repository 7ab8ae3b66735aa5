//! `stemloop predict`, and `evaluate` on a model. The checks share one model, as training it takes most of the time.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use std::sync::mpsc;

use serde_json::Value;

use crate::support::{TestWorkspace, WAIT_TIMEOUT, get_repository_root, get_stage, list_weights};

const TRNA: &str = "GCGGAUUUAGCUCAGUUGGGAGAGCGCCAGACUGAAGAUCUGGAGGUCCUGUGUUCGAUCCACAGAAUUCGCACCA";

#[test]
fn a_trained_model_predicts_and_is_evaluated() {
    let workspace = TestWorkspace::new().with_env_var("STEMLOOP_MODEL", "tiny");
    workspace.write("one.fa", format!(">=one\n{TRNA}\n"));
    workspace.train("--set pretrain.pw=16");

    assert_order_and_batch_independence(&workspace);
    assert_formats_agree(&workspace);
    assert_results_are_streamed(&workspace);
    assert_length_limit_is_enforced(&workspace);
    assert_evaluation_matches_predictions(&workspace);
}

#[test]
fn the_built_in_model_folds_with_no_store_and_can_be_fine_tuned() {
    let workspace = TestWorkspace::new();
    workspace.write("one.fa", format!(">one\n{TRNA}\n"));
    let cloverleaf = "(((((((..((((........)))).(((((.......))))).....(((((.......))))))))))))....";
    assert_eq!(workspace.run_stemloop("predict one.fa").expect(0).stdout, format!(">one\n{TRNA}\n{cloverleaf}\n"));
    assert!(!workspace.path(".stemloop").exists());
    assert!(std::fs::metadata(get_repository_root().join("models/general-1.safetensors")).unwrap().len() <= 10_000_000);
    assert!(workspace.run_stemloop("predict one.fa --model builtin:general@1").expect(0).stdout.contains(cloverleaf));
    for reference in ["builtin:tRNA", "builtin:general@2"] {
        let output = workspace.run_stemloop(&format!("predict one.fa --model {reference}"));
        output.expect(2).assert_stderr_contains(&["up to builtin:general@1"]);
    }

    let run = workspace.train(
        "--set pretrain.from=builtin:general --set model=null --set finetune.families=tRNA --set finetune.steps=1",
    );
    assert!(get_stage(&run, "finetune/tRNA").validations[0].scores.f1 > 0.8);
    assert!(run.stages[0].notes.iter().any(|note| note.contains("would leak")), "{:?}", run.stages[0].notes);
    assert!(workspace.run_stemloop("lineage tiny").expect(0).stdout.contains("builtin:general@1"));
}

#[test]
fn learned_energies_change_the_weights_and_are_inherited_from_a_base_model() {
    let workspace = TestWorkspace::new();
    let settings = "--set model.thermodynamics=true --set pretrain.pw=16 --set pretrain.steps=2 --set finetune=false";
    let [default_weights, learned_weights] = ["turner2004", "learned1"]
        .map(|name| list_weights(&workspace.train(&format!("{settings} --set model.energies={name}"))));
    assert_ne!(default_weights, learned_weights);

    let reuse =
        "--set model.thermodynamics=true --set pretrain.from=tiny --set finetune.families=tRNA --set finetune.steps=1";
    let output = workspace.run_stemloop(&format!("run tiny.yaml {reuse} --set model.energies=turner2004"));
    output.expect(2).assert_stderr_contains(&["is not the network of"]);
    workspace.train(reuse);
    assert!(workspace.run_stemloop("lineage tiny").expect(0).stdout.contains("learned1"));
}

fn assert_order_and_batch_independence(workspace: &TestWorkspace) {
    // More records than one batch holds, of mixed lengths.
    let sequence = |number: usize| &TRNA[..if number == 555 { TRNA.len() } else { 1 + number * 7 % 30 }];
    workspace.write("many.fa", (0..600).map(|number| format!(">{number}\n{}\n", sequence(number))).collect::<String>());
    let csv = workspace.run_stemloop("predict many.fa one.fa --format csv --threshold 0.01").expect(0).stdout;
    let rows: Vec<Vec<&str>> = csv.lines().map(|row| row.split(',').collect()).collect();
    assert_eq!((rows.len(), &rows[0][..]), (602, &["id", "sequence", "structure"][..]));
    for (number, row) in rows[1..=600].iter().enumerate() {
        assert_eq!((row[0], row[1], row[2].len()), (number.to_string().as_str(), sequence(number), row[1].len()));
    }
    assert_eq!(rows[601], ["'=one", TRNA, rows[556][2]]);
}

fn assert_formats_agree(workspace: &TestWorkspace) {
    // Only JSON Lines would name the family of a fine-tuned model.
    let predict = |format: &str| {
        let arguments = format!("predict one.fa --pretrained --threshold 0.01 --format {format}");
        workspace.run_stemloop(&arguments).expect(0).stdout
    };
    let jsonl = predict("jsonl");
    for format in ["dbn", "ct", "bpseq", "csv"] {
        workspace.write("out", predict(format));
        assert_eq!(workspace.run_stemloop("data convert out --format jsonl").expect(0).stdout, jsonl, "{format}");
    }
    let pairs = serde_json::from_str::<Value>(&jsonl).unwrap()["pairs"].as_array().unwrap().clone();
    let probabilities = predict("probabilities");
    assert!(
        !pairs.is_empty() && pairs.iter().all(|pair| probabilities.contains(&format!("one,{},{},", pair[0], pair[1])))
    );
    assert!(predict("svg").contains(&format!("76 bases, {} pairs", pairs.len())));
}

fn assert_results_are_streamed(workspace: &TestWorkspace) {
    let mut child =
        workspace.create_command(&[], "predict -").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut input, output) = (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()));
    let (sender, lines) = mpsc::channel();
    std::thread::spawn(move || output.lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
    write!(input, ">first\nGGGAAACCC\n>second\n").unwrap();
    assert_eq!(lines.recv_timeout(WAIT_TIMEOUT).unwrap(), ">first");
    writeln!(input, "GGGAAAUCC").unwrap();
    drop(input);
    assert!(child.wait().unwrap().success());
    assert_eq!(lines.iter().nth(2).unwrap(), ">second");
}

fn assert_length_limit_is_enforced(workspace: &TestWorkspace) {
    workspace.write("long.fa", format!(">short\nGAC\n>long\n{}\n>last\nGAU\n", "A".repeat(100_001)));
    let refused = workspace
        .run_stemloop("predict long.fa")
        .expect(2)
        .assert_stderr_contains(&["line 3, record \"long\"", "100000 bases"]);
    assert_eq!(refused.stdout, ">short\nGAC\n...\n");
    assert!(workspace.run_stemloop("predict long.fa --skip-invalid").expect(0).stdout.ends_with(">last\nGAU\n...\n"));
}

fn assert_evaluation_matches_predictions(workspace: &TestWorkspace) {
    let sample = workspace.run_stemloop("data convert rna.csv.gz --format csv").expect(0).stdout;
    let rows =
        sample.lines().enumerate().filter(|(index, row)| *index == 0 || (index % 20 == 0 && row.contains(",tRNA,")));
    workspace.write("labels.csv", rows.map(|(_, row)| format!("{row}\n")).collect::<String>());
    workspace.write("folded", workspace.run_stemloop("predict labels.csv --family tRNA").expect(0).stdout);
    let evaluate = |subject: &str| -> Value {
        serde_json::from_str(&workspace.run_stemloop(&format!("evaluate labels.csv --json {subject}")).expect(0).stdout)
            .unwrap()
    };
    let mut model_scores = evaluate("--model tiny --own-family");
    let seen = model_scores["seen_in_training"].take().as_u64().unwrap();
    assert!(0 < seen && seen < model_scores["records"].as_u64().unwrap(), "{seen}");
    assert_eq!(model_scores, evaluate("--predictions folded"));

    let routed = workspace.run_stemloop("predict labels.csv --format jsonl").expect(0);
    let routed = routed.assert_stderr_contains(&["by the \"tRNA\" model"]).stdout;
    let first_prediction = |arguments: &str| {
        let output = workspace.run_stemloop(&format!("predict labels.csv --format jsonl {arguments}")).expect(0);
        output.stdout.lines().next().unwrap().to_owned()
    };
    assert!(routed.starts_with(&first_prediction("--family tRNA")) && routed.contains(r#""family":"tRNA""#));
    assert!(!first_prediction("--pretrained").contains("family"));
}
