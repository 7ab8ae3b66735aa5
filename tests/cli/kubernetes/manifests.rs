//! The rendered manifests, against the rules of the controllers that read them.

use serde_json::{Value, json};

use super::{get_pod_template, render_release};
use crate::support::{TestWorkspace, get_repository_root};

const GPU_VALUES: &str = "-f CHART/ci/gpu-values.yaml";

fn render_chart(arguments: &str) -> Vec<Value> {
    render_release(&TestWorkspace::new(), &format!("rna CHART {arguments}"))
}

fn find_object<'a>(manifests: &'a [Value], kind: &str, name_suffix: &str) -> &'a Value {
    let name = format!("rna-stemloop{name_suffix}");
    manifests.iter().find(|object| object["kind"] == kind && object["metadata"]["name"] == name).expect(&name)
}

#[test]
#[ignore = "make kubernetes"]
fn default_requests_scale_with_the_gpu_count_and_yield_to_explicit_values() {
    for (values, expected) in [
        ("pools.test.gpus=0", json!({"cpu": 1, "memory": "3Gi"})),
        ("pools.test.gpus=1", json!({"cpu": 4, "memory": "8Gi"})),
        ("pools.test.gpus=8", json!({"cpu": 32, "memory": "64Gi"})),
        ("pools.test.gpus=8,pools.test.resources.requests.cpu=12", json!({"cpu": 12, "memory": "64Gi"})),
        ("pools.test.gpus=8,poolDefaults.resources.requests.memory=20Gi", json!({"cpu": 32, "memory": "20Gi"})),
        // The API server rejects a request that exceeds its limit.
        ("pools.test.gpus=8,pools.test.resources.limits.memory=40Gi", json!({"cpu": 32})),
        ("pools.test.resources.limits.memory=2Gi", json!({"cpu": 1})),
    ] {
        let manifests = render_chart(&format!("--set {values}"));
        let pod = get_pod_template(find_object(&manifests, "Deployment", "-worker-test")).unwrap();
        assert_eq!(pod["spec"]["containers"][0]["resources"]["requests"], expected, "{values}");
    }
    let manifests =
        render_chart(&format!("{GPU_VALUES} --set pools.h100.resources.limits.rdma/hca_shared_devices_a=1"));
    let pod = get_pod_template(find_object(&manifests, "Deployment", "-worker-h100")).unwrap();
    let expected = json!({
        "requests": {"cpu": 16, "memory": "32Gi"},
        "limits": {"nvidia.com/gpu": 4, "rdma/hca_shared_devices_a": 1},
    });
    assert_eq!(pod["spec"]["containers"][0]["resources"], expected);
}

/// KEDA up to 2.17 accepts one mode, in `authMode`, and always uses `ca`. Later versions prefer `authModes`, use `ca`
/// only in the mode `tls`, and then require `cert` and `key`.
#[test]
#[ignore = "make kubernetes"]
fn keda_receives_the_token_and_the_ca_before_and_after_version_2_18() {
    for (tls_enabled, expected_modes, expected_parameters) in [
        (
            true,
            json!("bearer,tls"),
            &[("token", "viewer"), ("ca", "ca.crt"), ("cert", "tls.crt"), ("key", "tls.key")][..],
        ),
        (false, Value::Null, &[("token", "viewer")]),
    ] {
        let manifests = render_chart(&format!("{GPU_VALUES} --set tls.enabled={tls_enabled}"));
        let metadata = &find_object(&manifests, "ScaledObject", "-worker-h100")["spec"]["triggers"][0]["metadata"];
        assert_eq!(metadata["authMode"], "bearer");
        assert_eq!(metadata["authModes"], expected_modes);
        assert_eq!(metadata["unsafeSsl"], Value::Null);

        let authentication = find_object(&manifests, "TriggerAuthentication", "-worker-h100");
        let mut parameters = Vec::new();
        for reference in authentication["spec"]["secretTargetRef"].as_array().unwrap() {
            let [parameter, name, key] = ["parameter", "name", "key"].map(|field| reference[field].as_str().unwrap());
            let secret = find_object(&manifests, "Secret", name.strip_prefix("rna-stemloop").unwrap());
            assert!(secret["data"][key].is_string(), "the Secret {name} has no {key}");
            parameters.push((parameter, key));
        }
        assert_eq!(parameters, expected_parameters);
    }
}

#[test]
#[ignore = "make kubernetes"]
fn gpu_example_admits_keda_prometheus_and_the_ingress_controller() {
    let manifests = render_chart(GPU_VALUES);
    let peers =
        find_object(&manifests, "NetworkPolicy", "-coordinator")["spec"]["ingress"][0]["from"].as_array().unwrap();
    let matches_selector = |selector: &Value, labels: &Value| {
        selector["matchLabels"].as_object().into_iter().flatten().all(|(name, value)| labels[name] == *value)
    };
    for (namespace, pod_labels, expected) in [
        ("keda", json!({"app": "keda-operator"}), true),
        ("monitoring", json!({"app.kubernetes.io/name": "prometheus"}), true),
        ("traefik", json!({"app.kubernetes.io/name": "traefik"}), true),
        ("monitoring", json!({"app.kubernetes.io/name": "grafana"}), false),
        ("other", json!({"app": "keda-operator"}), false),
    ] {
        let namespace_labels = json!({"kubernetes.io/metadata.name": namespace});
        // A peer without a `namespaceSelector` selects only the policy's own namespace.
        let is_admitted = peers.iter().filter(|peer| !peer["namespaceSelector"].is_null()).any(|peer| {
            matches_selector(&peer["namespaceSelector"], &namespace_labels)
                && matches_selector(&peer["podSelector"], &pod_labels)
        });
        assert_eq!(is_admitted, expected, "{pod_labels} in {namespace}");
    }
}

/// The Prometheus operator takes `job` from the Service's label that `jobLabel` names, or else from the Service's name.
#[test]
#[ignore = "make kubernetes"]
fn service_monitor_sets_the_job_label_that_the_down_alert_selects() {
    let manifests = render_chart(GPU_VALUES);
    let service = &find_object(&manifests, "Service", "")["metadata"];
    let job_label = find_object(&manifests, "ServiceMonitor", "")["spec"]["jobLabel"].as_str();
    let job = job_label.and_then(|name| service["labels"].get(name)).unwrap_or(&service["name"]);
    let alerts = std::fs::read_to_string(get_repository_root().join("examples/alerts.yml")).unwrap();
    assert!(alerts.contains(&format!("up{{job={job}}}")), "no alert selects job={job}");
}

#[test]
#[ignore = "make kubernetes"]
fn serving_objects_select_the_serving_pods_and_only_a_gpu_or_libtorch_needs_a_worker_image() {
    let manifests = render_chart(GPU_VALUES);
    let find_spec = |kind: &str| &find_object(&manifests, kind, "-serving")["spec"];
    let pod = &find_spec("Deployment")["template"];
    let labels = &pod["metadata"]["labels"];
    assert_eq!(find_spec("Service")["selector"], *labels);
    assert_eq!(find_spec("NetworkPolicy")["podSelector"]["matchLabels"], *labels);
    assert_eq!(find_spec("PodDisruptionBudget")["selector"]["matchLabels"], *labels);
    assert_eq!(find_spec("ServiceMonitor")["selector"]["matchLabels"], *labels);
    assert_eq!(
        find_spec("NetworkPolicy")["ingress"][0]["ports"][0]["port"],
        pod["spec"]["containers"][0]["ports"][0]["name"]
    );
    assert_eq!(find_spec("HorizontalPodAutoscaler")["scaleTargetRef"]["name"], "rna-stemloop-serving");
    // Otherwise each upgrade would reset the autoscaler's count.
    assert_eq!(find_spec("Deployment")["replicas"], Value::Null);

    for (values, expected_image, expected_gpus) in [
        ("serving.gpu=false", "stemloop/coordinator:", Value::Null),
        ("serving.libtorch=true", "stemloop/worker-cpu:", Value::Null),
        ("serving.gpu=true", "stemloop/worker-cuda:", json!(1)),
    ] {
        let manifests = render_chart(&format!("--set serving.enabled=true,{values}"));
        let pod = get_pod_template(find_object(&manifests, "Deployment", "-serving")).unwrap();
        let container = &pod["spec"]["containers"][0];
        assert!(container["image"].as_str().unwrap().starts_with(expected_image), "{values}");
        assert_eq!(container["resources"]["limits"]["nvidia.com/gpu"], expected_gpus, "{values}");
    }
}

#[test]
#[ignore = "make kubernetes"]
fn the_rendered_access_file_is_valid_and_every_replica_is_a_standby() {
    let manifests = render_chart("-f CHART/ci/s3-values.yaml");
    let text = find_object(&manifests, "ConfigMap", "-access")["data"]["access.yaml"].as_str().unwrap();
    let access = stemloop_config::access::AccessConfig::parse("access.yaml".as_ref(), text).unwrap();
    let container =
        &get_pod_template(find_object(&manifests, "Deployment", "-coordinator")).unwrap()["spec"]["containers"][0];
    let mounts = container["volumeMounts"].as_array().unwrap();
    for issuer in access.issuers {
        let secret_path = issuer.sign_in.and_then(|sign_in| sign_in.client_secret_path);
        for path in [issuer.ca_path, issuer.token_path, secret_path].into_iter().flatten() {
            assert!(mounts.iter().any(|mount| path.starts_with(mount["mountPath"].as_str().unwrap())), "{path:?}");
        }
    }
    assert!(container["env"].as_array().unwrap().contains(&json!({"name": "STEMLOOP_STANDBY", "value": "true"})));
}
