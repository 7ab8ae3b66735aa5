//! The chart against a real API server and etcd. There are no nodes, so no pod starts.

use serde_json::{Value, json};

use super::control_plane::start_control_plane;
use super::{get_pod_template, parse_manifests, run_tool};
use crate::support::{TestWorkspace, network};

#[test]
#[ignore = "make kubernetes"]
fn the_chart_installs_and_upgrades_and_its_pods_pass_the_restricted_level() {
    if !network::enter_namespaces() {
        return;
    }
    let workspace = TestWorkspace::new();
    let _servers = start_control_plane(&workspace);
    let (helm, kubectl) = (
        |arguments: &str| run_tool(&workspace, "helm", arguments),
        |arguments: &str| run_tool(&workspace, "kubectl", arguments),
    );
    let create = |object: Value| {
        workspace.write("object.json", object.to_string());
        kubectl("create -f object.json")
    };
    for (group, version, kind) in [
        ("keda.sh", "v1alpha1", "ScaledObject"),
        ("keda.sh", "v1alpha1", "TriggerAuthentication"),
        ("monitoring.coreos.com", "v1", "ServiceMonitor"),
    ] {
        create(create_schemaless_crd(group, version, kind)).expect(0);
    }
    kubectl("wait --for condition=established crd --all").expect(0);

    for (namespace, values, pods) in
        [("plain", "", 3), ("gpu", "-f CHART/ci/gpu-values.yaml", 5), ("s3", "-f CHART/ci/s3-values.yaml", 5)]
    {
        let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
        create(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace, "labels": labels}}))
            .expect(0);
        let secrets = || {
            let list: Value =
                kubectl(&format!("get secrets -n {namespace} -l app.kubernetes.io/name=stemloop -o json"))
                    .expect(0)
                    .json();
            list["items"].as_array().unwrap().iter().map(|secret| secret["data"].clone()).collect::<Vec<_>>()
        };
        let release = format!("rna CHART -n {namespace} {values}");
        helm(&format!("install {release}")).expect(0);
        let mut before = secrets();
        helm(&format!(
            "upgrade {release} --set image.tag=next --set pools.cpu.replicas=3 --set tokens.roles.ann=submitter"
        ))
        .expect(0);
        let after = secrets();
        let (old, new) = (before.last_mut().unwrap(), after.last().unwrap());
        assert!(old["tokens"] != new["tokens"] && old["ci"] != old["admin"]);
        (old["ann"], old["tokens"]) = (new["ann"].clone(), new["tokens"].clone());
        assert_eq!(before, after);

        let installed =
            ["manifest", "hooks"].map(|part| helm(&format!("get {part} rna -n {namespace}")).expect(0).stdout).concat();
        let templates: Vec<Value> = parse_manifests(&installed).iter().filter_map(get_pod_template).cloned().collect();
        assert_eq!(templates.len(), pods);
        for template in templates {
            let metadata =
                json!({"generateName": "pod-", "namespace": namespace, "labels": template["metadata"]["labels"]});
            let mut pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]});
            create(pod.clone()).expect(0);
            pod["spec"]["securityContext"]["runAsNonRoot"] = false.into();
            create(pod).expect(1).assert_stderr_contains(&["violates PodSecurity \"restricted"]);
        }
    }

    let volume = || {
        kubectl("get pvc rna-stemloop-store -n plain -o jsonpath={.metadata.uid}{.metadata.deletionTimestamp}")
            .expect(0)
            .stdout
    };
    let before = volume();
    helm("uninstall rna -n plain").expect(0);
    assert_eq!(volume(), before);
    helm("install rna CHART -n plain").expect(0);
    assert_eq!(volume(), before);
}

/// Returns a mock of another project's CRD, which does not validate an object's `spec`.
fn create_schemaless_crd(group: &str, version: &str, kind: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": true, "storage": true, "schema": schema}],
        },
    })
}
