//! A `stemloop serve` process, with an HTTP client for it.

use reqwest::{Certificate, Client, ClientBuilder, RequestBuilder};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::support::{Process, TestWorkspace, WAIT_TIMEOUT, wait_until};

pub const INFER_PATH: &str = "/v2/models/stemloop/infer";

pub struct TestServer {
    pub process: Process,
    pub address: String,
    pub client: Client,
    pub runtime: Runtime,
    scheme: &'static str,
}

impl TestServer {
    pub fn start(workspace: &TestWorkspace, arguments: &str) -> Self {
        Self::connect(workspace.start(&format!("serve --listen 127.0.0.1:0 --threads 1 {arguments}")))
    }

    pub fn connect(mut process: Process) -> Self {
        let address = process.wait_for_log("listening on ");
        let client = configure_client().build().unwrap();
        Self { process, address, client, runtime: Runtime::new().unwrap(), scheme: "http" }
    }

    /// Makes the client use TLS, and trust only `certificate_pem`.
    pub fn with_tls(self, certificate_pem: &str) -> Self {
        let certificate = Certificate::from_pem(certificate_pem.as_bytes()).unwrap();
        Self { client: configure_client().tls_certs_only([certificate]).build().unwrap(), scheme: "https", ..self }
    }

    pub fn format_url(&self, path: &str) -> String {
        format!("{}://{}{path}", self.scheme, self.address)
    }

    /// Returns the status and the body of the response.
    pub fn send_request(&self, request: RequestBuilder) -> (u16, String) {
        self.runtime.block_on(async {
            let response = request.send().await.unwrap();
            (response.status().as_u16(), response.text().await.unwrap())
        })
    }

    pub fn get_text(&self, path: &str) -> (u16, String) {
        self.send_request(self.client.get(self.format_url(path)))
    }

    pub fn post_json(&self, path: &str, request: &Value) -> (u16, Value) {
        let (status, body) = self.send_request(self.client.post(self.format_url(path)).body(request.to_string()));
        (status, serde_json::from_str(&body).unwrap())
    }

    /// `series` is a metric's name without the prefix, followed by its labels.
    pub fn read_metric(&self, series: &str) -> f64 {
        let (text, prefix) = (self.get_text("/metrics").1, format!("stemloop_serve_{series} "));
        let value = text.lines().find_map(|line| line.strip_prefix(&prefix));
        value.unwrap_or_else(|| panic!("no {series} in:\n{text}")).parse().unwrap()
    }

    pub fn wait_for_metric(&self, series: &str, is_expected: impl Fn(f64) -> bool) {
        wait_until(|| self.get_text("/metrics").1, || is_expected(self.read_metric(series)).then_some(()));
    }
}

pub fn create_request(sequences: &[&str]) -> Value {
    json!({"inputs": [{"name": "sequence", "shape": [sequences.len()], "datatype": "BYTES", "data": sequences}]})
}

/// Writes `cert.pem`, which is self-signed for the loopback address, and `key.pem`.
pub fn create_certificate(workspace: &TestWorkspace) {
    let arguments = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost \
                     -addext subjectAltName=IP:127.0.0.1,DNS:localhost -addext basicConstraints=CA:FALSE \
                     -keyout key.pem -out cert.pem";
    Process::spawn(workspace.create_tool_command("openssl", arguments)).finish().expect(0);
}

fn configure_client() -> ClientBuilder {
    stemloop_store::install_crypto_provider();
    Client::builder().no_proxy().timeout(WAIT_TIMEOUT)
}
