//! The rendered containers' own commands, variables and volumes, as processes. Each has a network namespace with an
//! address of its own, and a read-only root that holds only the system, the programs and its volumes.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use base64::prelude::*;
use rustix::process::Signal;
use serde_json::Value;
use stemloop_core::status::{RunStatus, WorkerState, WorkerStatus};

use super::{get_pod_template, render_release};
use crate::serving::{INFER_PATH, create_request};
use crate::support::network::{self, Host};
use crate::support::{Process, TestWorkspace, block_on, get_repository_root, get_stage, list_weights, wait_until};

/// Takes the new root, then pairs of a source and its mount point, then `--` and a command.
const CHROOT_SCRIPT: &str = r#"set -e; root=$1; shift; mount -t tmpfs root "$root"
while [ "$1" != -- ]; do
  if [ -d "$1" ]; then mkdir -p "$root$2"; else mkdir -p "$root${2%/*}"; touch "$root$2"; fi
  mount --rbind "$1" "$root$2"; shift 2
done
shift; mount -o remount,bind,ro "$root"; exec chroot "$root" "$@""#;

#[test]
#[ignore = "make kubernetes"]
fn the_rendered_pods_train_through_scaling_and_a_restart_to_the_weights_of_a_local_run() {
    if !network::enter_namespaces() {
        return;
    }
    let (workspace, hosts) = (TestWorkspace::new(), network::create_hosts(7));
    let experiment =
        workspace.read("tiny.yaml").replace("epochs: 2\n  schedule: plateau", "epochs: 150\n  schedule: constant");
    workspace.write("tiny.yaml", experiment);
    let values = "--set tls.enabled=true --set retraining.enabled=true --set-file retraining.experiment=tiny.yaml";
    let objects = render_release(&workspace, &format!("rna CHART -n team {values}"));
    let release = Release { workspace: &workspace, objects };
    let service = &release.get_object("Service", "rna-stemloop")["spec"]["ports"][0];
    workspace.write("hosts", format!("{} rna-stemloop.team.svc\n", hosts[0].ip));
    let start_coordinator = || {
        let process = release.start("Deployment", "coordinator", &hosts[0]);
        let container =
            &release.get_object("Deployment", "rna-stemloop-coordinator")["spec"]["template"]["spec"]["containers"][0];
        let port = &container["ports"][0];
        assert_eq!((&port["name"], &port["containerPort"]), (&service["targetPort"], &service["port"]));
        for probe in ["startupProbe", "readinessProbe", "livenessProbe"].map(|probe| &container[probe]["httpGet"]) {
            assert_eq!(probe["port"], port["name"]);
            let url = format!(
                "{}://{}:{}{}",
                as_text(&probe["scheme"]),
                hosts[0].ip,
                port["containerPort"],
                as_text(&probe["path"])
            );
            wait_until(|| process.read_log(), || get_json(&url, "").map(drop));
        }
        process
    };
    let worker = |host: usize| release.start("Deployment", "worker-cpu", &hosts[host]);
    let stop = |mut process: Process| {
        process.signal(Signal::TERM);
        process.finish().expect(0);
    };
    let viewer = String::from_utf8(release.read_secret("rna-stemloop-tokens", "viewer")).unwrap();
    let api =
        |path: &str| get_json(&format!("https://{}:{}/api/{path}", hosts[0].ip, service["port"]), &viewer).unwrap();
    let wait_for_training = |count: usize| {
        let workers = || serde_json::from_value::<Vec<WorkerStatus>>(api("workers")["workers"].take()).unwrap();
        let is_training = |worker: &WorkerStatus| {
            worker.state == WorkerState::Working
                && worker.stage.as_deref() == Some("pretrain")
                && worker.sequence_fraction.is_some()
        };
        wait_until(
            || format!("{:?}", workers()),
            || Some(workers()).filter(|all| all.len() == count && all.iter().all(is_training)),
        );
    };

    let mut coordinator = start_coordinator();
    assert_eq!(api("demand?of=cpu")["workers"], 0);
    let mut retraining = release.start("CronJob", "retraining", &hosts[6]);
    let run = retraining.wait_for_log("submitted run ");
    assert_eq!(api("demand?of=cpu")["workers"], 1);
    let mut workers = vec![worker(1)];
    wait_for_training(1);
    workers.extend([worker(2), worker(3)]);
    wait_for_training(3);
    workers.drain(..).for_each(stop);
    wait_for_training(0);
    assert!(api("demand?of=cpu")["workers"].as_u64() > Some(1));
    workers.extend([worker(4), worker(5)]);
    wait_for_training(2);
    assert!(coordinator.read_log().contains("reconfigured at step"));
    stop(coordinator);
    coordinator = start_coordinator();
    coordinator.wait_for_log("resuming at step");
    retraining.finish().expect(0);

    let run: RunStatus = serde_json::from_value(api(&format!("run?of={run}"))).unwrap();
    assert_eq!(list_weights(&run), list_weights(&workspace.train("")));
    assert_eq!(get_stage(&run, "pretrain").sequences_by_worker.len(), 5);
    let output = release.start("Pod", "doctor", &hosts[6]).finish().expect(0).stdout;
    assert!(output.contains("among 2 workers"), "{output}");
}

#[test]
#[ignore = "make kubernetes"]
fn pods_connect_and_all_reduce_on_ipv4_only_ipv6_only_and_dual_stack_networks() {
    if !network::enter_namespaces() {
        return;
    }
    let mut hosts = network::create_hosts(12);
    for (hosts, stack) in hosts.chunks_mut(4).zip([IpStack::Ipv4Only, IpStack::Ipv6Only, IpStack::DualStack]) {
        for host in hosts.iter_mut() {
            configure_ip_stack(host, stack);
        }
        let workspace = TestWorkspace::new();
        let objects = render_release(&workspace, "rna CHART -n team --set tls.enabled=true");
        let release = Release { workspace: &workspace, objects };
        workspace.write("hosts", format!("{} rna-stemloop.team.svc\n", hosts[0].ip));
        let mut coordinator = release.start("Deployment", "coordinator", &hosts[0]);
        coordinator.wait_for_log("listening on");
        let _workers = [1, 2].map(|index| release.start("Deployment", "worker-cpu", &hosts[index]));
        let report = release.start("Pod", "doctor", &hosts[3]).finish().expect(0).stdout;
        assert!(report.contains("among 2 workers"), "{stack:?}: {report}");
    }
}

#[test]
#[ignore = "make kubernetes"]
fn the_serving_pod_loads_an_alias_through_the_coordinator_and_accepts_only_its_own_tokens() {
    if !network::enter_namespaces() {
        return;
    }
    let (workspace, hosts) = (TestWorkspace::new(), network::create_hosts(2));
    let store = "--store rna-stemloop-store/store";
    workspace.train(&format!("{store} --set pretrain.pw=16 --set pretrain.epochs=1 --set finetune=null"));
    workspace.run_stemloop(&format!("promote tiny rna@production {store}")).expect(0);
    let values = "tls.enabled=true,serving.enabled=true,serving.model=rna@production,serving.shutdownDelaySeconds=0";
    let objects = render_release(&workspace, &format!("rna CHART -n team --set {values}"));
    let release = Release { workspace: &workspace, objects };
    workspace.write("hosts", format!("{} rna-stemloop.team.svc\n", hosts[0].ip));
    let mut coordinator = release.start("Deployment", "coordinator", &hosts[0]);
    coordinator.wait_for_log("listening on");
    let mut server = release.start("Deployment", "serving", &hosts[1]);
    server.wait_for_log("listening on");

    let pod = get_pod_template(release.get_object("Deployment", "rna-stemloop-serving")).unwrap();
    let container = &pod["spec"]["containers"][0];
    let port = container["ports"][0]["containerPort"].as_u64().unwrap() as u16;
    let address = SocketAddr::new(hosts[1].ip.parse().unwrap(), port);
    for probe in ["startupProbe", "readinessProbe", "livenessProbe"].map(|probe| &container[probe]["httpGet"]) {
        assert_eq!(probe["port"], container["ports"][0]["name"]);
        let url = format!("{}://{address}{}", as_text(&probe["scheme"]), as_text(&probe["path"]));
        assert!(get_json(&url, "").is_some(), "{url}");
    }

    const HOST: &str = "rna-stemloop-serving.team.svc";
    let authority = reqwest::Certificate::from_pem(&release.read_secret("rna-stemloop-serving-tls", "ca.crt")).unwrap();
    let send_request = |secret_name: &str, key: &str| {
        let token = String::from_utf8(release.read_secret(secret_name, key)).unwrap();
        let builder = reqwest::Client::builder().no_proxy().tls_certs_only([authority.clone()]).resolve(HOST, address);
        let request = builder.build().unwrap().post(format!("https://{HOST}:{port}{INFER_PATH}")).bearer_auth(token);
        let body = create_request(&["GGGAAACCC"]).to_string();
        let response = block_on(async { request.body(body).send().await?.text().await }).unwrap();
        serde_json::from_str::<Value>(&response).unwrap()
    };
    assert_eq!(send_request("rna-stemloop-serving-tokens", "client")["model_version"], "1");
    assert_eq!(send_request("rna-stemloop-tokens", "admin")["error"], "the token is invalid or has been revoked");
    server.signal(Signal::TERM);
    server.finish().expect(0);
}

#[derive(Clone, Copy, Debug)]
enum IpStack {
    Ipv4Only,
    Ipv6Only,
    /// With IPv4 as the primary family.
    DualStack,
}

/// Changes the addresses of `host`, which has only IPv4, and sets `host.ip` to the primary one.
fn configure_ip_stack(host: &mut Host, stack: IpStack) {
    let wrapper = host.get_command_prefix();
    let run_script = |script: &str| {
        let status = Command::new(&wrapper[0]).args(&wrapper[1..]).args(["sh", "-ec", script]).status().unwrap();
        assert!(status.success(), "{script}");
    };
    let ipv6_address = format!("fd00:7470::{}", host.ip.rsplit('.').next().unwrap());
    let add_ipv6_address = format!("ip address add {ipv6_address}/64 dev eth0 nodad");
    match stack {
        IpStack::Ipv4Only => run_script("echo 1 > /proc/sys/net/ipv6/conf/all/disable_ipv6"),
        IpStack::DualStack => run_script(&add_ipv6_address),
        IpStack::Ipv6Only => {
            run_script(&format!("{add_ipv6_address}; ip -4 address flush dev eth0"));
            host.ip = ipv6_address;
        }
    }
}

struct Release<'a> {
    workspace: &'a TestWorkspace,
    objects: Vec<Value>,
}

impl Release<'_> {
    fn get_object(&self, kind: &str, name: &str) -> &Value {
        self.objects.iter().find(|object| object["kind"] == kind && object["metadata"]["name"] == name).expect(name)
    }

    fn read_secret(&self, name: &str, key: &str) -> Vec<u8> {
        BASE64_STANDARD.decode(as_text(&self.get_object("Secret", name)["data"][key])).unwrap()
    }

    /// Starts the first container of a workload, as a kubelet would.
    fn start(&self, kind: &str, name: &str, host: &Host) -> Process {
        let pod = &get_pod_template(self.get_object(kind, &format!("rna-stemloop-{name}"))).unwrap()["spec"];
        let (container, name) = (&pod["containers"][0], format!("{name}-{}", host.ip.replace(':', "-")));
        let programs = Path::new(env!("CARGO_BIN_EXE_stemloop")).parent().unwrap();
        let same = |path: &Path| (path.to_owned(), path.to_owned());
        let system = ["/bin", "/dev", "/lib", "/lib64", "/proc", "/sys", "/usr", "/etc/ld.so.cache"];
        let mut mounts: Vec<_> = system.map(|path| same(path.as_ref())).into();
        mounts.extend(iterate_array(&container["volumeMounts"]).map(|mount| {
            let volume = iterate_array(&pod["volumes"]).find(|volume| volume["name"] == mount["name"]).unwrap();
            (self.create_volume(&name, volume), as_text(&mount["mountPath"]).into())
        }));
        mounts.extend([
            same(get_repository_root()),
            same(programs),
            (self.workspace.path("hosts"), "/etc/hosts".into()),
        ]);

        let mut command = Command::new("nsenter");
        command
            .args(&host.get_command_prefix()[1..])
            .args(["unshare", "--mount", "sh", "-c", CHROOT_SCRIPT, "-"])
            .arg(self.create_directory(&name));
        command.args(mounts.into_iter().flat_map(|(source, target)| [source, target]));
        command.args(["--", "env", "-i", &format!("PATH={}", programs.display())]);
        for variable in iterate_array(&container["env"]) {
            let from = &variable["valueFrom"];
            let value = match from["fieldRef"]["fieldPath"].as_str().or(from["resourceFieldRef"]["resource"].as_str()) {
                None => as_text(&variable["value"]).to_owned(),
                Some("metadata.name") => name.clone(),
                Some("status.podIP") => host.ip.clone(),
                Some("requests.cpu") => container["resources"]["requests"]["cpu"].to_string(),
                Some(other) => panic!("unsupported field reference {other}"),
            };
            command.arg(format!("{}={value}", as_text(&variable["name"])));
        }
        command.args(iterate_array(&container["command"]).chain(iterate_array(&container["args"])).map(as_text));
        Process::spawn(command)
    }

    fn create_volume(&self, pod: &str, volume: &Value) -> PathBuf {
        let claim = volume["persistentVolumeClaim"]["claimName"].as_str();
        let directory = match claim.map(|claim| self.get_object("PersistentVolumeClaim", claim)) {
            Some(claim) => self.create_directory(as_text(&claim["metadata"]["name"])),
            None => self.create_directory(&format!("{pod}-{}", as_text(&volume["name"]))),
        };
        for secret in iterate_array(&volume["projected"]["sources"]).map(|source| &source["secret"]) {
            for item in iterate_array(&secret["items"]) {
                std::fs::write(
                    directory.join(as_text(&item["path"])),
                    self.read_secret(as_text(&secret["name"]), as_text(&item["key"])),
                )
                .unwrap();
            }
        }
        if let Some(name) = volume["configMap"]["name"].as_str() {
            for (file, content) in self.get_object("ConfigMap", name)["data"].as_object().unwrap() {
                std::fs::write(directory.join(file), as_text(content)).unwrap();
            }
            // Replaces a source that would be a URL.
            std::fs::copy(self.workspace.path("rna.csv.gz"), directory.join("rna.csv.gz")).unwrap();
        }
        directory
    }

    fn create_directory(&self, name: &str) -> PathBuf {
        std::fs::create_dir_all(self.workspace.path(name)).unwrap();
        self.workspace.path(name)
    }
}

fn as_text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string"))
}

fn iterate_array(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// A kubelet's probe checks no certificate either.
fn get_json(url: &str, token: &str) -> Option<Value> {
    stemloop_store::install_crypto_provider();
    block_on(async {
        let client = reqwest::Client::builder().no_proxy().danger_accept_invalid_certs(true).build().unwrap();
        let response = client.get(url).bearer_auth(token).send().await.ok()?.error_for_status().ok()?;
        Some(serde_json::from_slice(&response.bytes().await.ok()?).unwrap_or_default())
    })
}
