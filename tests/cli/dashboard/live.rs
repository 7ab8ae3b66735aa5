//! Runs in progress, on a cluster and under `stemloop run`.

use rustix::process::Signal;
use stemloop_core::status::{RunState, StageState, TrialState};

use super::{assert_fits_phone, read_column, read_field, show_tab, sign_in};
use crate::support::{Browser, Process, TestCluster, TestWorkspace, find_free_address, get_secret, wait_until};

const LONG_TRAINING: &str = "--set pretrain.epochs=10000 --set pretrain.schedule=constant";

#[test]
#[ignore = "make browser"]
fn the_dashboard_follows_a_run_through_a_lost_worker_and_a_restart() {
    let (mut cluster, browser) = (TestCluster::start(TestWorkspace::new(), ""), Browser::start());
    let run = cluster.run_as("ann", &format!("submit tiny.yaml --set pretrain.pw=16 {LONG_TRAINING}")).expect(0).stdout;
    let (page, run) = (format!("http://{}/", cluster.address), run.trim());

    browser.open(&page);
    sign_in(&browser, &get_secret("pool"));
    browser.wait_for_text("needs the viewer role");
    assert!(!browser.text().contains(run));
    sign_in(&browser, &get_secret("eve"));
    assert_eq!(read_column(&browser, "queue", "Wait reason"), ["no worker is connected"]);
    assert_fits_phone(&browser);
    browser.eval("window.loadedOnce = true");
    while browser.eval("document.activeElement.textContent") != run {
        browser.press("\t");
    }
    browser.press("\n");

    let [mut surviving_worker, mut killed_worker] =
        ["staying", "doomed"].map(|name| cluster.start_as("pool", &format!("worker --threads 1 --name {name}")));
    let points = "parseInt(document.querySelector('[aria-label^=\"Validation F1 against\"]:has(canvas)')?.ariaLabel.split(': ')[1])";
    let wait_for_new_point = || browser.wait_until(&format!("{points} > {}", browser.wait_until(points)));
    wait_for_new_point();
    check_timing(&browser);

    browser.open(&format!("{page}#/workers"));
    browser.wait_until("document.querySelectorAll('#workers .phases').length == 2");
    assert!(read_column(&browser, "workers", "Utilization").iter().all(|cell| cell.contains('%')));
    assert_fits_phone(&browser);
    killed_worker.signal(Signal::KILL);
    browser.wait_for_text("Warning: worker doomed was lost near step");
    browser.wait_until(
        "document.querySelector('.timeline .lost') && document.querySelector('#workers').tBodies[0].rows.length == 1",
    );

    show_tab(&browser, &page, run, "");
    cluster.coordinator.signal(Signal::KILL);
    browser.wait_for_text("The coordinator does not respond");
    cluster.restart();
    browser.wait_until("!document.querySelector('[role=status]').textContent");
    wait_for_new_point();
    assert_eq!(browser.eval("window.loadedOnce"), true);

    check_report_from_store(&cluster.workspace, &browser);
    check_cancellation(&cluster, &browser, run, &mut surviving_worker);
    let errors = browser.errors();
    assert!(errors.iter().all(|error| error.contains("Failed to load resource")), "{errors:?}");
}

fn check_timing(browser: &Browser) {
    for scope in ["main", "#stage"] {
        assert!(read_field(browser, scope, "Remaining").starts_with("about "), "{scope}");
        let elapsed = read_field(browser, scope, "Elapsed");
        wait_until(|| "the elapsed time".into(), || (read_field(browser, scope, "Elapsed") != elapsed).then_some(()));
    }
    let phases = browser.wait_for_elements(".step-time li");
    assert!(phases.len() == 4 && phases[1].starts_with("compute") && !phases[1].contains(" 0 ms"), "{phases:?}");
    assert!(read_field(browser, "#stage", "Device utilization").ends_with('%'));
}

/// The store has a run in progress called `tiny`.
fn check_report_from_store(workspace: &TestWorkspace, browser: &Browser) {
    let get_status = || workspace.run_stemloop("status tiny --json --store .stemloop").expect(0).status();
    wait_until(|| "a saved status".into(), || get_status().stages.iter().any(|stage| stage.steps > 0).then_some(()));
    workspace.run_stemloop("report tiny --store .stemloop --output active.html").expect(0);
    browser.open(&format!("file://{}", workspace.path("active.html").display()));
    assert_eq!(browser.wait_for_elements("h1 .badge"), ["▶running"]);
    browser.wait_for_elements("#stage canvas");
}

fn check_cancellation(cluster: &TestCluster, browser: &Browser, run: &str, worker: &mut Process) {
    let settings = format!("--set name=grid --set sweep.grid.pretrain.lr=[1e-4,1e-3] {LONG_TRAINING}");
    let sweep = cluster.run_as("ci", &format!("submit tiny.yaml {settings}")).expect(0).stdout;
    let (page, sweep) = (format!("http://{}/", cluster.address), sweep.trim());
    worker.signal(Signal::TERM);
    show_tab(browser, &page, run, "log");
    browser.wait_for_text("worker staying disconnected near step");
    assert_fits_phone(browser);

    // The focused run moves from the queue to the other table.
    browser.open(&format!("{page}#/runs"));
    browser.wait_until("document.querySelector('#queue')?.tBodies[0].rows.length == 2");
    browser.eval("document.querySelector('#queue td a').focus()");
    cluster.run_as("ann", &format!("cancel {run}")).expect(0);
    browser.wait_for_elements("#ended");
    assert_eq!(browser.eval("document.activeElement.closest('#ended') && document.activeElement.text"), run);

    show_tab(browser, &page, sweep, "sweep");
    for (user, expected_buttons) in [("eve", &[][..]), ("ann", &[]), ("ci", &["Cancel run…"])] {
        browser.click("header button", "Sign out");
        sign_in(browser, &get_secret(user));
        browser.wait_until("document.querySelector('.account span') && document.querySelector('#trials') != null");
        assert_eq!(browser.list_texts(".heading button"), expected_buttons);
        if user == "ann" {
            let headers = "{authorization: 'Bearer ' + sessionStorage.token, 'content-type': 'application/json'}";
            let options = format!("{{method: 'POST', headers: {headers}, body: '{{\"run\": \"{sweep}\"}}'}}");
            assert_eq!(browser.eval(&format!("fetch('api/cancel', {options}).then(({{status}}) => status)")), 403);
        }
    }
    browser.click("button", "Cancel run…");
    browser.click("dialog button", "Cancel run");
    browser.wait_for_text("cancelled by ci");
    assert_eq!(read_column(browser, "trials", "State"), ["⊘cancelled"; 2]);
    browser.click(".tabs a", "Stages");
    assert!(read_column(browser, "stages", "State")[1..].iter().all(|state| state == "⊘cancelled"));
    let status = cluster.run_as("eve", "status grid --json").expect(0).status();
    assert!(status.trials.iter().all(|trial| trial.state == TrialState::Cancelled));
    assert!(status.stages[1..].iter().all(|stage| stage.state == StageState::Cancelled));
}

#[test]
#[ignore = "make browser"]
fn the_page_of_a_local_run_outlives_its_coordinator() {
    let (workspace, browser) = (TestWorkspace::new(), Browser::start());
    let mut run = workspace.start(&format!("run tiny.yaml {LONG_TRAINING}"));
    browser.open(&run.wait_for_log("dashboard: "));
    browser.wait_for_text("chose");
    browser
        .wait_until("document.querySelectorAll('.interval').length >= 2 && document.querySelector('.graph .running')");
    // The link names the stage on screen, which the user has not chosen.
    browser.wait_until("location.hash.endsWith('?stage=pretrain')");
    check_report_from_store(&workspace, &browser);
    browser.navigate_back();
    wait_for_subscription(&browser);
    run.signal(Signal::INT);
    run.finish().expect(130);
    browser.wait_for_text("its coordinator has exited");
    assert_eq!(browser.list_texts("h1 .badge"), ["○interrupted"]);
    assert_eq!(browser.list_texts(".graph .running"), [""; 0]);

    // The run reads its records from a pipe, so that it cannot end before the page is open.
    let workspace = workspace.with_env_var("STEMLOOP_DASHBOARD_TOKEN", &get_secret("eve"));
    Process::spawn(workspace.create_tool_command("mkfifo", "pipe.csv.gz")).finish().expect(0);
    let address = find_free_address();
    let settings = "--set data.sources=pipe.csv.gz --set pretrain.pw=16 --set finetune=false";
    let run = workspace.start(&format!("run tiny.yaml --json --dashboard-port {} {settings}", address.port()));
    wait_until(|| run.read_log(), || std::net::TcpStream::connect(address).ok());
    browser.open(&format!("http://{address}/#/runs?token={}", get_secret("eve")));
    wait_for_subscription(&browser);
    workspace.write("pipe.csv.gz", std::fs::read(workspace.path("rna.csv.gz")).unwrap());
    assert_eq!(run.finish().expect(0).status().state, RunState::Done);
    browser.wait_for_text("its coordinator has exited");
    assert_eq!(browser.list_texts("h1 .badge"), ["✓done"]);
    assert!(!browser.text().contains("does not respond"));
    browser.click(".tabs a", "Predictions");
    browser.wait_for_text("Worst of");
}

/// Waits until the page holds the request for the final data.
fn wait_for_subscription(browser: &Browser) {
    let is_held = "navigator.locks.query().then(({held}) => held.length > 0)";
    wait_until(|| browser.text(), || (browser.eval(is_held) == true).then_some(()));
    browser.eval("fetch('healthz').then(() => null)");
}
