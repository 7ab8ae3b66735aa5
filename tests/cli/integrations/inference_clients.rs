//! The Python clients of Triton and KServe, against `stemloop serve`.

use serde_json::Value;

use crate::serving::{TestServer, create_certificate};
use crate::support::{Process, TestWorkspace, get_repository_root, get_secret, get_tool_path};

const SEQUENCES: [&str; 2] =
    ["GGGGCGAAAGCCCC", "GCGGAUUUAGCUCAGUUGGGAGAGCGCCAGACUGAAGAUCUGGAGGUCCUGUGUUCGAUCCACAGAAUUCGCACCA"];

#[test]
#[ignore = "make integrations"]
fn triton_and_kserve_clients_get_the_structures_of_predict() {
    let workspace = TestWorkspace::new().with_env_var("STEMLOOP_TOKEN", &get_secret("app"));
    workspace.write("tokens", format!("app viewer {}\n", get_secret("app")));
    create_certificate(&workspace);
    workspace.write("input.fa", SEQUENCES.map(|sequence| format!(">id\n{sequence}\n")).concat());
    let predictions = workspace.run_stemloop("predict input.fa").expect(0).stdout;
    let expected: Value = predictions.lines().skip(2).step_by(3).collect();

    let server = TestServer::start(&workspace, "--tokens tokens --tls-cert cert.pem --tls-key key.pem");
    let script = get_repository_root().join("tests/cli/integrations/inference_clients.py");
    let arguments = format!("{} {} cert.pem {}", script.display(), server.address, SEQUENCES.join(" "));
    let command = workspace.create_tool_command(get_tool_path("inference-clients/bin/python"), &arguments);
    let structures_by_call: serde_json::Map<String, Value> = Process::spawn(command).finish().expect(0).json();
    assert_eq!(structures_by_call.len(), 6);
    for (call, structures) in structures_by_call {
        assert_eq!(structures, expected, "{call}");
    }
}
