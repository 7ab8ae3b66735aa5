//! `stemloop serve`. The clients of Triton and KServe are tested in `integrations`.

mod load;
mod test_server;

use std::io::{Read, Write};
use std::net::TcpStream;

use rustix::process::Signal;
use serde_json::{Value, json};
pub use test_server::{INFER_PATH, TestServer, create_certificate, create_request};

use crate::support::{Process, TestWorkspace, get_secret, wait_until};

const TRNA: &str = "GCGGAUUUAGCUCAGUUGGGAGAGCGCCAGACUGAAGAUCUGGAGGUCCUGUGUUCGAUCCACAGAAUUCGCACCA";

#[test]
fn predict_evaluate_and_serve_agree_without_the_worker_binary() {
    let workspace = TestWorkspace::new();
    let copy_arguments = concat!(env!("CARGO_BIN_EXE_stemloop"), " stemloop");
    Process::spawn(workspace.create_tool_command("cp", copy_arguments)).finish().expect(0);
    let start_client = |arguments: &str| {
        let mut command = workspace.create_tool_command(workspace.path("stemloop"), arguments);
        command.env_clear();
        Process::spawn(command)
    };
    let sequences = [TRNA, "ggggcgaaagcccT", "A"];
    workspace.write("input.fa", sequences.map(|sequence| format!(">id\n{sequence}\n")).concat());
    let predictions = start_client("predict input.fa").finish().expect(0).stdout;
    workspace.write("labels.dbn", &predictions);
    let evaluation = start_client("evaluate labels.dbn --model builtin:general").finish().expect(0).stdout;
    assert!(evaluation.contains("1.000 to 1.000"), "{evaluation}");
    start_client("predict input.fa --device cuda")
        .finish()
        .expect(1)
        .assert_stderr_contains(&["needs stemloop-worker"]);

    let server = TestServer::connect(start_client("serve --listen 127.0.0.1:0 --max-length 80 --max-body-bytes 9999"));
    let mut request = create_request(&sequences);
    request["id"] = "request-1".into();
    let (status, response) = server.post_json(INFER_PATH, &request);
    assert_eq!((status, &response["id"]), (200, &request["id"]), "{response}");
    assert_eq!(response["outputs"][0]["data"], predictions.lines().skip(2).step_by(3).collect::<Value>());
    let version = response["model_version"].as_str().unwrap();
    assert_eq!(
        server.post_json(&format!("/v2/models/stemloop/versions/{version}/infer"), &request),
        (200, response.clone())
    );
    assert_eq!(server.post_json(INFER_PATH, &create_request(&[])).1["outputs"][0]["data"], json!([]));

    let with_constraint = |constraint: &str| {
        let mut request = create_request(&["GGGGCGAAAGCCCC"]);
        let input = json!({"name": "constraint", "shape": [1], "datatype": "BYTES", "data": [constraint]});
        request["inputs"].as_array_mut().unwrap().push(input);
        request
    };
    let response = server.post_json(INFER_PATH, &with_constraint("(xxxxxxxxxxxx)")).1;
    assert_eq!(response["outputs"][0]["data"][0], "(............)", "{response}");

    for (path, request, expected_status, expected_message) in [
        ("/v2/models/other/infer", request.clone(), 404, "named `stemloop`"),
        ("/v2/models/stemloop/versions/7/infer", request.clone(), 404, version),
        ("/v1/models/stemloop:predict", request.clone(), 404, "no such path"),
        ("/v2", request.clone(), 405, "method"),
        (INFER_PATH, with_constraint("(.....)......."), 400, "cannot predict element 0"),
        (INFER_PATH, json!({"instances": []}), 400, "missing field `inputs`"),
        (INFER_PATH, create_request(&["ACGU", "AC-GU"]), 400, "element 1 of input `sequence`: position 3"),
        (INFER_PATH, create_request(&[&"A".repeat(81)]), 400, "81 bases, and the limit is 80"),
        (INFER_PATH, create_request(&[&"A".repeat(1 << 20)]), 413, "9999 bytes"),
    ] {
        let (status, response) = server.post_json(path, &request);
        assert_eq!(status, expected_status, "{response}");
        assert!(response["error"].as_str().unwrap().contains(expected_message), "{response}");
    }
    assert_eq!(server.read_metric("requests_total{status=\"200\"}"), 4.0);
    assert_eq!(server.read_metric("sequences_total"), 7.0);
}

#[test]
fn only_the_health_routes_are_public_and_a_public_address_needs_tokens() {
    let workspace = TestWorkspace::new();
    workspace.run_stemloop("serve --listen 0.0.0.0:0").expect(2).assert_stderr_contains(&["needs --tokens"]);
    let open_server = TestServer::start(&workspace, "");
    let request = open_server.client.get(open_server.format_url("/v2")).header("host", "rebound.example");
    assert_eq!(open_server.send_request(request).0, 403);

    workspace.write("tokens", format!("app viewer {}\npool worker {}\n", get_secret("app"), get_secret("pool")));
    create_certificate(&workspace);
    let server = TestServer::start(&workspace, "--tokens tokens --tls-cert cert.pem --tls-key key.pem")
        .with_tls(&workspace.read("cert.pem"));
    for path in ["/v2/health/live", "/v2/health/ready", "/v2/models/stemloop/ready"] {
        assert_eq!(server.get_text(path).0, 200, "{path}");
    }
    for path in ["/v2", "/v2/models/stemloop", "/v2/models/stemloop/config", "/metrics", "/other", INFER_PATH] {
        assert_eq!(server.get_text(path).0, 401, "{path}");
    }
    for (user, expected_status) in [("app", 200), ("pool", 403), ("unknown", 401)] {
        let request = server.client.post(server.format_url(INFER_PATH)).bearer_auth(get_secret(user));
        assert_eq!(server.send_request(request.body(create_request(&[TRNA]).to_string())).0, expected_status, "{user}");
    }
}

#[test]
fn shutdown_reports_unreadiness_and_finishes_requests_in_progress() {
    let workspace = TestWorkspace::new();
    let mut delayed_server = TestServer::start(&workspace, "--shutdown-delay 3600");
    delayed_server.process.signal(Signal::TERM);
    delayed_server.process.wait_for_log("shutting down");
    assert_eq!(delayed_server.get_text("/v2/health/ready").0, 503);
    assert_eq!(delayed_server.post_json(INFER_PATH, &create_request(&[TRNA])).0, 200);

    let mut server = TestServer::start(&workspace, "--shutdown-timeout 3600");
    // The client's pool keeps this connection open, which must not delay the exit.
    assert_eq!(server.get_text("/v2/health/ready").0, 200);
    let body = create_request(&[TRNA]).to_string();
    let mut stream = TcpStream::connect(&server.address).unwrap();
    let headers = format!("Host: localhost\r\nExpect: 100-continue\r\nContent-Length: {}", body.len());
    write!(stream, "POST {INFER_PATH} HTTP/1.1\r\n{headers}\r\n\r\n").unwrap();
    // The interim response shows that the server has started the request.
    stream.read_exact(&mut [0]).unwrap();
    server.process.signal(Signal::TERM);
    wait_until(|| "the listener to close".into(), || TcpStream::connect(&server.address).err());
    stream.write_all(body.as_bytes()).unwrap();
    let response = std::io::read_to_string(stream).unwrap();
    assert!(response.contains("HTTP/1.1 200 OK") && response.contains("(((((((.."), "{response}");
    server.process.finish().expect(0);
}
