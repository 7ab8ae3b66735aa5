//! Searches, `extends`, tags and `winner` under `stemloop run`.

use stemloop_core::status::{RunStatus, RunSummary};

use crate::support::{TestWorkspace, list_uncached_stages, list_weights};

const SEARCH: &str = "extends: ../tiny.yaml
name: search
tags: [nightly, team=rna]
finetune: false
pretrain: {pw: 16, epochs: null, steps: 3}
sweep:
  search: {method: tpe, trials: 9, batch: 2}
  random:
    pretrain.lr: {log: [1e-4, 1e-1]}
    pretrain.optimizer: {choice: [adam, muon]}
";

#[test]
fn extended_search_keeps_its_trials_and_the_winner_file_reproduces_its_weights() {
    let workspace = TestWorkspace::new();
    for directory in ["sweeps", "winners/2027"] {
        std::fs::create_dir_all(workspace.path(directory)).unwrap();
    }
    workspace.write("sweeps/search.yaml", SEARCH);
    let run_file = |arguments: &str| -> RunStatus {
        workspace.run_stemloop(&format!("run --json {arguments}")).expect(0).status()
    };
    let plan = workspace.run_stemloop("plan sweeps/search.yaml").expect(0).stdout;
    assert!(plan.contains("trial-8") && plan.contains("adds 1 more trials, in batches of 2"), "{plan}");

    let short = run_file("sweeps/search.yaml --workers 2");
    let extended = "sweeps/search.yaml --set sweep.search.trials=12";
    let long = run_file(&format!("{extended} --set tags=long"));
    assert!(short.trials.iter().all(|trial| long.trials.contains(trial)), "{:?}", long.trials);
    assert_eq!(list_uncached_stages(&long), ["trial-10/pretrain", "trial-11/pretrain", "trial-12/pretrain"]);
    let tagged: Vec<RunSummary> = workspace.run_stemloop("list --tag team=rna --json").expect(0).json();
    assert_eq!((tagged.len(), &tagged[0].run_id, &tagged[0].tags), (1, &short.run_id, &short.tags));

    workspace.run_stemloop(&format!("winner {extended} --output winners/2027/best.yaml")).expect(0);
    let text = workspace.read("winners/2027/best.yaml");
    assert!(!text.contains("sweep") && !text.contains("extends"), "{text}");
    let plain = run_file("winners/2027/best.yaml --store empty");
    let winner_stage = long.iter_model_stages().next().unwrap();
    assert_eq!(list_weights(&plain), [("pretrain".to_owned(), winner_stage.weights_sha256.unwrap())]);

    let other = workspace.run_stemloop(&format!("winner {extended} --trial 11")).expect(0).stdout;
    let learning_rate = &long.trials.iter().find(|trial| trial.trial == "trial-11").unwrap().settings["pretrain.lr"];
    assert!(other.contains(&format!("lr: {learning_rate}")), "{other}");
    for (arguments, expected) in [
        (format!("{extended} --trial 13"), "has 12 trials"),
        (format!("{extended} --output tiny.yaml"), "would replace tiny.yaml"),
        (format!("{extended} --set seed=5"), "cannot find the run of this file"),
    ] {
        workspace.run_stemloop(&format!("winner {arguments}")).expect(2).assert_stderr_contains(&[expected]);
    }
}
