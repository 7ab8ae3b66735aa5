//! One cluster and one browser, which the checks of the views of completed runs share.

use stemloop_core::status::RunStatus;

use super::{READY, TABS, assert_fits_phone, registry, results, sign_in};
use crate::support::{Browser, TestCluster, TestWorkspace, get_secret};

const BASE_SETTINGS: &str = "--set pretrain.pw=16 --set finetune.families=[tRNA]";
const SWEEP_SETTINGS: &str = "--set name=grid --set sweep.grid.finetune.lr=[1e-4,3e-3] --set sweep.seeds=[1,2] \
    --set sweep.grid.finetune.strategy=[full,top] --set sweep.halving.key=finetune.steps \
    --set sweep.halving.budgets=[2,6] --set sweep.halving.factor=2";
/// Every run passes it, and is compared with the champion.
const POLICY: &str = "gates: [{metric: f1, max_drop: 1, each_family: true, min_records: 1}]";

pub struct TeamFixture {
    pub cluster: TestCluster,
    pub browser: Browser,
    /// Promoted to `rna@production` as `rna@1`.
    pub first: RunStatus,
    /// Differs from `first` in `pretrain.lr`, and replaces it as `rna@2`.
    pub second: RunStatus,
    /// Four trials with two seeds and two budgets, which share their pre-training.
    pub sweep: RunStatus,
}

impl TeamFixture {
    /// Opens `#/route`, and waits until it has loaded.
    pub fn open_view(&self, route: &str) {
        self.browser.open("about:blank");
        self.browser.open(&format!("http://{}/#/{route}", self.cluster.address));
        self.browser.wait_until("document.querySelector('h1') && !document.querySelector('.loading')");
    }

    pub fn switch_user(&self, user: &str) {
        self.browser.click("header button", "Sign out");
        sign_in(&self.browser, &get_secret(user));
        self.browser.wait_until(&format!("document.querySelector('.account')?.textContent.startsWith('{user}')"));
    }
}

/// Submits `tiny.yaml` as `user`, and waits for it to end with `exit_code`.
pub fn submit_run(cluster: &TestCluster, user: &str, settings: &str, exit_code: i32) -> RunStatus {
    let arguments = format!("submit tiny.yaml --wait --json {BASE_SETTINGS} {settings}");
    cluster.run_as(user, &arguments).expect(exit_code).status()
}

#[test]
#[ignore = "make browser"]
fn the_views_of_completed_runs_agree_with_the_cli() {
    let (cluster, browser) = (TestCluster::start(TestWorkspace::new(), ""), Browser::start());
    // The page of the sweep is open from before its first trial, so that its plots are drawn as the scores arrive.
    let sweep_id =
        cluster.run_as("ann", &format!("submit tiny.yaml {BASE_SETTINGS} {SWEEP_SETTINGS}")).expect(0).stdout;
    browser.open(&format!("http://{}/#/runs/{}/sweep", cluster.address, sweep_id.trim()));
    sign_in(&browser, &get_secret("eve"));
    browser.wait_for_text("no worker is connected");
    let _worker = cluster.start_worker();
    browser.wait_for_elements("h1 .good");
    assert_eq!(browser.wait_for_elements("[aria-label$='finetune.strategy'] .tick"), ["full", "top"]);
    let sweep = cluster.run_as("eve", "status grid --json --leaderboard cli.csv").expect(0).status();

    cluster.workspace.write("policy.yaml", POLICY);
    cluster.run_as("ops", "policy rna@production --file policy.yaml").expect(0);
    let first_settings = "--set name=first --set promote=rna@production --set tags=[baseline] --git-commit abc123";
    let first = submit_run(&cluster, "ann", first_settings, 0);
    submit_run(&cluster, "ci", first_settings, 0);
    let second =
        submit_run(&cluster, "ann", "--set name=second --set promote=rna@production --set pretrain.lr=0.002", 0);
    let fixture = TeamFixture { cluster, browser, first, second, sweep };

    results::check_run_list(&fixture);
    results::check_comparison(&fixture);
    results::check_sweep(&fixture);
    results::check_trial_selection(&fixture);
    results::check_predictions(&fixture);
    results::check_smallest_run(&fixture);
    registry::check_attempts_and_lineage(&fixture);
    registry::check_failed_gates(&fixture);
    registry::check_alias_actions(&fixture);
    results::check_distributed_prediction(&fixture);
    check_phone_layout(&fixture);
    let errors = fixture.browser.errors();
    assert!(errors.iter().all(|error| error.contains("Failed to load resource")), "{errors:?}");
}

fn check_phone_layout(fixture: &TeamFixture) {
    let (sweep, first) = (&fixture.sweep.run_id, &fixture.first.run_id);
    let sections = ["runs", "workers", "registry", "registry?model=rna", "registry?model=rna&version=1"];
    let tabs = TABS.into_iter().chain(["attempts"]).map(|tab| format!("runs/{sweep}/{tab}"));
    for route in sections.map(String::from).into_iter().chain(tabs).chain([format!("compare?of={first},{sweep}")]) {
        fixture.open_view(&route);
        fixture.browser.wait_until(READY);
        assert_fits_phone(&fixture.browser);
    }
}
