//! `stemloop data`, and `evaluate` on another tool's predictions.

use serde_json::{Value, json};

use crate::support::TestWorkspace;

#[test]
fn the_sample_goes_through_each_format_and_back_unchanged() {
    let workspace = TestWorkspace::new();
    let as_dbn = |file: &str| workspace.run_stemloop(&format!("data convert {file}")).expect(0).stdout;
    let original = as_dbn("rna.csv.gz");
    assert_eq!(original.lines().count(), 3 * 1268);
    for format in ["dbn", "ct", "bpseq", "csv", "jsonl"] {
        workspace.write(
            "copy",
            workspace.run_stemloop(&format!("data convert rna.csv.gz --format {format}")).expect(0).stdout,
        );
        assert!(as_dbn("copy") == original, "{format}");
    }
}

#[test]
fn invalid_record_stops_the_command_unless_skip_invalid_is_set() {
    let workspace = TestWorkspace::new();
    workspace.write("in.dbn", ">open\nGAAAC\n((..)\n>fine\ngatc\n");
    workspace
        .run_stemloop("data convert in.dbn")
        .expect(2)
        .assert_stderr_contains(&["in.dbn, line 3, record \"open\""]);
    let skipping = workspace.run_stemloop("data convert in.dbn --skip-invalid --format jsonl").expect(0);
    assert_eq!(skipping.stdout, "{\"id\":\"fine\",\"sequence\":\"GAUC\",\"pairs\":null}\n");
    skipping.assert_stderr_contains(&["record \"open\"", "records skipped: 1"]);
    assert_eq!(workspace.run_stemloop("data convert rna.csv.gz none.fa").expect(2).stdout, "");
    workspace
        .run_stemloop("data convert in.dbn --skip-invalid --format ct")
        .expect(2)
        .assert_stderr_contains(&["has no structure"]);
}

#[test]
fn each_record_gets_a_file_inside_the_output_directory() {
    let workspace = TestWorkspace::new();
    workspace.write("in.dbn", ">../up\nGAAAC\n(...)\n>../up\nGAAAU\n.....\n");
    workspace.run_stemloop("data convert in.dbn --format svg").expect(2).assert_stderr_contains(&["--output-dir"]);
    workspace.run_stemloop("data convert in.dbn --format csv --output-dir out --family pins").expect(0);
    let written = |name: &str| std::fs::read_to_string(workspace.path("out").join(name)).unwrap();
    assert_eq!(written("000001____up.csv"), "id,family,split,sequence,structure\n../up,pins,,GAAAC,(...)\n");
    assert!(written("000002____up.csv").ends_with("GAAAU,.....\n"));
}

#[test]
fn dedup_keeps_the_longer_of_two_near_duplicates_in_input_order() {
    let workspace = TestWorkspace::new();
    let (long, near) = ("GGGCUAUUAGCUCAGUUGGUUAGAGCGCACCCCUGAUAAG", "GGGCUAUAAGCUCAGUAGGUUAGAGCGGACCCCUGA");
    workspace.write("in.fa", format!(">near\n{near}\n>other\nACACAUUGCAAUCGGAUCAAC\n>long\n{long}\n"));
    let kept = |identity: &str| -> Vec<String> {
        let csv =
            workspace.run_stemloop(&format!("data dedup in.fa --identity {identity} --format csv")).expect(0).stdout;
        csv.lines().skip(1).map(|row| row.split(',').next().unwrap().to_owned()).collect()
    };
    assert_eq!(kept("0.8"), ["other", "long"]);
    assert_eq!(kept("0.95"), ["near", "other", "long"]);
    workspace.write("test.fa", format!(">test\n{near}\n"));
    let non_redundant =
        workspace.run_stemloop("data dedup in.fa in.fa --against test.fa --format fasta").expect(0).stdout;
    assert_eq!(non_redundant, ">other\nACACAUUGCAAUCGGAUCAAC\n".repeat(2));
    workspace.run_stemloop("data dedup in.fa --identity 80").expect(2).assert_stderr_contains(&["from 0.75 to 1"]);
}

#[test]
fn stats_report_dropped_records_by_reason() {
    let workspace = TestWorkspace::new();
    workspace
        .write("in.csv", "family,sequence,structure\na,GGAACC,([..)]\na,GGAACC,......\nb,GAAAAAAC,(......)\nb,G,(\n");
    let command = "data stats in.csv --max-length 7 --skip-invalid";
    let stats: Value =
        serde_json::from_str(&workspace.run_stemloop(&format!("{command} --json")).expect(0).stdout).unwrap();
    assert_eq!([&stats["all"]["records"], &stats["families"]["a"]["with_pseudoknot"], &stats["skipped"]], [3, 1, 1]);
    assert_eq!(stats["prepared"]["dropped"], json!({"near_copy": 1, "too_long": 1}));
    assert!(workspace.run_stemloop(command).expect(0).stdout.contains("dropped: 1 too long, 1 near-duplicates"));
}

#[test]
fn another_tools_predictions_are_scored_against_the_chosen_labels() {
    let workspace = TestWorkspace::new();
    let labels = "id,split,sequence,structure\na,test,GGAAACC,((...))\nb,test,GAAAC,(...)\nc,train,GAAAU,(...)\n";
    workspace.write("labels.csv", labels);
    workspace.write("fold.txt", ">c\nGAAAU\n(...) (-0.10)\n>a\nGGAAACC\n(.....) (-0.20)\n");
    let scored = workspace.run_stemloop("evaluate labels.csv --predictions fold.txt --split test --json").expect(0);
    let scores: Value = serde_json::from_str(&scored.stdout).unwrap();
    assert_eq!([&scores["records"], &scores["missing"]], [2, 1]);
    assert_eq!([&scores["precision"], &scores["recall"], &scores["f1"]], [0.5, 0.25, 1.0 / 3.0]);

    workspace.write("other.txt", ">a\nGGAAAUU\n.......\n");
    workspace
        .run_stemloop("evaluate labels.csv --predictions other.txt")
        .expect(2)
        .assert_stderr_contains(&["a different sequence"]);
    workspace
        .run_stemloop("evaluate labels.csv --predictions fold.txt --split valid")
        .expect(2)
        .assert_stderr_contains(&["none of the 3"]);
}

/// Writes `plan.yaml`, and returns the header and the first 60 tRNA rows of the sample as `sequence,structure`.
fn create_plan_inputs(workspace: &TestWorkspace) -> (&'static str, Vec<String>) {
    workspace.write("plan.yaml", "data: {sources: [a.csv]}\nmodel: compact\npretrain: {steps: 2, batch: 2}\n");
    let csv = workspace.run_stemloop("data convert rna.csv.gz --format csv").expect(0).stdout;
    let rows = csv.lines().filter_map(|row| Some(format!("{}\n", row.split_once(",tRNA,,")?.1)));
    ("sequence,structure\n", rows.take(60).collect())
}

#[test]
fn the_plan_is_independent_of_the_order_of_rows_and_sources() {
    let workspace = TestWorkspace::new();
    let (header, mut rows) = create_plan_inputs(&workspace);
    workspace.write("a.csv", format!("{header}{}", rows.concat()));
    rows.reverse();
    workspace.write("b.csv", format!("{header}{}", rows[..25].concat()));
    workspace.write("c.csv", format!("{header}{}", rows[25..].concat()));
    let get_plan =
        |sources| workspace.run_stemloop(&format!("plan plan.yaml --set data.sources={sources}")).expect(0).stdout;
    let expected = get_plan("a.csv");
    assert_eq!(get_plan("[b.csv,c.csv]"), expected);
    assert_eq!(get_plan("[c.csv,b.csv]"), expected);
    assert_ne!(get_plan("c.csv").lines().next(), expected.lines().next());
}

#[test]
fn sources_get_splits_from_their_names_and_keys() {
    let workspace = TestWorkspace::new();
    let (header, rows) = create_plan_inputs(&workspace);
    std::fs::create_dir(workspace.path("TS1")).unwrap();
    for (names, rows) in
        [(&["train.csv", "a.csv"][..], &rows[..40]), (&["test.csv", "b.csv", "TS1/b.csv"], &rows[40..])]
    {
        names.iter().for_each(|name| workspace.write(name, format!("{header}{}", rows.concat())));
    }
    let get_plan = |sources: &str| {
        workspace.write("plan.yaml", format!("data: {{sources: {sources}, dedup: false}}\nmodel: compact\n"));
        workspace.run_stemloop("plan plan.yaml").expect(0).stdout
    };
    for sources in [
        "[train.csv, test.csv]",
        "[train.csv, TS1]",
        "[train.csv, TS1/b.csv]",
        "[{path: a.csv, split: train}, {path: b.csv, split: test}]",
    ] {
        assert!(get_plan(sources).contains("40 train, 0 valid, 20 test"), "{sources}");
    }
    assert_eq!(get_plan("train.csv"), get_plan("a.csv"), "a lone train.csv is split by hash");
}

#[test]
fn dedup_keeps_the_same_records_in_any_input_order() {
    let workspace = TestWorkspace::new();
    workspace.write("a.fa", ">a\nGGGCUAUUAGCUCAGUUGGUUAGAGCGCACCC\n");
    workspace.write("b.fa", ">b\nGGGCUAUUAGCUCAGAUGGUUAGAGCGCACCC\n");
    let forward = workspace.run_stemloop("data dedup a.fa b.fa").expect(0).stdout;
    assert_eq!(forward.lines().count(), 2);
    assert_eq!(workspace.run_stemloop("data dedup b.fa a.fa").expect(0).stdout, forward);
}

#[test]
fn evaluate_matches_the_titles_that_other_programs_write() {
    let workspace = TestWorkspace::new();
    workspace.write("label.dbn", ">stem1 a description\nGCGAAAGC\n((....))\n");
    let ct = workspace.run_stemloop("data convert label.dbn --format ct").expect(0).stdout;
    let (_, rows) = ct.split_once('\n').unwrap();
    for header in [
        "    8  ENERGY = -1.1  stem1 a description",
        "8\t\tstem1\t\tSPOT-RNA output\n",
        "    8 ENERGY = 0.0 [stem1] -- secondary structure derived by DSSR",
        "SFOLD of:  [initially -1.10]    Ensemble Centroid Check: 0 from: 1 to: 8\nLength:  8 Energy:  -1.10 ..",
        "8",
    ] {
        workspace.write("prediction.ct", format!("{header}\n{rows}"));
        let scored = workspace.run_stemloop("evaluate label.dbn --predictions prediction.ct --json").expect(0);
        assert_eq!(serde_json::from_str::<Value>(&scored.stdout).unwrap()["f1"], 1.0, "{header}");
    }
}

#[test]
fn splits_lists_each_record_of_a_run_once_and_reproduces_its_test_score() {
    let workspace = TestWorkspace::new();
    let run = workspace.train("--set pretrain.pw=16 --set pretrain.epochs=1");
    let table = workspace.run_stemloop("data splits tiny").expect(0).stdout;
    let count_rows = |split: &str| table.lines().filter(|line| line.split(',').nth(2) == Some(split)).count();
    let stage = crate::support::get_stage(&run, "pretrain");
    let [valid, test] = [stage.metrics.valid, stage.metrics.test].map(Option::unwrap);
    assert!(table.starts_with("id,family,split,sequence,structure\n"));
    assert_eq!([count_rows("valid") as u64, count_rows("test") as u64], [valid.record_count, test.record_count]);

    workspace.run_stemloop("data splits tiny --split test --output test.csv").expect(0);
    let compute_f1 = |flags: &str| {
        let output = workspace.run_stemloop(&format!("evaluate test.csv --model tiny --pretrained --json {flags}"));
        output.expect(0).json::<serde_json::Value>()["f1"].as_f64().unwrap()
    };
    let exact_f1 = compute_f1("");
    assert!((exact_f1 - test.f1).abs() < 2e-3, "{exact_f1} against {test:?}");
    assert!(compute_f1("--tolerance 1") > exact_f1 && compute_f1("--canonical-only") > exact_f1);
    workspace.run_stemloop("data splits absent").expect(2);
}
