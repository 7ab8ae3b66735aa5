//! The `extends` and `tags` keys.

use std::io;
use std::path::Path;

use serde_json::json;
use stemloop_config::{ConfigError, ExperimentFile, flatten_experiment};
use stemloop_core::experiment_config::PretrainMode;

use crate::parse_file;

const BASE: &str =
    "data:\n  sources: [rna.csv]\nmodel: compact\npretrain:\n  lr: 0.5\n  batch: 3\nfinetune: {lr: 0.25}\n";

/// Parses `text` as `jobs/x.yaml`. `base_files` has the path and the text of each other file.
fn parse_with_files(text: &str, base_files: &[(&str, &str)]) -> Result<ExperimentFile, ConfigError> {
    let read_file = |path: &Path| {
        let found = base_files.iter().find(|(name, _)| Path::new(name) == path);
        found.map(|(_, text)| text.to_string()).ok_or_else(|| io::ErrorKind::NotFound.into())
    };
    ExperimentFile::parse_with_base_files(Path::new("jobs/x.yaml"), text, &[], &read_file)
}

#[test]
fn sections_merge_and_later_files_take_precedence() {
    let files = [("jobs/common/base.yaml", BASE), ("jobs/fast.yaml", "pretrain: {batch: 5, lr: 0.125}\ntags: [a, b]")];
    let text =
        "extends: [common/base.yaml, fast.yaml]\nmodel: {blocks: 3}\npretrain: {batch: 7}\nfinetune: null\ntags: c";
    let file = parse_with_files(text, &files).unwrap();
    let flat = "model: {preset: compact, blocks: 3}\npretrain: {lr: 0.125, batch: 7}";
    assert_eq!(file.pipelines[0].experiment, parse_file(flat, &[]).unwrap().pipelines[0].experiment);
    assert_eq!((file.name.as_str(), file.tags), ("x", vec!["c".to_owned()]));
}

#[test]
fn path_is_relative_to_the_file_that_sets_it() {
    let swept = "sweep: {grid: {data.sources: [swept.csv]}}";
    let files = [("jobs/common/base.yaml", BASE), ("jobs/common/sweep.yaml", swept)];
    for (text, expected) in [
        ("extends: common/base.yaml\ndata: {dedup: 0.9}", "jobs/common/rna.csv"),
        ("extends: common/base.yaml\ndata: {sources: own.csv}", "jobs/own.csv"),
        ("extends: common/sweep.yaml", "jobs/common/swept.csv"),
    ] {
        assert_eq!(parse_with_files(text, &files).unwrap().pipelines[0].sources[0].location, expected);
    }
}

#[test]
fn base_model_replaces_the_inherited_pretraining_settings() {
    let file = parse_with_files("extends: base.yaml\npretrain: {from: rna@1}", &[("jobs/base.yaml", BASE)]).unwrap();
    let experiment = &file.pipelines[0].experiment;
    assert_eq!(experiment.pretrain, PretrainMode::Reuse("rna@1".into()));
    assert_eq!(flatten_experiment(experiment)["finetune.lr"], json!(0.25));
}

#[test]
fn errors_name_the_file_and_line_that_cause_them() {
    let files = [
        ("jobs/base.yaml", BASE),
        ("jobs/typo.yaml", "extends: base.yaml\npretrain:\n  epoch: 3"),
        ("jobs/cycle.yaml", "\nextends: x.yaml"),
        ("jobs/empty.yaml", ""),
    ];
    let repeated = format!("extends: [{}]", "base.yaml, ".repeat(40));
    for (text, expected) in [
        ("extends: typo.yaml", "jobs/typo.yaml:3: `pretrain.epoch`: unknown key"),
        ("extends: base.yaml\npretrain: {lr: -1}", "jobs/x.yaml:2: `pretrain.lr`"),
        ("\nextends: missing.yaml", "jobs/x.yaml:2: `extends`: cannot read jobs/missing.yaml"),
        ("extends: cycle.yaml", "jobs/cycle.yaml:2: `extends`: jobs/x.yaml extends itself"),
        ("extends: empty.yaml", "jobs/empty.yaml has no keys"),
        ("extends: https://example.test/a.yaml", "give the path of an experiment file"),
        (&repeated, "over 32 base files"),
    ] {
        let error = parse_with_files(text, &files).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
    assert!(parse_file("", &["extends=base.yaml"]).unwrap_err().to_string().contains("only in a file"));
}

#[test]
fn tags_are_deduplicated_and_validated() {
    assert_eq!(parse_file("tags: [nightly, team=rna, 7, nightly]", &[]).unwrap().tags, ["nightly", "team=rna", "7"]);
    let error = parse_file("tags: [a, two words]", &[]).unwrap_err().to_string();
    assert!(error.starts_with("jobs/x.yaml:3: `tags`: tag 2 must have"), "{error}");
}
