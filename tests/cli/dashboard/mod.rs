//! The dashboard and the report. `make browser` runs those that need Chromium.

mod benchmark;
mod live;
mod registry;
mod results;
mod team;

use serde_json::json;
use stemloop_core::sample_predictions::{Quantile, SamplePredictions};
use stemloop_store::{Store, layout};

use crate::support::{Browser, TestCluster, TestWorkspace, block_on, get_secret, get_stage};

const MARKUP: &str = "</script><img/src=x/onerror=alert(1)><b>bold</b>";
const TABS: [&str; 7] = ["", "sweep", "stages", "predictions", "workers", "log", "lineage"];
const READY: &str = "document.querySelector('.card') && !document.querySelector('.loading')";

/// Types `token` without touching the field, which must have the focus.
fn sign_in(browser: &Browser, token: &str) {
    browser.wait_until("document.activeElement.name == 'token' && !document.activeElement.value");
    browser.press(&format!("{token}\n"));
}

/// Returns the value beside the first label `name` within the element `scope`, once there is one.
fn read_field(browser: &Browser, scope: &str, name: &str) -> String {
    let labels = format!("[...document.querySelectorAll('{scope} dt')]");
    let value = browser
        .wait_until(&format!("{labels}.find((label) => label.textContent == '{name}')?.nextSibling.textContent"));
    value.as_str().unwrap().to_owned()
}

/// Returns the cells of the column `name` of the table `id`, once it has any.
fn read_column(browser: &Browser, id: &str, name: &str) -> Vec<String> {
    browser.wait_for_elements(&format!("#{id} td[data-label='{name}']"))
}

/// Asserts that at a phone's width, the page does not scroll sideways and each table cell is on screen.
fn assert_fits_phone(browser: &Browser) {
    browser.set_viewport(390, 800);
    let is_on_screen = "(cell) => cell.getBoundingClientRect().right <= innerWidth";
    let cells = "[...document.querySelectorAll('td, .diagram svg, .scatter svg')]";
    browser.wait_until(&format!("document.documentElement.scrollWidth <= innerWidth && {cells}.every({is_on_screen})"));
    browser.set_viewport(1280, 900);
}

fn show_tab(browser: &Browser, page: &str, run: &str, tab: &str) {
    browser.open(&format!("{page}#/runs/{run}/{tab}"));
    browser.wait_until(&format!(
        "document.querySelector('.tabs [aria-current]')?.hash.split('?')[0].endsWith('/{tab}') && {READY}"
    ));
}

#[test]
fn the_examples_are_what_predict_gives_and_the_same_for_any_number_of_workers() {
    let [(workspace, run, one), (.., three)] = ["1", "3"].map(|workers| {
        let workspace = TestWorkspace::new();
        let run = workspace.train(&format!("--workers {workers} --set pretrain.pw=16 --set finetune=false"));
        let store = Store::open(workspace.path(".stemloop").to_str().unwrap().parse().unwrap()).unwrap();
        let examples: SamplePredictions = block_on(
            store.read_document(&layout::get_sample_predictions_path(get_stage(&run, "pretrain").key.unwrap())),
        )
        .unwrap()
        .unwrap();
        (workspace, run, examples)
    });
    assert_eq!(one, three);
    let [best, median, worst] = &one.0[..] else { panic!("{one:?}") };
    let mean = get_stage(&run, "pretrain").metrics.test.unwrap().f1;
    assert!(best.quantile == Quantile::Best && best.f1 > median.f1.max(mean) && worst.f1 < median.f1.min(mean));
    let true_positives = best.predicted_pairs.iter().filter(|pair| best.labelled_pairs.contains(pair)).count() as f64;
    assert!(
        (2.0 * true_positives / (best.predicted_pairs.len() + best.labelled_pairs.len()) as f64 - best.f1).abs() < 1e-5
    );

    workspace.write("best.fa", format!(">best\n{}\n", best.sequence));
    let folded: serde_json::Value =
        workspace.run_stemloop("predict --model tiny --format jsonl best.fa").expect(0).json();
    assert_eq!(folded["pairs"], json!(best.predicted_pairs.iter().map(|(i, j)| [i + 1, j + 1]).collect::<Vec<_>>()));
    assert_eq!(workspace.run_stemloop("report").expect(0).stdout, format!("{}.html\n", run.run_id));
}

#[test]
#[ignore = "make browser"]
fn markup_is_escaped_and_a_report_makes_no_request() {
    let (cluster, browser) = (TestCluster::start(TestWorkspace::new(), ""), Browser::start());
    let table = cluster.workspace.run_stemloop("data convert rna.csv.gz --format csv").expect(0).stdout;
    cluster.workspace.write(
        "odd.csv",
        table.trim().replace(",Vault,", &format!(",F{MARKUP},")).replace('\n', &format!("\nI{MARKUP}")),
    );
    let _worker = cluster.start_as("pool", &format!("worker --threads 1 --name W{MARKUP}"));
    cluster
        .run_as("ann", &format!("submit tiny.yaml --set name='{MARKUP}'"))
        .expect(2)
        .assert_stderr_contains(&["name"]);
    let settings = format!(
        "--set data.sources=odd.csv --set finetune.families=['F{MARKUP}'] --set sweep.grid.finetune.lr=[1e-4,3e-3] \
         --set gates.min=0 --set gates.min_records=1 --set promote=rna@live --git-commit C{MARKUP}"
    );
    let run = cluster.run_as("ann", &format!("submit tiny.yaml --wait --json {settings}")).expect(0).status();
    cluster.run_as("eve", "report tiny --output asked.html").expect(0);

    let live = format!("http://{}/", cluster.address);
    browser.open(&format!("{live}#/runs/{MARKUP}"));
    sign_in(&browser, &get_secret("eve"));
    browser.wait_for_text("There is no run");
    let files = [run.report.clone().unwrap(), cluster.workspace.path("asked.html").display().to_string()];
    for page in [live.clone()].into_iter().chain(files.map(|file| format!("file://{file}"))) {
        browser.open("about:blank");
        drop((browser.requests(), browser.errors()));
        for (tab, marker) in TABS.into_iter().zip(["F", "F", "F", "I", "W", "W", "C"]) {
            show_tab(&browser, &page, &run.run_id.0, tab);
            assert!(browser.text().contains(&format!("{marker}{MARKUP}")), "{page} {tab}: {}", browser.text());
            assert_eq!(browser.eval("document.querySelectorAll('img, b').length + document.scripts.length"), 2);
        }
        show_tab(&browser, &page, &run.run_id.0, "sweep");
        for (order, first) in [("finetune.lr", "trial-1"), ("-finetune.lr", "trial-2")] {
            browser.eval("document.querySelector('#trials th:last-child a').focus()");
            browser.press("\n");
            browser.wait_until(&format!(
                "location.hash.endsWith('={order}') && document.querySelector('#trials td a').text == '{first}'"
            ));
        }
        browser.open(&format!("{page}#/compare?of={0}:trial-1,{0}:trial-2&stage=finetune/F{MARKUP}", run.run_id));
        assert_eq!(browser.wait_for_elements("#differences tbody th"), ["finetune.lr"]);
        browser.open(&format!("{page}#/registry?model=rna&version=1"));
        assert_eq!(read_field(&browser, "main", "Git commit"), format!("C{MARKUP}"));
        assert_eq!(browser.eval("document.querySelectorAll('img, b').length"), 0);
        browser.open(&format!("{page}#/registry?model=rna"));
        browser.wait_for_text("promotion");
        assert_eq!(browser.errors(), [""; 0]);
        let requests = browser.requests();
        let is_own = |url: &String| url.starts_with(&page) || url == "data:,";
        assert!(!requests.is_empty() && requests.iter().all(is_own), "{requests:?}");
    }
}
