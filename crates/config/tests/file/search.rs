//! `sweep.search`.

use crate::parse_file;

const SEARCH: &str = "finetune: true\nsweep:\n  search: {method: tpe, trials: 20}\n  random:\n";

#[test]
fn substituted_trial_equals_the_random_draw_with_the_same_index() {
    let axes = "    pretrain.lr: {log: [1e-5, 1e-1]}\n    pretrain.optimizer: {choice: [adam, muon]}\n    \
                model.dropout: {uniform: [0, 0.5]}\n    finetune.batch: {log: [1, 64], whole: true}\n    \
                model.blocks: {uniform: [1, 3], whole: true}\n    finetune.weight_decay: {uniform: [0, 1]}\n  \
                seeds: [1, 2]\n  halving: {key: finetune.epochs, budgets: [1, 3]}";
    let text = format!("{SEARCH}{axes}");
    let searched = parse_file(&text, &[]).unwrap();
    let drawn = parse_file(&text, &["sweep.search=null", "sweep.draws=20"]).unwrap();
    let sweep = searched.sweep.unwrap();
    let search = sweep.search.as_ref().unwrap();
    assert_eq!((sweep.trials.len(), searched.pipelines.len()), (6, 24));

    let points: Vec<_> = (0..20).map(|trial| search.sample_point(trial)).collect();
    for (index, expected) in drawn.pipelines.iter().enumerate() {
        let point = &points[index / 4];
        let template = &searched.pipelines[search.get_template_index(point) * 4 + index % 4];
        assert_eq!(search.substitute_point(&template.experiment, point).unwrap(), expected.experiment);
        assert_eq!(sweep.get_trial_settings(index / 4, &points), drawn.sweep.as_ref().unwrap().trials[index / 4]);
    }
}

#[test]
fn search_that_could_choose_an_invalid_trial_is_refused() {
    for (axes, expected) in [
        ("    model.dropout: {uniform: [0, 1]}", "`model.dropout`"),
        ("    pretrain.batch: {uniform: [1, 8]}", "add `whole: true`"),
        ("    model.dim: {uniform: [16, 32], whole: true}", "but is 17"),
        ("    data.dedup: {uniform: [0.8, 0.9]}", "give a `choice`"),
        ("    data.length.max: {uniform: [50, 5000], whole: true}", "may be at most 1000"),
        (
            "    pretrain.batch: {uniform: [2, 8], whole: true}\n    pretrain.shards: {uniform: [1, 4], whole: true}",
            "`pretrain.shards`",
        ),
        ("    pretrain.lr: {log: [1e-5, 1e-1]}\n  draws: 5", "`sweep.search.trials` replaces it"),
        ("    pretrain.lr: {log: [1e-5, 1e-1]}\n  grid: {seed: [1, 2]}", "move each key to `sweep.random`"),
    ] {
        let error = parse_file(&format!("{SEARCH}{axes}"), &[]).unwrap_err().to_string();
        assert!(error.starts_with("jobs/x.yaml:") && error.contains(expected), "{error}");
    }
}
