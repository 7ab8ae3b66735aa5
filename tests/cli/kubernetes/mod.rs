//! The Helm chart. `make kubernetes` installs the tools and runs these.

mod admission;
mod control_plane;
mod experiments;
mod image;
mod manifests;
mod pods;

use serde_json::Value;

use crate::support::{Process, ProcessOutput, TestWorkspace, get_repository_root, get_tool_path};

/// With `CHART` for the chart's directory, and only the workspace's own cluster and settings.
fn run_tool(workspace: &TestWorkspace, program: &str, arguments: &str) -> ProcessOutput {
    let arguments = arguments.replace("CHART", get_repository_root().join("charts/stemloop").to_str().unwrap());
    let mut command = workspace.create_tool_command(get_tool_path("bin").join(program), &arguments);
    command.env_clear().env("HOME", workspace.path("")).env("KUBECONFIG", workspace.path("kubeconfig"));
    Process::spawn(command).finish()
}

fn parse_manifests(manifests: &str) -> Vec<Value> {
    let documents: Vec<Value> = serde_saphyr::from_multiple(manifests).unwrap();
    documents.into_iter().filter(|object| !object.is_null()).collect()
}

/// Returns the objects that exist after `helm template ARGUMENTS` is applied, with the Secrets that its Job creates.
fn render_release(workspace: &TestWorkspace, arguments: &str) -> Vec<Value> {
    let mut objects = parse_manifests(&run_tool(workspace, "helm", &format!("template {arguments}")).expect(0).stdout);
    let mut command = workspace.create_command(&[], "");
    command
        .args(get_container_arguments(objects.iter().find(|object| object["kind"] == "Job").unwrap()))
        .arg("--print");
    objects
        .extend(Process::spawn(command).finish().expect(0).stdout.lines().map(|line| line.parse::<Value>().unwrap()));
    objects
}

fn get_container_arguments(workload: &Value) -> Vec<String> {
    serde_json::from_value(get_pod_template(workload).unwrap()["spec"]["containers"][0]["args"].clone()).unwrap()
}

fn get_pod_template(object: &Value) -> Option<&Value> {
    match object["kind"].as_str()? {
        "Pod" => Some(object),
        "Deployment" | "Job" => Some(&object["spec"]["template"]),
        "CronJob" => Some(&object["spec"]["jobTemplate"]["spec"]["template"]),
        _ => None,
    }
}

#[test]
#[ignore = "make kubernetes"]
fn the_chart_passes_lint_and_refuses_wrong_values() {
    let workspace = TestWorkspace::new();
    for values in ["", "-f CHART/ci/gpu-values.yaml", "-f CHART/ci/s3-values.yaml"] {
        let render_chart = || run_tool(&workspace, "helm", &format!("template CHART {values}")).expect(0).stdout;
        assert_eq!(render_chart(), render_chart(), "{values}");
        run_tool(&workspace, "helm", &format!("lint --strict CHART {values}")).expect(0);
    }
    for (wrong, word) in [
        ("pools.cpu.replica=1", "replica"),
        ("store.url=rna", "url"),
        ("retraining.enabled=true", "experiment"),
        ("coordinator.replicas=2", "store.url"),
    ] {
        run_tool(&workspace, "helm", &format!("template CHART --set {wrong}"))
            .expect(1)
            .assert_stderr_contains(&[word]);
    }
    let none =
        parse_manifests(&run_tool(&workspace, "helm", "template CHART --set pools.cpu.replicas=0").expect(0).stdout);
    assert!(none.iter().any(|object| object["spec"]["replicas"] == 0));
    let off =
        parse_manifests(&run_tool(&workspace, "helm", "template CHART --set pools.cpu.enabled=false").expect(0).stdout);
    assert_eq!(off.iter().filter(|object| object["kind"] == "Deployment").count(), 1);
}
