//! A real API server and etcd. There are no nodes, so no pod starts.

use serde_json::json;

use super::run_tool;
use crate::support::{Process, TestWorkspace, get_secret, get_tool_path, network, wait_until};

pub const API_SERVER_URL: &str = "https://127.0.0.1:6443";

/// On the loopback address of the test's own network, so their usual ports are free.
pub fn start_control_plane(workspace: &TestWorkspace) -> [Process; 2] {
    network::create_hosts(0);
    Process::spawn(workspace.create_tool_command("openssl", "genrsa -out accounts.key 2048")).finish().expect(0);
    workspace.write("tokens.csv", format!("{},admin,1,system:masters\n", get_secret("kubernetes")));
    write_kubeconfig(workspace, "kubeconfig", &get_secret("kubernetes"));
    let etcd =
        Process::spawn(workspace.create_tool_command(get_tool_path("bin/etcd"), "--data-dir etcd --unsafe-no-fsync"));
    let flags = format!(
        "--etcd-servers http://127.0.0.1:2379 --bind-address 127.0.0.1 --advertise-address {} --cert-dir certificates \
         --token-auth-file tokens.csv --authorization-mode RBAC --service-cluster-ip-range 10.96.0.0/16 \
         --service-account-issuer {API_SERVER_URL} --service-account-jwks-uri {API_SERVER_URL}/openid/v1/jwks \
         --service-account-key-file accounts.key --service-account-signing-key-file accounts.key",
        network::BRIDGE_IP
    );
    let server = Process::spawn(workspace.create_tool_command(get_tool_path("bin/kube-apiserver"), &flags));
    wait_until(
        || server.read_log(),
        || {
            // Each poll starts a large program, which would otherwise take a core from the server.
            std::thread::sleep(std::time::Duration::from_millis(300));
            (run_tool(workspace, "kubectl", "get --raw /readyz").code == Some(0)).then_some(())
        },
    );
    [etcd, server]
}

pub fn write_kubeconfig(workspace: &TestWorkspace, name: &str, token: &str) {
    let config = json!({
        "clusters": [{"name": "test", "cluster": {"server": API_SERVER_URL, "insecure-skip-tls-verify": true}}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    });
    workspace.write(name, config.to_string());
}
