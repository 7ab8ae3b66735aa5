//! What outlives a coordinator's process: training, through a standby, and pending webhook calls.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{
    MockServer, Process, TestCluster, TestWorkspace, find_free_address, format_response, get_stage, list_weights,
    wait_until,
};

const SETTINGS: &str =
    "--set pretrain.pw=16 --set pretrain.epochs=12 --set pretrain.schedule=constant --set finetune=false";

#[test]
fn standbys_forward_connections_and_one_continues_training_to_the_same_weights() {
    let mut cluster = TestCluster::start(TestWorkspace::new(), "");
    let addresses = [(); 2].map(|()| find_free_address().to_string());
    let mut standbys: Vec<Process> =
        Vec::from(addresses.each_ref().map(|address| {
            cluster.workspace.start(&format!("coordinator --standby --tokens tokens --listen {address}"))
        }));
    for address in &addresses {
        let list_runs = || cluster.run_as("eve", &format!("list --coordinator {address}"));
        wait_until(|| list_runs().stderr, || (list_runs().code == Some(0)).then_some(()));
    }
    assert!(standbys.iter().all(|standby| !standby.read_log().contains("listening on")));

    cluster.address = format!("{},{}", cluster.address, addresses.join(","));
    let mut worker = cluster.start_worker();
    let submission = cluster.start_as("ann", &format!("submit tiny.yaml --wait --json {SETTINGS}"));
    let find_step = |cluster: &TestCluster| {
        let output = Some(cluster.run_as("eve", "status tiny --json")).filter(|output| output.code == Some(0))?;
        output.status().stages.get(1).map(|stage| stage.steps)
    };
    wait_until(|| worker.read_log(), || find_step(&cluster).filter(|step| *step > 0));
    cluster.coordinator.signal(Signal::KILL);
    let kill_time = Instant::now();
    let has_resumed = |standby: &Process| standby.read_log().contains("resuming at step");
    let index = wait_until(|| standbys[0].read_log(), || standbys.iter().position(has_resumed));
    println!("training resumed after {:.2?}", kill_time.elapsed());

    let run = submission.finish().expect(0).status();
    assert_eq!((run.attempt, get_stage(&run, "pretrain").cached), (1, false));
    assert!(!standbys[1 - index].read_log().contains("listening on") && !standbys[1 - index].has_ended());
    assert!(!worker.has_ended());

    // A coordinator that was only suspended finds itself fenced.
    let mut active = standbys.swap_remove(index);
    active.signal(Signal::STOP);
    standbys[0].wait_for_log("listening on");
    active.signal(Signal::CONT);
    assert_ne!(active.finish().code, Some(0));
    assert_eq!(list_weights(&run), list_weights(&cluster.workspace.train(&format!("--store local {SETTINGS}"))));
    cluster.run_as("eve", "status tiny").expect(0);
}

#[test]
fn webhooks_are_delivered_after_a_restart_in_each_receivers_format() {
    let is_up = Arc::new(AtomicBool::new(false));
    let deliveries = Arc::new(Mutex::new(serde_json::Map::new()));
    let server = MockServer::start({
        let (is_up, deliveries) = (is_up.clone(), deliveries.clone());
        move |request| {
            if !is_up.load(Ordering::SeqCst) {
                return format_response("503 Service Unavailable", "");
            }
            let path = request.line.split(' ').nth(1).unwrap().to_owned();
            deliveries.lock().unwrap().insert(path, serde_json::from_slice(&request.body).unwrap());
            format_response("200 OK", "")
        }
    });
    let url = server.get_url();
    let flags = format!(
        "--webhook a={url}/json --webhook b=slack:{url}/slack --webhook c=teams:{url}/teams --webhook d=google-chat:{url}/chat"
    );
    let mut cluster = TestCluster::start(TestWorkspace::new(), &flags);
    let run = cluster.run_as("ann", "submit tiny.yaml --set notify=[a,b,c,d]").expect(0).stdout;
    cluster.run_as("ann", "cancel tiny").expect(0);
    cluster.coordinator.wait_for_log("retrying");
    cluster.coordinator.signal(Signal::KILL);
    is_up.store(true, Ordering::SeqCst);
    cluster.restart();

    let get_bodies = || Some(deliveries.lock().unwrap().clone()).filter(|bodies| bodies.len() == 4);
    let bodies = Value::from(wait_until(|| cluster.coordinator.read_log(), get_bodies));
    let text = format!("stemloop run {} is cancelled", run.trim());
    assert_eq!((&bodies["/json"]["state"], &bodies["/json"]["submitter"]), (&json!("cancelled"), &json!("ann")));
    assert_eq!(bodies["/slack"], json!({"text": text, "mrkdwn": false}));
    assert_eq!(bodies["/chat"], json!({"text": text}));
    let attachment = &bodies["/teams"]["attachments"][0];
    assert_eq!(attachment["contentType"], "application/vnd.microsoft.card.adaptive");
    assert_eq!(attachment["content"]["body"][0]["text"], text);

    let store =
        stemloop_store::Store::open(stemloop_store::StoreUrl::Local(cluster.workspace.path(".stemloop"))).unwrap();
    let list_pending = || crate::support::block_on(store.notifications().list_notifications()).unwrap();
    wait_until(|| format!("{:?}", list_pending()), || list_pending().is_empty().then_some(()));
}
