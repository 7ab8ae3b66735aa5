//! `stemloop doctor`, and the ways in which an installation can be incomplete.

use std::os::unix::fs::symlink;
use std::path::Path;

use rustix::process::Signal;

use crate::support::{Process, S3, TestCluster, TestWorkspace, get_repository_root, list_weights};

#[test]
fn healthy_host_passes_and_missing_bucket_or_gpu_gets_a_hint() {
    let s3 = S3::start();
    let workspace = TestWorkspace::with_s3(&s3.endpoint());
    let output = workspace.run_stemloop("doctor --store s3://bucket/team").expect(0).stdout;
    assert!(output.lines().count() == 4 && output.lines().all(|line| line.starts_with("ok")), "{output}");
    let output = workspace.run_stemloop("doctor --store s3://absent/team --device cuda:99").expect(1).stdout;
    assert!(output.contains("a bucket that exists") && output.contains("NVIDIA's driver"), "{output}");
}

#[test]
fn torch_in_the_same_environment_is_found_and_a_version_mismatch_is_reported() {
    let workspace = TestWorkspace::new();
    let torch = workspace.path("env/lib/python3.12/site-packages/torch");
    std::fs::create_dir_all(&torch).unwrap();
    std::fs::create_dir(workspace.path("env/bin")).unwrap();
    let stemloop = |arguments: &str, torch_path: &Path| {
        let mut command = workspace.create_tool_command(workspace.path("env/bin/stemloop"), arguments);
        command.env_clear().env("STEMLOOP_TORCH", torch_path);
        Process::spawn(command).finish()
    };
    let install = |binary: &str, name: &str| {
        Process::spawn(workspace.create_tool_command("cp", &format!("{binary} env/bin/{name}"))).finish().expect(0)
    };
    install(env!("CARGO_BIN_EXE_stemloop"), "stemloop");
    stemloop("run tiny.yaml", "".as_ref()).expect(1).assert_stderr_contains(&["needs stemloop-worker", "pip install"]);
    install(env!("CARGO_BIN_EXE_stemloop-worker"), "stemloop-worker");
    stemloop("run tiny.yaml", &torch)
        .expect(1)
        .assert_stderr_contains(&["holds no libtorch", "pip install torch==2.16.0"]);

    symlink(get_repository_root().join(".venv/torch/lib"), torch.join("lib")).unwrap();
    std::fs::write(torch.join("version.py"), "__version__ = '2.10.0+cu128'\n").unwrap();
    stemloop("predict tiny.yaml --model x --device cpu-libtorch", &torch)
        .expect(1)
        .assert_stderr_contains(&["is torch 2.10.0+cu128", "pip install torch==2.16.0"]);
    std::fs::copy(get_repository_root().join(".venv/torch/version.py"), torch.join("version.py")).unwrap();
    let output = stemloop("doctor", "".as_ref()).expect(0).stdout;
    assert!(output.contains("env/lib/python3.12/site-packages/torch"), "{output}");
}

#[test]
fn every_file_that_pins_a_version_agrees() {
    let read = |file: &str| std::fs::read_to_string(get_repository_root().join(file)).unwrap();
    let pyproject = read("pyproject.toml");
    let torch_pin = format!("\"torch=={}\"", stemloop::libtorch::VERSION);
    for key in ["requires", "dependencies", "build"] {
        let line = pyproject.lines().find(|line| line.starts_with(&format!("{key} = "))).unwrap();
        assert!(line.contains(&torch_pin), "expected {torch_pin} in: {line}");
    }
    let version = env!("CARGO_PKG_VERSION");
    assert!(read("charts/stemloop/Chart.yaml").contains(&format!("version: {version}\nappVersion: {version}\n")));
}

#[test]
fn cluster_check_and_training_work_with_a_relayed_store() {
    let s3 = S3::start();
    let cluster =
        TestCluster::start(TestWorkspace::with_s3(&s3.endpoint()), "--store s3://bucket/team --checkpoint-every 0");
    let output = cluster.run_as("eve", "doctor --cluster --expect-workers 0").expect(1).stdout;
    assert!(output.contains("a submitter's or an admin's token"), "{output}");

    let worker = |arguments: &str| {
        let mut command = cluster.create_command("pool", &format!("worker --threads 1 {arguments}"));
        command.env("AWS_SECRET_ACCESS_KEY", "not-the-key");
        Process::spawn(command)
    };
    let mut pair = worker("--processes 2 --name pair --relay-store");
    let output = cluster.run_as("ann", "doctor --cluster --expect-workers 2").expect(0).stdout;
    assert!(output.contains("8 MiB among 2 workers"), "{output}");
    let run = cluster.run_as("ann", "submit tiny.yaml --wait --json").expect(0).status();
    assert_eq!(list_weights(&run), list_weights(&cluster.workspace.train("")));
    assert!(run.stages.iter().any(|stage| stage.sequences_by_worker.keys().eq(["pair-0", "pair-1"])));

    let _keyless = worker("--name keyless");
    let output = cluster.run_as("ann", "doctor --cluster --expect-workers 3").expect(1).stdout;
    assert!(output.contains("worker keyless: the store refused") && output.matches("failed").count() == 1, "{output}");
    pair.signal(Signal::TERM);
    pair.finish().expect(0);
}
