//! Parsing of valid and invalid experiment files.

mod access;
mod extends;
mod overrides;
mod schema;
mod search;
mod sweep;
mod yaml;

use std::path::Path;

use stemloop_config::{ConfigError, ExperimentFile, LoadError, PipelineConfig, PolicyFile, serialize_experiment};
use stemloop_core::architecture::ModelConfig;
use stemloop_core::experiment_config::{FinetuneStrategy, PretrainConfig, PretrainMode};
use stemloop_core::loss::{Loss, LossKind};
use stemloop_core::lr_schedule::{LrSchedule, PlateauSchedule};
use stemloop_core::optimizer::OptimizerKind;
use strum::VariantArray;

const DATA_SECTION: &str = "data:\n  sources: [rna.csv]\n";

/// Parses `text` after a two-line `data` section.
fn parse_file(text: &str, overrides: &[&str]) -> Result<ExperimentFile, ConfigError> {
    let overrides: Vec<String> = overrides.iter().map(|setting| setting.to_string()).collect();
    ExperimentFile::parse(Path::new("jobs/x.yaml"), &format!("{DATA_SECTION}{text}"), &overrides)
}

fn parse_pipeline(text: &str, overrides: &[&str]) -> PipelineConfig {
    parse_file(text, overrides).unwrap().pipelines.remove(0)
}

fn parse_pretrain_config(text: &str, overrides: &[&str]) -> PretrainConfig {
    match parse_pipeline(text, overrides).experiment.pretrain {
        PretrainMode::Train(config) => *config,
        other => panic!("{other:?}"),
    }
}

#[test]
fn only_the_sources_are_required() {
    let pipeline = parse_pipeline("", &[]);
    assert_eq!(pipeline.sources[0].location, "jobs/rna.csv");
    assert_eq!((parse_file("", &[]).unwrap().name.as_str(), pipeline.experiment.data.dedup), ("x", Some(0.8)));
    assert_eq!((pipeline.experiment.network, pipeline.experiment.finetune), (ModelConfig::hybrid().into(), None));
}

#[test]
fn paper_preset_has_the_published_hyperparameters() {
    let training = parse_pretrain_config("model: paper", &[]).training;
    assert_eq!((training.loss, training.learning_rate), (Loss::WeightedLogistic { pw: 256.0 }, 2e-4));
    assert_eq!((training.optimizer.kind, training.optimizer.betas), (OptimizerKind::Adam, [0.95, 0.98]));
    let plateau = PlateauSchedule { min_delta: 4e-4, patience: 3, factor: 0.7, stop_after: 30 };
    assert_eq!(training.schedule, LrSchedule::Plateau(plateau));
}

#[test]
fn scientific_notation_is_parsed_as_a_number() {
    let training = parse_pretrain_config("pretrain: {lr: 7e-3, steps: 2e3}", &[]).training;
    assert_eq!((training.learning_rate, training.steps, training.epochs), (0.007, Some(2000), None));
    assert_eq!(parse_pretrain_config("", &["pretrain.lr=1E-4"]).training.learning_rate, 1e-4);
}

#[test]
fn byte_order_mark_and_crlf_are_accepted() {
    let text = format!("\u{feff}{}", DATA_SECTION.replace('\n', "\r\n"));
    let file = ExperimentFile::parse(Path::new("jobs/x.yaml"), &text, &[]).unwrap();
    assert_eq!(file.pipelines[0].experiment, parse_pipeline("", &[]).experiment);
}

#[test]
fn overrides_apply_to_short_forms_lists_and_absent_sections() {
    let overrides = ["model.channels=[8,16]", "data.sources.0=here.csv", "finetune.strategy=top"];
    let pipeline = parse_pipeline("model: paper", &overrides);
    assert_eq!(pipeline.experiment.network, ModelConfig { channels: vec![8, 16], ..ModelConfig::paper() }.into());
    assert_eq!(pipeline.sources[0].location, "here.csv");
    assert_eq!(pipeline.experiment.finetune.unwrap().strategy, FinetuneStrategy::Head);
    assert_eq!(parse_pipeline("finetune:", &["finetune=null"]).experiment.finetune, None);
    let reused = parse_pipeline("pretrain: {epochs: 3}", &["pretrain.from=old"]);
    assert_eq!(reused.experiment.pretrain, PretrainMode::Reuse("old".into()));
    let continued = parse_pretrain_config("pretrain: {from: older, epochs: 3}", &["pretrain.from=old"]);
    assert_eq!((continued.base_model.as_deref(), continued.training.epochs), (Some("old"), Some(3)));
}

#[test]
fn last_bucket_equals_the_maximum_length() {
    assert_eq!(parse_pipeline("pretrain: {buckets: [64, 128]}", &[]).experiment.data.max_length, 128);
    assert_eq!(parse_pretrain_config("pretrain: {buckets: [128, 512]}", &["data.length.max=100"]).buckets, [100]);
}

#[test]
fn errors_have_a_location_a_key_and_a_hint() {
    let cases: &[(&str, &[&str], &str, &str, &str)] = &[
        ("pretrain:\n  epoch: 3", &[], "jobs/x.yaml:4", "pretrain.epoch", "did you mean `epochs`?"),
        ("pretrain:\n  learning_rate: 1", &[], "jobs/x.yaml:4", "pretrain.learning_rate", "did you mean `lr`?"),
        ("seed: 1\n\nseed: 2", &[], "jobs/x.yaml:5", "seed", "first given on line 3"),
        ("pretrain:\n  lr: 1\n  lr: 2", &[], "jobs/x.yaml:5", "pretrain.lr", "repeated key"),
        ("pretrain:\n  batch: many", &[], "jobs/x.yaml:4", "pretrain.batch", "found the text \"many\""),
        ("pretrain:\n  lr: .nan", &[], "jobs/x.yaml:4", "pretrain.lr", "above 0"),
        ("pretrain:\n  lr:", &[], "jobs/x.yaml:4", "pretrain.lr", "found nothing"),
        ("pretrain:\n  pw: 8", &[], "jobs/x.yaml:4", "pretrain.pw", "set `loss: weighted_logistic`"),
        ("pretrain:\n  buckets:\n  - 64\n  - x", &[], "jobs/x.yaml:6", "pretrain.buckets.1", "an integer"),
        ("pretrain:\n  from: a\n  lr: 1", &[], "jobs/x.yaml:5", "pretrain.lr", "give `epochs` to train it further"),
        ("pretrain: {from: a, epochs: 1, buckets: [512]}", &[], "jobs/x.yaml:3", "pretrain.buckets", "its own buckets"),
        ("pretrain: {from: a, epochs: 1, pw: {search: [1, 2]}}", &[], "jobs/x.yaml:3", "pretrain.pw", "give a number"),
        ("model: papr", &[], "jobs/x.yaml:3", "model", "did you mean `paper`?"),
        ("name: ../up", &[], "jobs/x.yaml:3", "name", "letters, digits"),
        ("  split: {train: 0.9}", &[], "jobs/x.yaml:3", "data.split", "add up to 1"),
        ("promote: rna", &[], "jobs/x.yaml:3", "promote", "as in rna@production"),
        ("promote: rna@3", &[], "jobs/x.yaml:3", "promote", "names a version"),
        ("gates: [{max_drop: 0.1}]", &[], "jobs/x.yaml:3", "gates", "needs a champion"),
        ("gates: [{metric: f1}]", &[], "jobs/x.yaml:3", "gates.0", "`min` or `max_drop`"),
        ("notify: https://chat.test/secret", &[], "jobs/x.yaml:3", "notify", "not its address"),
        ("resources: {priority: 0.5}", &[], "jobs/x.yaml:3", "resources.priority", "an integer"),
        ("pretrain: 3", &[], "jobs/x.yaml:3", "pretrain", "a section with keys among families, loss"),
        ("pretrain:\n  strategy: top", &[], "jobs/x.yaml:4", "pretrain.strategy", "unknown key"),
        ("pretrain:\n  loss: pr_au", &[], "jobs/x.yaml:4", "pretrain.loss", "did you mean `pr_auc`?"),
        ("pretrain:\n  batch: 0", &[], "jobs/x.yaml:4", "pretrain.batch", "an integer from 1 to 2048, found 0"),
        ("finetune:\n  pw: {search: [1, 2]}", &[], "jobs/x.yaml:4", "finetune.pw", "only pre-training can search"),
        (
            "finetune: {schedule: {linear: {warm: 1}}}",
            &[],
            "jobs/x.yaml:3",
            "finetune.schedule.linear.warm",
            "`warmup`",
        ),
        ("precision: float", &[], "jobs/x.yaml:3", "precision", "did you mean `float32`?"),
        ("gates:\n- null\n- {min: 2}", &[], "jobs/x.yaml:5", "gates.1.min", "from 0 to 1, found 2"),
        ("seed: 1\n  a: 2", &[], "jobs/x.yaml:4", "", "not valid YAML"),
        ("", &["pretrain.epoch=3"], "--set pretrain.epoch=3", "pretrain.epoch", "did you mean `epochs`?"),
        ("", &["pretrian.lr=3"], "--set pretrian.lr=3", "pretrian", "did you mean `pretrain`?"),
        ("", &["data.sources.1=a"], "--set data.sources.1=a", "data.sources.1", "matches nothing"),
        ("", &["data.source=https://me:pw@a.test"], "--set data.source=https://...", "data.source", "`sources`"),
        ("", &["sed=null"], "--set sed=null", "sed", "did you mean `seed`?"),
        ("", &["seed"], "--set seed", "", "key=value"),
        ("", &["data.sources=[]"], "--set data.sources=[]", "data.sources", "at least one"),
    ];
    for (text, overrides, location, key, hint) in cases {
        let error = parse_file(text, overrides).unwrap_err();
        assert_eq!((error.location.as_str(), error.key.as_str()), (*location, *key), "{error}");
        assert!(error.message.contains(hint), "{error}");
    }
}

#[test]
fn size_depth_and_alias_limits_are_enforced() {
    assert!(parse_file(&"#".repeat(2 << 20), &[]).unwrap_err().message.contains("at most"));
    let deep = format!("seed: {}{}", "[".repeat(100), "]".repeat(100));
    assert!(parse_file(&deep, &[]).unwrap_err().message.contains("nested"));
    assert!(parse_file("", &[&format!("{}a=1", "a.".repeat(100_000))]).unwrap_err().message.contains("nested"));
    let alias_bomb: String =
        (1..12).map(|level| format!("k{level}: &k{level} [{}]\n", format!("*k{},", level - 1).repeat(10))).collect();
    assert!(parse_file(&format!("k0: &k0 x\n{alias_bomb}"), &[]).unwrap_err().message.contains("limit"));
}

#[test]
fn serialized_experiment_round_trips() {
    let searched =
        "model: paper\npretrain: {pw: {search: [1, 8]}, buckets: [64, 512], families: [a]}\nfinetune: {steps: 5}";
    let continued = "pretrain: {from: a@1, steps: 5}\nfinetune: {constraint: false}";
    for text in [
        "",
        searched,
        continued,
        "pretrain: false\nprecision: float32",
        "pretrain: {from: a@1}\nfinetune: {schedule: constant}",
    ] {
        let experiment = parse_pipeline(text, &[]).experiment;
        let text = serialize_experiment(&experiment).to_string();
        let reparsed = ExperimentFile::parse(Path::new("x.yaml"), &text, &["data.sources=a".into()]).unwrap();
        assert_eq!(reparsed.pipelines[0].experiment, experiment);
    }
}

#[test]
fn every_loss_of_the_core_crate_is_accepted() {
    for &kind in LossKind::VARIANTS {
        let config = parse_pretrain_config(&format!("pretrain: {{loss: {kind}}}"), &[]);
        assert_eq!(config.training.loss, Loss::from_kind(kind));
    }
}

#[test]
fn policy_file_has_gates_and_promoters() {
    let path = Path::new("jobs/policy.yaml");
    let policy = PolicyFile::parse(path, "gates: [null, {min: 0.5, data: a.csv}]\npromoters: ci").unwrap().policy;
    assert_eq!(policy.promoters.unwrap(), ["ci"]);
    assert_eq!(policy.gates[0].config_key, "gates.1");
    assert_eq!(policy.gates[0].dataset.as_ref().unwrap().location, "jobs/a.csv");
    let error = PolicyFile::parse(path, "gate: {min: 0.5}").unwrap_err();
    assert_eq!(error.to_string(), "jobs/policy.yaml:1: `gate`: unknown key; did you mean `gates`?");
}

#[test]
fn shipped_experiments_load_and_a_missing_file_is_a_read_error() {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../configs");
    let paths = std::fs::read_dir(&directory).unwrap().map(|entry| entry.unwrap().path());
    for path in paths.filter(|path| path.extension().is_some_and(|extension| extension == "yaml")) {
        ExperimentFile::load(&path, &[]).unwrap();
    }
    assert!(matches!(ExperimentFile::load(&directory.join("missing.yaml"), &[]), Err(LoadError::Read { .. })));
}
