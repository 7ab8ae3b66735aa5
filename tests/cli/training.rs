//! `stemloop run` and `stemloop plan`.

use std::assert_matches;
use std::collections::BTreeSet;

use safetensors::SafeTensors;
use stemloop_config::ExperimentFile;
use stemloop_core::optimizer::TrainableLayers;
use stemloop_core::stage::StageKind;
use stemloop_core::status::{RunState, StageStatus};

use crate::support::{TestWorkspace, get_stage, list_uncached_stages, list_weights};

const NO_SEARCH: &str = "--set pretrain.pw=16";

#[test]
fn weights_are_independent_of_the_worker_count_and_every_worker_trains() {
    let workspace = TestWorkspace::new();
    let single_worker = workspace.train("--workers 1 --store 1");
    let kinds: Vec<StageKind> = single_worker.stages.iter().map(|stage| stage.kind).collect();
    assert_eq!([kinds[0], kinds[1], kinds[2]], [StageKind::Prepare, StageKind::Probe, StageKind::Probe]);
    assert!(kinds.ends_with(&[StageKind::Pretrain, StageKind::Finetune, StageKind::Finetune]));
    for workers in [2, 3, 5] {
        let run = workspace.train(&format!("--workers {workers} --store {workers}"));
        assert_eq!(list_weights(&run), list_weights(&single_worker), "{workers} workers");
        for (stage, expected) in run.stages.iter().zip(&single_worker.stages) {
            assert_eq!((&stage.metrics, &stage.validations), (&expected.metrics, &expected.validations));
            assert_eq!(stage.sequences_by_worker.values().sum::<u64>(), stage.sequences);
        }
        let shares = &get_stage(&run, "pretrain").sequences_by_worker;
        assert!(shares.len() == workers && shares.values().all(|&sequences| sequences > 0), "{shares:?}");
    }

    let reseeded = workspace.train("--store 1 --set seed=2");
    let seen: BTreeSet<_> = list_weights(&single_worker).into_iter().map(|(_, digest)| digest).collect();
    assert!(list_weights(&reseeded).iter().all(|(_, digest)| !seen.contains(digest)));
}

#[test]
fn mutation_changes_the_weights_in_the_same_way_on_any_number_of_workers() {
    let workspace = TestWorkspace::new();
    let train = |flags: &str| {
        let model = "--set model=null --set pretrain.steps=4 --set finetune=null";
        list_weights(&workspace.train(&format!("{NO_SEARCH} {model} {flags}")))
    };
    let single_worker = train("--set pretrain.mutate=0.5 --workers 1 --store 1");
    assert_eq!(train("--set pretrain.mutate=0.5 --workers 3 --store 3"), single_worker);
    assert_ne!(train("--set pretrain.mutate=0 --workers 1 --store 1"), single_worker);
}

#[test]
fn only_what_has_changed_is_trained_again() {
    let workspace = TestWorkspace::new();
    let plan = || workspace.run_stemloop("plan tiny.yaml --json").expect(0).status();
    assert!(plan().stages.iter().all(|stage| !stage.cached));
    assert!(!workspace.path(".stemloop").exists());

    let first = workspace.train("");
    assert_eq!(list_uncached_stages(&first).len(), first.stages.len());
    assert_eq!((list_uncached_stages(&plan()), list_weights(&plan())), (vec![], list_weights(&first)));
    let again = workspace.train("--workers 2");
    assert_eq!(
        (list_uncached_stages(&again), list_weights(&again), &again.model),
        (vec![], list_weights(&first), &first.model)
    );
    assert_eq!(list_uncached_stages(&workspace.train("--set finetune.lr=1e-3")), ["finetune/Vault", "finetune/tRNA"]);

    // A corrupt model is not loaded from the cache.
    let digest = get_stage(&first, "finetune/Vault").weights_sha256.unwrap();
    workspace.write(&format!(".stemloop/blobs/{digest}"), "corrupt");
    let repaired = workspace.train("");
    assert_eq!(
        (list_uncached_stages(&repaired), list_weights(&repaired)),
        (vec!["finetune/Vault"], list_weights(&first))
    );
}

#[test]
fn top_changes_only_the_output_and_constraint_layers() {
    let workspace = TestWorkspace::new();
    // Without validation the last weights are kept, so the fine-tuned ones are sure to differ.
    let settings = "--set data.split.valid=0 --set data.split.test=0.7 --set pretrain.schedule=constant";
    let run = workspace.train(&format!("{NO_SEARCH} {settings} --set finetune.strategy=top"));
    assert_eq!(get_stage(&run, "finetune/tRNA").strategy, Some(TrainableLayers::Head));
    let read = |name| {
        std::fs::read(workspace.path(&format!(".stemloop/blobs/{}", get_stage(&run, name).weights_sha256.unwrap())))
    };
    let (before, after) = (read("pretrain").unwrap(), read("finetune/tRNA").unwrap());
    let (before, after) = (SafeTensors::deserialize(&before).unwrap(), SafeTensors::deserialize(&after).unwrap());
    let changed = before.iter().filter(|(name, tensor)| after.tensor(name).unwrap().data() != tensor.data());
    let changed: BTreeSet<&str> = changed.map(|(name, _)| name).collect();
    assert_eq!(changed, ["out.bias", "out.weight"].into());
}

#[test]
fn an_earlier_model_set_is_reused_bucket_by_bucket() {
    let workspace = TestWorkspace::new();
    let first = workspace.train(&format!("{NO_SEARCH} --set pretrain.buckets=[73,100] --set finetune.families=tRNA"));
    let names: Vec<String> = list_weights(&first).into_iter().map(|(name, _)| name).collect();
    assert_eq!(names, ["pretrain/73", "pretrain/100", "finetune/tRNA/73", "finetune/tRNA/100"]);

    let later = workspace.train("--set pretrain.from=tiny --set name=later");
    assert!(later.stages.iter().all(|stage| stage.kind != StageKind::Pretrain));
    assert!(get_stage(&later, "finetune/tRNA/73").cached && !get_stage(&later, "finetune/Vault/100").cached);

    let elsewhere = workspace.train(&format!("--set pretrain.from={} --store other", first.model.unwrap()));
    assert_eq!(list_weights(&elsewhere), list_weights(&later));
}

#[test]
fn an_earlier_model_set_trains_further_from_a_store_or_a_file() {
    let workspace = TestWorkspace::new();
    let first = workspace.train(&format!("{NO_SEARCH} --set finetune=null"));
    let continue_training = |from: &str, flags: &str| {
        let pretrain = format!(r#"{{"from":"{from}","steps":3,"loss":"weighted_logistic","pw":16}}"#);
        workspace.run_stemloop(&format!("run tiny.yaml --json --set name=later --set pretrain={pretrain} {flags}"))
    };
    let later = continue_training("tiny", "--set finetune.constraint=false").expect(0).status();
    let (before, after) = (get_stage(&first, "pretrain"), get_stage(&later, "pretrain"));
    assert_eq!((after.validations[0].step, after.steps), (0, 3));
    assert_eq!(Some(after.validations[0].scores), before.metrics.valid);
    let tuned = std::fs::read(workspace.path(&format!(".stemloop/blobs/{}", list_weights(&later)[1].1))).unwrap();
    assert!(SafeTensors::deserialize(&tuned).unwrap().names().iter().all(|name| !name.starts_with("constraint")));
    assert!(workspace.run_stemloop("lineage later").expect(0).stdout.contains(&first.run_id.0));

    workspace.run_stemloop("export tiny --output bare.safetensors").expect(0);
    continue_training("bare.safetensors", "--store other")
        .expect(2)
        .assert_stderr_contains(&["pretrain.from", "--training-sequences"]);
    workspace.run_stemloop("export tiny --output full.safetensors --training-sequences").expect(0);
    let from_file =
        continue_training("full.safetensors", "--store other --set finetune.constraint=false").expect(0).status();
    assert_eq!(list_weights(&from_file), list_weights(&later));

    // Under another split, every validation record is one that the parent trained on, and must be dropped.
    let resplit = "--set data.split.train=0.1 --set data.split.test=0.8 --set finetune=null";
    let validated = |from, store| {
        let run = continue_training(from, &format!("{resplit} --store {store}")).expect(0).status();
        get_stage(&run, "pretrain").metrics.valid.map(|scores| scores.record_count)
    };
    assert_eq!((validated("full.safetensors", "other"), validated("tiny", ".stemloop")), (None, None));
}

#[test]
fn families_train_from_scratch_and_gates_evaluate_them() {
    let workspace = TestWorkspace::new();
    let scratch = "--set pretrain=false --set finetune.families=tRNA --set finetune.steps=40 --set finetune.lr=1e-2";
    let gated = |gate: &str| workspace.run_stemloop(&format!("run tiny.yaml --json {scratch} --set gates=[{gate}]"));
    let refused =
        gated(r#"{"metric":"valid.f1","min":1}"#).expect(3).assert_stderr_contains(&["valid.f1 >= 1 failed"]).status();
    assert_eq!(refused.state, RunState::GateFailed);
    assert!(!workspace.path(".stemloop/models/tiny.json").exists());

    let passed = gated(r#"{"metric":"test.f1","family":"tRNA","min":0.3}"#).expect(0).status();
    assert_matches!(&passed.stages[..], [_, StageStatus { kind: StageKind::Finetune, cached: true, .. }, _]);
    assert!(workspace.path(".stemloop/models/tiny.json").exists());
}

#[test]
fn the_test_scores_are_those_of_predictions_from_the_exported_file() {
    let workspace = TestWorkspace::new();
    let table = workspace.run_stemloop("data convert rna.csv.gz --format csv").expect(0).stdout;
    let rows: Vec<Vec<&str>> = table.lines().map(|line| line.split(',').collect()).collect();
    let trna: Vec<&Vec<&str>> = rows.iter().filter(|row| row[1] == "tRNA").take(240).collect();
    let csv = |splits: &[&str]| {
        let split = |index: usize| ["train", "train", "valid", "test"][index % 4];
        let rows = trna.iter().enumerate().filter(|(index, _)| splits.contains(&split(*index)));
        let rows = rows.map(|(index, row)| format!("{},tRNA,{},{},{}\n", row[0], split(index), row[3], row[4]));
        format!("id,family,split,sequence,structure\n{}", rows.collect::<String>())
    };
    workspace.write("own.csv", csv(&["train", "valid", "test"]));
    workspace.write("test.csv", csv(&["test"]));
    let run = workspace.train(&format!("{NO_SEARCH} --set data.sources=own.csv --set finetune.families=tRNA"));
    workspace.run_stemloop("export tiny --output tiny.safetensors").expect(0);
    std::fs::remove_dir_all(workspace.path(".stemloop")).unwrap();

    let predicted =
        workspace.run_stemloop("predict --model tiny.safetensors --family tRNA test.csv --format csv").expect(0);
    let pairs = |line: &str| stemloop_rna::dot_bracket::parse(line.rsplit(',').next().unwrap()).unwrap();
    let truth = csv(&["test"]);
    let f1 = predicted.stdout.lines().zip(truth.lines()).skip(1);
    let f1: f64 =
        f1.map(|(got, truth)| stemloop_rna::metrics::PairCounts::from_pairs(&pairs(got), &pairs(truth)).f1()).sum();
    let reported = get_stage(&run, "finetune/tRNA").metrics.test.unwrap();
    assert!(reported.record_count == 60 && reported.f1 > 0.1, "{reported:?}");
    // Prediction uses quantized convolutions, which can change a pair whose score is near the threshold.
    assert!((f1 / 60.0 - reported.f1).abs() < 2e-3, "{} against {reported:?}", f1 / 60.0);

    let mut bytes = std::fs::read(workspace.path("tiny.safetensors")).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    workspace.write("tiny.safetensors", bytes);
    workspace.run_stemloop("predict --model tiny.safetensors test.csv").expect(1).assert_stderr_contains(&["corrupt"]);
}

#[test]
fn a_loss_that_is_not_finite_is_named_with_its_step_and_records() {
    let run =
        TestWorkspace::new().run_stemloop(&format!("run tiny.yaml --workers 2 {NO_SEARCH} --set pretrain.lr=1e30"));
    run.expect(1).assert_stderr_contains(&["pretrain", "not finite at step ", "on records ", "lower `lr`"]);
}

#[test]
fn the_shipped_experiments_are_valid() {
    let workspace = TestWorkspace::new();
    for name in ["quickstart", "bprna", "paper"] {
        let file = crate::support::get_repository_root().join(format!("configs/{name}.yaml"));
        let sample = "--set data.sources=rna.csv.gz --set pretrain.families=all";
        assert!(
            workspace
                .run_stemloop(&format!("plan {} {sample}", file.display()))
                .expect(0)
                .stdout
                .contains("finetune/tRNA")
        );
    }
}

#[test]
fn the_experiments_of_the_results_page_are_valid() {
    for name in ["losses", "families", "transfer", "pseudoknots", "general", "tr0", "archiveii"] {
        let file = crate::support::get_repository_root().join(format!("configs/{name}.yaml"));
        let parsed = ExperimentFile::parse(&file, &std::fs::read_to_string(&file).unwrap(), &[]).unwrap();
        assert_eq!(parsed.name, name);
    }
}
