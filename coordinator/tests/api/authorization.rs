//! The completeness of the authorization table. The end-to-end tests check each entry against every role.

use stemloop_coordinator::auth::Role;
use stemloop_core::Digest;
use tonic::Code;

use crate::server::{TestServer, create_short_job, get_secret};

/// Calls the gRPC method `path` with an empty message.
async fn call_method(server: &TestServer, role: Role, path: &'static str) -> tonic::Status {
    let mut client = tonic::client::Grpc::new(server.create_channel(role));
    client.ready().await.unwrap();
    let codec = tonic_prost::ProstCodec::<(), ()>::default();
    client.unary(tonic::Request::new(()), path.parse().unwrap(), codec).await.unwrap_err()
}

fn create_http_client() -> reqwest::Client {
    stemloop_store::install_crypto_provider();
    reqwest::Client::builder().no_proxy().build().unwrap()
}

#[tokio::test]
async fn a_viewer_can_read_every_http_route() {
    let server = TestServer::start().await;
    let attempt = server.submit_job(&create_short_job("listed", "")).await;
    let client = create_http_client();
    for (_, path) in stemloop_coordinator::http::list_endpoints().filter(|(method, _)| method.is_safe()) {
        let id = if path == "/api/examples" { Digest::from_content(b"").to_string() } else { attempt.to_string() };
        let request = client.get(format!("http://{}{path}?of={id}", server.address));
        let expected = if path == "/api/version" { 404 } else { 200 };
        assert_eq!(request.bearer_auth(get_secret(Role::Viewer)).send().await.unwrap().status(), expected, "{path}");
    }
}

#[tokio::test]
async fn a_path_without_an_entry_in_the_table_is_refused_even_to_an_admin() {
    let server = TestServer::start().await;
    let status = call_method(&server, Role::Admin, "/stemloop.v1.RunService/Unlisted").await;
    assert!(status.code() == Code::Unimplemented && status.message().contains("no such method"), "{status:?}");

    let client = create_http_client();
    let create_request = || client.get(format!("http://{}/api/unlisted", server.address));
    assert_eq!(create_request().send().await.unwrap().status(), 401);
    assert_eq!(create_request().bearer_auth(get_secret(Role::Admin)).send().await.unwrap().status(), 404);
}

#[tokio::test]
async fn the_previous_session_method_is_rejected_permanently_after_authorization() {
    let server = TestServer::start().await;
    let path = "/stemloop.v1.WorkerService/Work";
    assert_eq!(call_method(&server, Role::Viewer, path).await.code(), Code::PermissionDenied);
    assert_eq!(call_method(&server, Role::Worker, path).await.code(), Code::FailedPrecondition);
}
