//! The server under concurrent requests.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use bytes::Bytes;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::TRNA;
use super::test_server::{INFER_PATH, TestServer, create_request};
use crate::support::{TestCluster, TestWorkspace, wait_until};

const EXPERIMENT: &str = "\
data: {sources: [rna.csv.gz], length: {max: 60}, split: {train: 0.8, valid: 0.1, test: 0.1}}
model: {preset: compact, dim: 16, ffn: 16, channels: [16, 16], blocks: 0}
pretrain: {steps: 2, batch: 4}
";

/// Stops the client threads when a test ends or panics.
struct StopGuard<'a>(&'a AtomicBool);

impl Drop for StopGuard<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

#[test]
fn ten_promotions_under_load_and_a_coordinator_outage_fail_no_request() {
    let workspace = TestWorkspace::new();
    workspace.write("e.yaml", EXPERIMENT);
    for version in [1, 2] {
        workspace
            .run_stemloop(&format!("run e.yaml --workers 1 --set seed={version} --set name=seed{version}"))
            .expect(0);
        workspace.run_stemloop(&format!("promote seed{version} rna")).expect(0);
    }
    workspace.run_stemloop("promote rna@1 rna@production").expect(0);
    let mut cluster = TestCluster::start(workspace, "");
    let arguments = "serve --listen 127.0.0.1:0 --threads 2 --model rna@production --poll-interval 0.05";
    let server = TestServer::connect(cluster.start_as("eve", arguments));

    let mut request = create_request(&[&TRNA[..20], &TRNA[20..45], &TRNA[45..]]);
    request["outputs"] = json!([{"name": "probabilities"}]);
    let is_stopped = AtomicBool::new(false);
    let (responses, last_version) = (Mutex::new(BTreeSet::new()), Mutex::new(Value::Null));
    std::thread::scope(|scope| {
        let _guard = StopGuard(&is_stopped);
        let send_requests = || {
            let _guard = StopGuard(&is_stopped);
            while !is_stopped.load(Ordering::Relaxed) {
                let (status, response) = server.post_json(INFER_PATH, &request);
                assert_eq!(status, 200, "{response}");
                responses
                    .lock()
                    .unwrap()
                    .insert((response["model_version"].to_string(), response["outputs"].to_string()));
                *last_version.lock().unwrap() = response["model_version"].clone();
            }
        };
        for _ in 0..3 {
            scope.spawn(send_requests);
        }
        let wait_for_version = |version: &str| {
            let is_done = || *last_version.lock().unwrap() == version || is_stopped.load(Ordering::Relaxed);
            wait_until(|| server.process.read_log(), || is_done().then_some(()));
        };
        wait_for_version("1");
        for change_index in 0..10 {
            let (arguments, version) = match change_index % 4 {
                1 => ("rollback rna@production", "1"),
                3 => ("promote rna@1 rna@production", "1"),
                _ => ("promote rna@2 rna@production", "2"),
            };
            cluster.run_as("ops", arguments).expect(0);
            wait_for_version(version);
            server.wait_for_metric("model_changes_total", |count| count == f64::from(change_index + 1));
        }
        cluster.coordinator.signal(Signal::KILL);
        server.wait_for_metric("model_update_failures_total", |count| count > 0.0);
    });
    // Each version gave one result, so no response mixed two versions or named the wrong one.
    let responses = Vec::from_iter(responses.into_inner().unwrap());
    assert!(responses.len() == 2 && responses[0].1 != responses[1].1, "{responses:?}");

    cluster.restart();
    cluster.run_as("ops", "promote rna@2 rna@production").expect(0);
    server.wait_for_metric("model_changes_total", |count| count == 11.0);
}

#[test]
fn overload_is_refused_with_status_429_in_flat_memory() {
    const PADDING_BYTES: usize = 256 << 10;
    const REFUSAL_COUNT: usize = 400;
    let server = TestServer::start(&TestWorkspace::new(), "--max-queue-bases 4096");
    let (status, response) = server.post_json(INFER_PATH, &create_request(&[TRNA; 41]));
    assert_eq!(status, 413, "{response}");

    // A binary input that the model does not read makes each body large, and is cheap to decode.
    let mut request = create_request(&[TRNA; 16]);
    let padding = [&(PADDING_BYTES as u32 / 16).to_le_bytes()[..], &[b' '; PADDING_BYTES / 16]].concat().repeat(16);
    let parameters = json!({"binary_data_size": padding.len()});
    let input = json!({"name": "features.padding", "shape": [16], "datatype": "BYTES", "parameters": parameters});
    request["inputs"].as_array_mut().unwrap().push(input);
    let json_text = request.to_string();
    let body = Bytes::from([json_text.as_bytes(), &padding].concat());
    let send_until_refused = |refusal_count: usize| {
        let refusals = AtomicUsize::new(0);
        let send_requests = async || {
            while refusals.load(Ordering::Relaxed) < refusal_count {
                let request = server.client.post(server.format_url(INFER_PATH)).body(body.clone());
                let response = request.header("inference-header-content-length", json_text.len()).send().await.unwrap();
                if response.status() != 200 {
                    assert_eq!(response.status(), 429);
                    assert_eq!(response.headers()["retry-after"], "1");
                    refusals.fetch_add(1, Ordering::Relaxed);
                }
            }
        };
        server.runtime.block_on(futures::future::join_all([(); 8].map(|()| send_requests())));
        read_peak_memory_bytes(&server)
    };
    let initial_peak_bytes = send_until_refused(40);
    let growth_bytes = send_until_refused(REFUSAL_COUNT).saturating_sub(initial_peak_bytes);
    assert!(growth_bytes < REFUSAL_COUNT * PADDING_BYTES / 4, "the peak grew by {growth_bytes} bytes");
    assert_eq!(server.read_metric("queue_bases"), 0.0);
    assert_eq!(server.post_json(INFER_PATH, &create_request(&[TRNA])).0, 200);
}

#[test]
fn a_short_request_overtakes_long_ones_and_a_disconnection_cancels_them() {
    let server = TestServer::start(&TestWorkspace::new(), "");
    let long_sequence = TRNA.repeat(50);
    let long_requests = [vec![long_sequence.as_str(); 30], vec![TRNA; 2000]].map(|sequences| {
        let request = server.client.post(server.format_url(INFER_PATH)).body(create_request(&sequences).to_string());
        server.runtime.spawn(async { request.send().await })
    });
    let queued_bases = (TRNA.len() * (50 * 30 + 2000)) as f64;
    server.wait_for_metric("queue_bases", |bases| bases == queued_bases);
    assert_eq!(server.post_json(INFER_PATH, &create_request(&[TRNA])).0, 200);
    assert_eq!(server.read_metric("queue_bases"), queued_bases);

    long_requests.iter().for_each(|task| task.abort());
    server.wait_for_metric("queue_bases", |bases| bases == 0.0);
    assert!(server.read_metric("sequences_total") < 2000.0);
}

fn read_peak_memory_bytes(server: &TestServer) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{}/status", server.process.pid().as_raw_nonzero())).unwrap();
    let value = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB")).unwrap();
    value.trim().parse::<usize>().unwrap() << 10
}
