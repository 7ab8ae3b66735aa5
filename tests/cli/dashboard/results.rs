//! The run list, comparisons, sweeps and predictions.

use stemloop_core::sample_predictions::SamplePredictions;
use stemloop_core::status::RunSummary;
use stemloop_store::{Store, layout};

use super::team::{TeamFixture, submit_run};
use super::{read_column, read_field};
use crate::support::{Browser, block_on, get_stage, wait_until};

const ARROW_RIGHT: &str = "\u{e014}";

fn wait_for_stage(browser: &Browser, name: &str) {
    browser.wait_until(&format!("document.querySelector('#stage h2')?.textContent == '{name}'"));
}

pub fn check_run_list(fixture @ TeamFixture { cluster, browser, second, .. }: &TeamFixture) {
    fixture.open_view("runs");
    browser.eval("document.querySelector('input[type=search]').focus()");
    browser.press("second");
    browser.wait_until("document.querySelector('#ended')?.tBodies[0].rows.length == 1");
    let metrics = &get_stage(second, "finetune/tRNA").metrics;
    let summaries: Vec<RunSummary> = cluster.run_as("eve", "list --json").expect(0).json();
    let summary = summaries.iter().find(|summary| summary.run_id == second.run_id).unwrap();
    for (column, scores, listed) in
        [("Valid F1", metrics.valid, summary.valid_f1), ("Test F1", metrics.test, summary.test_f1)]
    {
        let expected = scores.unwrap().f1;
        let displayed: f64 = read_column(browser, "ended", column)[0].parse().unwrap();
        assert!((displayed - expected).abs() < 1e-3 && (listed.unwrap() - expected).abs() < 1e-9, "{column}");
    }
    let submission_time = read_column(browser, "ended", "Submitted").remove(0);
    fixture.open_view(&format!("runs?find={submission_time} rna@2"));
    assert_eq!(read_column(browser, "ended", "Run"), [second.run_id.0.as_str()]);
    fixture.open_view("runs?find=1999-12-31");
    browser.wait_for_text("No run matches");
    fixture.open_view("runs");
    browser.click(".tag", "baseline");
    browser.wait_until("document.querySelector('#ended').tBodies[0].rows.length == 2");
}

pub fn check_comparison(fixture @ TeamFixture { browser, first, second, sweep, .. }: &TeamFixture) {
    fixture.open_view("runs");
    for run in [first, second] {
        browser.click(&format!("[aria-label='Compare {}.1']", run.run_id), "");
    }
    browser.click("a", "Compare 2");
    assert_eq!(browser.wait_for_elements("#differences tbody th"), ["git commit", "pretrain.lr"]);
    assert_eq!(browser.list_texts("#differences tr:last-child td")[1], "0.002");
    let point_count: usize = [first, second].iter().map(|run| get_stage(run, "pretrain").validations.len()).sum();
    browser.wait_for_elements(&format!("[aria-label='Validation F1 against step: {point_count} points'] canvas"));

    browser.select_option("Add", &format!("{}.1", sweep.run_id));
    let best_trial = &sweep.trials[0].trial;
    browser.wait_for_text(&format!("{} {best_trial}", sweep.run_id));
    fixture.open_view(&format!("compare?of={0}:trial-1,{0}:trial-3,{0}:trial-9", sweep.run_id));
    browser.wait_for_text(&format!("There is no run or trial {}:trial-9", sweep.run_id));
    assert!(browser.list_texts("#differences tbody th").contains(&"finetune.lr".to_owned()));
    assert_eq!(read_column(browser, "compared", "Stage"), ["finetune/tRNA"; 2]);
}

pub fn check_sweep(fixture @ TeamFixture { cluster, browser, sweep, .. }: &TeamFixture) {
    fixture.open_view(&format!("runs/{}/sweep", sweep.run_id));
    assert!(read_field(browser, "main", "Metric").starts_with("valid.f1"));
    assert_eq!(read_field(browser, "main", "Seeds"), "1, 2");
    assert_eq!(read_field(browser, "main", "Budget"), "finetune.steps: 2, 6");
    assert_eq!(read_column(browser, "trials", "Budget"), ["6 steps", "6 steps", "2 steps", "2 steps"]);

    browser.set_download_directory(&cluster.workspace.path(""));
    browser.click("button", "Download CSV");
    let path = cluster.workspace.path(&format!("{}-leaderboard.csv", sweep.run_id));
    let csv =
        wait_until(|| "the download".into(), || std::fs::read_to_string(&path).ok().filter(|csv| !csv.is_empty()));
    assert_eq!(csv, cluster.workspace.read("cli.csv"));

    // At the lower budget, the winner is plotted with its score at that budget.
    let points = "[aria-label$='finetune.lr'] .point";
    assert_eq!(browser.wait_for_elements(points).len(), 4);
    let winner = &sweep.trials[0];
    let point = format!("{points}[aria-label^='{}:']", winner.trial);
    browser.eval(&format!("document.querySelector(\"{point}\").focus()"));
    let description = browser.wait_until("document.querySelector('.scatter .hint').textContent.trim()");
    let (_, score) = description.as_str().unwrap().split_once("valid.f1 ").unwrap();
    assert!((score.parse::<f64>().unwrap() - winner.lower_rungs[0].score).abs() < 1e-3, "{description}");
    browser.press("\n");
    wait_for_stage(browser, &format!("{}/seed-1/budget-2/finetune/tRNA", winner.trial));
    browser.navigate_back();
    browser.select_option("Budget, in steps", "6");
    browser.wait_until(&format!("document.querySelectorAll(\"{points}\").length == 2"));
}

pub fn check_trial_selection(fixture @ TeamFixture { browser, sweep, .. }: &TeamFixture) {
    let [second_best, last] = [&sweep.trials[1], &sweep.trials[3]];
    fixture.open_view(&format!("runs/{}/sweep", sweep.run_id));
    browser.click("#trials a", &second_best.trial);
    wait_for_stage(browser, second_best.stages.last().unwrap());
    browser.click(".graph a", "finetune/tRNA");
    browser.select_option("Trial", &last.trial);
    wait_for_stage(browser, last.stages.last().unwrap());
    let other_seed_stage = format!("{}/seed-2/budget-2/finetune/tRNA", last.trial);
    fixture.open_view(&format!("runs/{}?stage={other_seed_stage}", sweep.run_id));
    wait_for_stage(browser, &other_seed_stage);
    for (query, message) in [("trial=trial-9", "no trial trial-9"), ("stage=absent", "no stage absent")] {
        fixture.open_view(&format!("runs/{}?{query}", sweep.run_id));
        browser.wait_for_text(message);
        assert_eq!(browser.list_texts("#stage"), [""; 0]);
    }
}

pub fn check_predictions(fixture @ TeamFixture { cluster, browser, first, .. }: &TeamFixture) {
    fixture.open_view(&format!("runs/{}", first.run_id));
    browser.click(".graph a", "finetune/tRNA");
    wait_for_stage(browser, "finetune/tRNA");
    for tab in ["Log", "Predictions"] {
        browser.click(".tabs a", tab);
        browser.wait_until(&format!("document.querySelector('.tabs [aria-current]').text == '{tab}'"));
    }
    let store = Store::open(cluster.workspace.path(".stemloop").to_str().unwrap().parse().unwrap()).unwrap();
    let path = layout::get_sample_predictions_path(get_stage(first, "finetune/tRNA").key.unwrap());
    let examples: SamplePredictions = block_on(store.read_document(&path)).unwrap().unwrap();
    let worst = &examples.0[2];
    let format_pairs = |pairs: &[(u32, u32)], excluded: &[(u32, u32)]| -> Vec<String> {
        let format_base = |index: u32| format!("{}{}", worst.sequence.as_bytes()[index as usize] as char, index + 1);
        let pairs = pairs.iter().filter(|pair| !excluded.contains(pair));
        pairs.map(|&(i, j)| format!("{}–{}", format_base(i), format_base(j))).collect()
    };
    let card = ".card:last-of-type";
    let missed_pairs = browser.wait_for_elements(&format!("{card} .pairs.missed label"));
    assert_eq!(missed_pairs, format_pairs(&worst.labelled_pairs, &worst.predicted_pairs));
    let false_pairs = browser.list_texts(&format!("{card} .pairs.false label"));
    assert_eq!(false_pairs, format_pairs(&worst.predicted_pairs, &worst.labelled_pairs));
    let positions = browser.wait_for_elements(&format!("{card} .ruler text"));
    assert!(positions[0] == "1" && positions.contains(&"50".to_owned()), "{positions:?}");

    browser.set_viewport(390, 800);
    let wait_for_selection = |pair: &str| {
        browser.wait_until(&format!("document.querySelector('.arc.selected')?.textContent == '{pair}: missed'"));
    };
    browser.tap(&format!("{card} .pairs.missed label"), &missed_pairs[0]);
    wait_for_selection(&missed_pairs[0]);
    browser.press(ARROW_RIGHT);
    wait_for_selection(&missed_pairs[1]);
    browser.set_viewport(1280, 900);
}

/// Checks a run with two test records, whose plateau schedule is triggered by each of its last two epochs.
pub fn check_smallest_run(fixture @ TeamFixture { cluster, browser, .. }: &TeamFixture) {
    let records =
        ["GGGAAACCCAAAA", "AGCGCUUUUGCGC", "CCAUGAAAGCAUGG", "UUGACGUAAUGUCAA", "CAGUCAAAAGACUG", "GUAGCUUCGGCUAC"];
    let splits = ["train", "train", "train", "valid", "test", "test"];
    let format_row = |(sequence, split): (&str, &str)| {
        format!("{sequence},{split},{sequence},(({}))\n", ".".repeat(sequence.len() - 4))
    };
    let rows: String = records.into_iter().zip(splits).map(format_row).collect();
    cluster.workspace.write("few.csv", format!("id,split,sequence,structure\n{rows}"));
    let settings = "--set name=few --set data.sources=few.csv --set finetune=false --set pretrain.epochs=3 \
                    --set pretrain.schedule={\"plateau\":{\"patience\":1,\"min_delta\":100}}";
    let run = submit_run(cluster, "ann", settings, 0);
    fixture.open_view(&format!("runs/{}", run.run_id));
    let reductions = browser.wait_for_elements("#stage .notes li").into_iter().filter(|note| note.contains("reduced"));
    assert_eq!(reductions.map(|note| note.contains("after epoch 2")).collect::<Vec<_>>(), [true]);
    browser.click(".tabs a", "Predictions");
    let titles = browser.wait_for_elements(".card:has(.example) h2");
    assert_eq!(titles, ["Best of 2 test records", "Worst of 2 test records"]);
}

/// A distributed prediction has one stage, and no curve, model or lineage.
pub fn check_distributed_prediction(fixture @ TeamFixture { cluster, browser, .. }: &TeamFixture) {
    cluster.workspace.write("input.fa", ">a\nGGGAAACCC\n>b\nGCGCUUUUGCGC\n");
    cluster.run_as("ann", "predict input.fa --model rna@1 --distributed").expect(0);
    fixture.open_view("runs");
    browser.click("#ended a", "predict-");
    assert_eq!(read_field(browser, "#stage", "Predicted records"), "2");
    assert_eq!(browser.list_texts(".tabs a"), ["Progress", "Stages", "Workers", "Log", "Attempts"]);
}
