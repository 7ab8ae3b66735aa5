//! Tokens, roles, TLS, and what a submitted experiment may reach.

use prost::Message;
use prost_types::FileDescriptorSet;
use reqwest::Method;
use stemloop_coordinator::http;
use stemloop_proto::run_service_client::RunServiceClient;
use stemloop_proto::{Connection, DESCRIPTORS, MAX_MESSAGE_BYTES, NAMESPACE_HEADER, SubmitExperimentRequest, Token};
use tonic::{Code, Status};

use crate::support::{
    Process, TestCluster, TestWorkspace, Webhook, block_on, find_free_address, get_secret, wait_until,
};

/// Returns the users who may call `path`, independently of the code that enforces it. `None` is public.
fn get_allowed_users(path: &str) -> Option<&'static [&'static str]> {
    let (service, method) = path[1..].split_once('/').unwrap_or_default();
    Some(match method {
        _ if ["grpc.health.v1.Health", "stemloop.v1.AuthService", "auth"].contains(&service) => return None,
        _ if ["/", "/healthz"].contains(&path) => return None,
        "OpenSession" | "DeleteObject" => &["pool", "ops"],
        "GetObject" | "ListObjects" => &["eve", "ann", "pool", "ops", "operator"],
        "PutObject" => &["ann", "pool", "ops"],
        "DeleteModel" | "Promote" | "RollBack" | "SetPolicy" | "promote" | "rollback" => &["ops"],
        "Submit" | "SubmitExperiment" | "GetSubmission" | "CancelRun" | "DeleteRun" | "CheckCluster" | "cancel" => {
            &["ann", "ops"]
        }
        _ if method.starts_with("Get")
            || method.starts_with("List")
            || method.starts_with("Watch")
            || service.contains("reflection")
            || ["", "api"].contains(&service) =>
        {
            &["eve", "ann", "ops", "operator"]
        }
        _ => panic!("add the allowed users of {path}"),
    })
}

fn list_grpc_methods() -> Vec<String> {
    use tonic_reflection::pb::{v1, v1alpha};
    let sets =
        [DESCRIPTORS, tonic_health::pb::FILE_DESCRIPTOR_SET, v1::FILE_DESCRIPTOR_SET, v1alpha::FILE_DESCRIPTOR_SET];
    let mut paths = Vec::new();
    for file in sets.into_iter().flat_map(|set| FileDescriptorSet::decode(set).unwrap().file) {
        for service in &file.service {
            paths.extend(
                service.method.iter().map(|method| format!("/{}.{}/{}", file.package(), service.name(), method.name())),
            );
        }
    }
    paths
}

/// Sends an empty message, which is valid for every method.
async fn get_grpc_code(address: &str, path: &str, token: Option<&str>, namespace: Option<&str>) -> Code {
    let token = token.map_or(Token::None, |token| Token::Text(token.into()));
    let connection =
        namespace.into_iter().try_fold(Connection::new(address, None, token).unwrap(), Connection::with_namespace);
    let mut client = tonic::client::Grpc::new(connection.unwrap().create_channel());
    client.ready().await.unwrap();
    let request = tonic::Request::new(tokio_stream::once(()));
    let response =
        client.streaming::<_, (), (), _>(request, path.parse().unwrap(), tonic_prost::ProstCodec::default()).await;
    match response {
        // The store service rejects an empty path only after authorization has passed.
        Err(status) if !status.message().ends_with("is not for clients") => status.code(),
        _ => Code::Ok,
    }
}

#[test]
fn removed_worker_method_reports_a_version_mismatch() {
    let cluster = TestCluster::start(TestWorkspace::new(), "");
    let code =
        block_on(get_grpc_code(&cluster.address, "/stemloop.v1.WorkerService/Work", Some(&get_secret("pool")), None));
    assert_eq!(code, Code::FailedPrecondition);
}

async fn get_http_code(
    address: &str,
    method: Method,
    path: &str,
    token: Option<&str>,
    namespace: Option<&str>,
) -> Code {
    stemloop_store::install_crypto_provider();
    let request =
        token.iter().fold(reqwest::Client::new().request(method, format!("http://{address}{path}")), |r, token| {
            r.bearer_auth(token)
        });
    let request = namespace.into_iter().fold(request, |request, name| request.header(NAMESPACE_HEADER, name));
    match request.send().await.unwrap().status().as_u16() {
        401 => Code::Unauthenticated,
        403 => Code::PermissionDenied,
        405 => Code::Unimplemented,
        _ => Code::Ok,
    }
}

#[test]
fn every_method_and_route_rejects_missing_tokens_invalid_tokens_and_insufficient_roles() {
    let workspace = TestWorkspace::new();
    workspace.write("access.yaml", "teams: {vision: {members: [ann, eve], data_readers: pool, namespaces: vision}}");
    let cluster = TestCluster::start(workspace, "--access access.yaml");
    let methods = list_grpc_methods();
    assert!(methods.len() >= 18, "{methods:?}");
    let paths = methods.iter().map(|path| (path.as_str(), None));
    let paths = paths.chain(http::list_endpoints().map(|(method, path)| (path, Some(method))));
    // Each caller has a token, a namespace on whose behalf it calls, and the user whose permissions it must get.
    let mut callers = vec![(None, None, "stranger")];
    callers.extend(["stranger", "eve", "ann", "ops", "pool", "operator"].map(|user| (Some(user), None, user)));
    callers.extend([
        (Some("operator"), Some("vision"), "ann"),
        (Some("ops"), Some("vision"), "ann"),
        (Some("ann"), Some("vision"), "nobody"),
        (Some("ci"), None, "teamless"),
        (Some("operator"), Some("unassigned"), "teamless"),
    ]);
    block_on(async {
        for (path, http_method) in paths {
            for &(user, namespace, effective_user) in &callers {
                let token = user.map(get_secret);
                let code = match http_method.clone() {
                    None => get_grpc_code(&cluster.address, path, token.as_deref(), namespace).await,
                    Some(method) => get_http_code(&cluster.address, method, path, token.as_deref(), namespace).await,
                };
                let is_submission = path.ends_with("/Submit") || path.ends_with("/SubmitExperiment");
                let effective_user =
                    if effective_user == "teamless" && !is_submission { "ann" } else { effective_user };
                let expected = match get_allowed_users(path) {
                    Some(_) if effective_user == "stranger" => Some(Code::Unauthenticated),
                    Some(users) if !users.contains(&effective_user) => Some(Code::PermissionDenied),
                    _ => None,
                };
                let rejection =
                    Some(code).filter(|code| matches!(code, Code::Unauthenticated | Code::PermissionDenied));
                let context = format!("{path} as {user:?} for {namespace:?}: {code:?}");
                assert!(rejection == expected && code != Code::Unimplemented, "{context}");
            }
        }
        let code = get_http_code(&cluster.address, Method::GET, "/anything/else", None, None).await;
        assert_eq!(code, Code::Unauthenticated);
    });
}

#[test]
fn non_loopback_address_requires_tokens_and_errors_never_quote_secrets() {
    let workspace = TestWorkspace::new();
    workspace.run_stemloop("coordinator --listen 0.0.0.0:0").expect(2).assert_stderr_contains(&["needs --tokens"]);
    for line in [format!("ann {} admin", get_secret("ann")), get_secret("ann"), "ann admin short".into()] {
        workspace.write("tokens", format!("# a comment\n{line}\n"));
        let refused = workspace
            .run_stemloop("coordinator --listen 127.0.0.1:0 --tokens tokens")
            .expect(2)
            .assert_stderr_contains(&["tokens:2"]);
        assert!(!refused.stderr.contains(&get_secret("ann")));
    }
    let refused = workspace.run_stemloop(&format!("coordinator --webhook {}", get_secret("chat"))).expect(2);
    assert!(!refused.stderr.contains(&get_secret("chat")) && !workspace.path(".stemloop").exists());

    let address = find_free_address();
    let mut coordinator = workspace.start(&format!("coordinator --listen {address}"));
    coordinator.wait_for_log("listening on");
    stemloop_store::install_crypto_provider();
    let request_with_host =
        |host| reqwest::Client::new().get(format!("http://{address}/metrics")).header("host", host).send();
    let codes = block_on(async {
        [
            request_with_host("localhost").await.unwrap().status(),
            request_with_host("pages.test").await.unwrap().status(),
        ]
    });
    assert_eq!(codes, [200, 403]);
}

#[test]
fn without_tokens_a_page_of_another_origin_cannot_change_anything() {
    let (workspace, address) = (TestWorkspace::new(), find_free_address());
    let mut coordinator = workspace.start(&format!("coordinator --listen {address}"));
    coordinator.wait_for_log("listening on");
    stemloop_store::install_crypto_provider();
    let send_post = |path: &str, headers: &[(&str, &str)]| {
        let request = reqwest::Client::new().post(format!("http://{address}{path}")).body(r#"{"run": "absent"}"#);
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        block_on(async { request.send().await.unwrap().status() })
    };
    let json = ("content-type", "application/json");
    let action_paths = http::list_endpoints().filter(|(method, _)| !method.is_safe()).map(|(_, path)| path);
    for path in action_paths.chain(["/stemloop.v1.RunService/CancelRun"]) {
        for header in [
            ("origin", "http://pages.test"),
            ("origin", "http://127.0.0.1:1"),
            ("origin", "null"),
            ("sec-fetch-site", "cross-site"),
            ("sec-fetch-site", "same-site"),
        ] {
            assert_eq!(send_post(path, &[json, header]), 403, "{path} {header:?}");
        }
        // After DNS rebinding, the page has the same origin, but not a loopback host.
        assert_eq!(send_post(path, &[("content-type", "application/grpc+json"), ("host", "pages.test")]), 403);
    }
    assert_eq!(send_post("/api/cancel", &[("content-type", "text/plain")]), 415);
    assert_eq!(send_post("/api/cancel", &[json, ("origin", &format!("http://{address}"))]), 404);
}

#[test]
fn tokens_and_certificates_are_replaced_without_a_restart() {
    let workspace = TestWorkspace::new();
    let create_certificate = |workspace: &TestWorkspace, name: &str| {
        let subject = "-subj /CN=test -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE";
        let command = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes {subject} -keyout key.pem -out {name}"
        );
        Process::spawn(workspace.create_tool_command("openssl", &command)).finish().expect(0);
        workspace.write("cert.pem", workspace.read(name));
    };
    create_certificate(&workspace, "first.pem");
    let mut cluster = TestCluster::start(workspace, "--tls-cert cert.pem --tls-key key.pem --log-format json");
    cluster.workspace.write("worker-token", get_secret("pool") + "\r\n");
    let mut worker = cluster
        .start_as("pool", "worker --threads 1 --ca first.pem --token-file worker-token --name w --log-format json");
    cluster.run_as("ann", "submit tiny.yaml --wait --ca first.pem --set pretrain.pw=16").expect(0);
    cluster.run_as("ann", "list").expect(4);
    let lines: Vec<serde_json::Value> =
        cluster.coordinator.read_log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.iter().any(|line| line["run"].is_string() && line["stage"] == "pretrain" && line["worker"] == "w"));

    cluster.workspace.write("tokens", "half written");
    wait_until(
        || "a warning".into(),
        || cluster.coordinator.read_log().contains("keeping the previous contents").then_some(()),
    );
    cluster.run_as("ann", "list --ca first.pem").expect(0);
    cluster
        .workspace
        .write("tokens", format!("ann submitter {}\npool worker {}\n", get_secret("ann-2"), get_secret("pool-2")));
    worker.wait_for_log("the token has been revoked");
    cluster.run_as("ann", "list --ca first.pem").expect(4).assert_stderr_contains(&["invalid or has been revoked"]);
    cluster.workspace.write("worker-token", get_secret("pool-2"));
    wait_until(
        || "the worker".into(),
        || cluster.run_as("ann-2", "workers --ca first.pem").stdout.contains("idle").then_some(()),
    );

    create_certificate(&cluster.workspace, "second.pem");
    wait_until(
        || "the new certificate".into(),
        || (cluster.run_as("ann-2", "list --ca second.pem").code == Some(0)).then_some(()),
    );
    cluster.run_as("ann-2", "list --ca first.pem").expect(4).assert_stderr_contains(&["certificate"]);
    assert!(!cluster.coordinator.has_ended());
}

#[test]
fn a_submitted_experiment_reaches_only_its_own_files_and_what_the_operator_allows() {
    let hidden = Webhook::start("200 OK".into());
    let redirecting = Webhook::start(format!("302 Found\r\nlocation: http://{}/rna.csv", hidden.address));
    let cluster =
        TestCluster::start(TestWorkspace::new(), &format!("--allow-source http://{}/public", redirecting.address));
    let sample = std::fs::read(cluster.workspace.path("rna.csv.gz")).unwrap();
    let submit = |set: &str, bytes: &[u8]| -> Result<String, Status> {
        let (yaml, files) =
            ("data: {sources: sent.csv.gz}".to_owned(), [("sent.csv.gz".to_owned(), bytes.to_vec())].into());
        let request = SubmitExperimentRequest { yaml, overrides: vec![set.to_owned()], files, ..Default::default() };
        block_on(async {
            let channel =
                Connection::new(&cluster.address, None, Token::Text(get_secret("ann"))).unwrap().create_channel();
            Ok(RunServiceClient::new(channel).submit_experiment(request).await?.into_inner().run)
        })
    };
    assert!(submit("name=fine", &sample).unwrap().starts_with("fine-"));

    let local = cluster.workspace.path("rna.csv.gz").display().to_string();
    let (allowed, forbidden_url) =
        (format!("http://{}", redirecting.address), format!("http://{}/rna.csv", hidden.address));
    let forbidden_sources = [
        local.clone(),
        "rna.csv.gz".into(),
        format!("file://{local}"),
        "'-'".into(),
        forbidden_url.clone(),
        format!("{allowed}/public/../x"),
    ];
    let mut cases: Vec<_> =
        forbidden_sources.iter().map(|source| (format!("data.sources={source}"), "not among the files sent")).collect();
    cases.extend([
        (format!("data.sources={allowed}/public/rna.csv"), "302"),
        (format!("pretrain.from={local}"), "name a model in the coordinator's store"),
        (format!("notify={forbidden_url}"), "not its address"),
        ("notify=chat".into(), "there is no webhook `chat`"),
        (format!("sweep.seeds={:?}", Vec::from_iter(0..1001)), "at most 1000"),
        (format!("name={}", "x".repeat(2 << 20)), "at most 1048576 bytes"),
    ]);
    for (set, expected) in cases {
        let rejection = submit(&set, &sample).unwrap_err();
        assert!(
            rejection.code() == Code::InvalidArgument && rejection.message().contains(expected),
            "{set:.80}: {rejection:?}"
        );
    }
    assert_eq!((hidden.bodies().len(), redirecting.bodies().len()), (0, 1));
    assert_eq!(submit("name=huge", &vec![0; MAX_MESSAGE_BYTES]).unwrap_err().code(), Code::OutOfRange);
}
