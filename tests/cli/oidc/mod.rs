//! Single sign-on and workload tokens, against the provider of `provider.js`.

mod sign_in;
mod workload_tokens;

use serde_json::Value;

use crate::support::{
    Process, ProcessOutput, TestCluster, TestWorkspace, block_on, find_free_address, get_repository_root,
};

const ACCESS_FILE: &str = "
teams: {vision: {max_priority: 5}}
issuers:
  corp:
    url: ISSUER
    audience: stemloop
    sign_in: {client_id: dashboard, client_secret_file: client-secret, cli_client_id: cli}
    rules:
      - {claims: {groups: vision}, role: submitter, team: vision, read_data: true}
      - {claims: {repository: acme/rna, ref: refs/heads/*}, role: submitter, team: vision}
      - {claims: {project_path: acme/rna, ref_protected: true}, role: submitter, team: vision}
";

/// A provider, and a coordinator that accepts its tokens.
struct SignInCluster {
    cluster: TestCluster,
    issuer: String,
    _provider: Process,
}

impl SignInCluster {
    fn start() -> Self {
        let workspace = TestWorkspace::new();
        let port = find_free_address().port();
        let issuer = format!("http://127.0.0.1:{port}");
        workspace.write("access.yaml", ACCESS_FILE.replace("ISSUER", &issuer));
        workspace.write("client-secret", "test-only-client-secret\n");
        let cluster = TestCluster::start(workspace, "--access access.yaml");
        let mut command = cluster.workspace.create_tool_command("node", "");
        command.arg(get_repository_root().join("tests/cli/oidc/provider.js"));
        command.args([port.to_string(), format!("http://{}/", cluster.address)]);
        let mut provider = Process::spawn(command);
        provider.wait_for_log("listening on");
        Self { cluster, issuer, _provider: provider }
    }

    /// Calls one of the provider's control routes, and returns the response.
    fn control_provider(&self, route: &str, body: Value) -> String {
        stemloop_store::install_crypto_provider();
        let request = reqwest::Client::new().post(format!("{}/test/{route}", self.issuer)).body(body.to_string());
        block_on(async { request.send().await?.error_for_status()?.text().await }).unwrap()
    }

    /// Starts a command without a token, with the workspace as its home directory.
    fn start_command(&self, arguments: &str, variables: &[(&str, &str)]) -> Process {
        let mut command = self.cluster.create_command("nobody", arguments);
        command
            .env_remove("STEMLOOP_TOKEN")
            .env("HOME", self.cluster.workspace.path(""))
            .envs(variables.iter().copied());
        Process::spawn(command)
    }

    fn run_command(&self, arguments: &str) -> ProcessOutput {
        self.start_command(arguments, &[]).finish()
    }
}
