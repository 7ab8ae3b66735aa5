//! The dashboard's actions. Each calls the gRPC method of the same purpose, as the request's principal.

use axum::extract::{Extension, Json, State};
use serde::Deserialize;
use serde_json::json;
use stemloop_proto::registry_service_server::RegistryService;
use stemloop_proto::run_service_server::RunService;
use stemloop_proto::{CancelRunRequest, PromoteRequest, RollBackRequest};
use stemloop_store::ModelRef;
use tonic::Status;

use super::HttpState;
use super::response::{HttpResult, create_json_response};
use crate::auth::Principal;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct CancelBody {
    /// `RUN` or `RUN.ATTEMPT`.
    run: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct PromoteBody {
    /// An attempt or a version.
    model: String,
    /// `MODEL` or `MODEL@ALIAS`.
    target: String,
    /// The version that the user saw at the alias; `None` if the alias did not exist.
    expected_version: Option<u32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RollBackBody {
    /// `MODEL@ALIAS`.
    alias: String,
    /// The version that the user saw at the alias.
    expected_version: u32,
}

pub(super) async fn cancel_run(
    State(state): State<HttpState>,
    Extension(principal): Extension<Principal>,
    Json(CancelBody { run }): Json<CancelBody>,
) -> HttpResult {
    let response = state.run_service.cancel_run(create_grpc_request(principal, CancelRunRequest { run })).await?;
    create_json_response(json!({"attempts": response.into_inner().attempts})).await
}

pub(super) async fn promote_model(
    State(state): State<HttpState>,
    Extension(principal): Extension<Principal>,
    Json(PromoteBody { model, target, expected_version }): Json<PromoteBody>,
) -> HttpResult {
    let reference = ModelRef::parse_name(&model).filter(ModelRef::is_named);
    let reference = reference.ok_or_else(|| Status::invalid_argument("`model` must name an attempt or a version"))?;
    let (digest, lineage) = state.store.load_lineage(&reference).await?;
    let attempt = lineage.get_attempt_id().to_string();
    let message = PromoteRequest { model_set_sha256: digest.to_string(), target, expected_version, attempt };
    let response = state.registry_service.promote(create_grpc_request(principal, message)).await?;
    create_version_response(response.into_inner().registration).await
}

pub(super) async fn roll_back_alias(
    State(state): State<HttpState>,
    Extension(principal): Extension<Principal>,
    Json(RollBackBody { alias, expected_version }): Json<RollBackBody>,
) -> HttpResult {
    let message = RollBackRequest { alias, expected_version };
    let response = state.registry_service.roll_back(create_grpc_request(principal, message)).await?;
    create_version_response(response.into_inner().registration).await
}

fn create_grpc_request<T>(principal: Principal, message: T) -> tonic::Request<T> {
    let mut request = tonic::Request::new(message);
    request.extensions_mut().insert(principal);
    request
}

async fn create_version_response(registration: Option<stemloop_proto::Registration>) -> HttpResult {
    create_json_response(json!({"version": registration.map(|registration| registration.version)})).await
}
