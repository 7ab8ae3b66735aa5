//! The HTTP routes.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use axum::extract::{Path, Request, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};
use stemloop_coordinator::METRICS_CONTENT_TYPE;
use stemloop_coordinator::auth::{Role, authorize_http_request};

use crate::body::discard_chunks;
use crate::error::RequestError;
use crate::executor::PredictionRequest;
use crate::metrics::Gauges;
use crate::model::ServedModel;
use crate::protocol::{self, InferenceRequest, MODEL_NAME};
use crate::state::ServerState;

type SharedState = State<Arc<ServerState>>;

#[derive(Deserialize)]
struct ModelPath {
    name: String,
    version: Option<String>,
}

pub(crate) fn create_router(state: Arc<ServerState>) -> Router {
    let mut public_routes = Router::new()
        .route("/v2/health/live", get(async || Json(json!({"live": true}))))
        .route("/v2/health/ready", get(get_server_readiness));
    let mut protected_routes =
        Router::new().route("/v2", get(async || Json(protocol::describe_server()))).route("/metrics", get(get_metrics));
    for model_path in ["/v2/models/{name}", "/v2/models/{name}/versions/{version}"] {
        public_routes = public_routes.route(&format!("{model_path}/ready"), get(get_model_readiness));
        protected_routes = protected_routes
            .route(model_path, get(get_model_metadata))
            .route(&format!("{model_path}/config"), get(get_model_config))
            .route(&format!("{model_path}/infer"), post(handle_inference));
    }
    protected_routes
        .fallback(async |request: Request| refuse_request(request, RequestError::UnknownPath).await)
        .method_not_allowed_fallback(async |request: Request| {
            refuse_request(request, RequestError::UnsupportedMethod).await
        })
        .layer(from_fn_with_state(state.clone(), authorize_request))
        .merge(public_routes)
        .with_state(state)
}

async fn authorize_request(State(state): SharedState, request: Request, next: Next) -> Response {
    match authorize_http_request(state.tokens.as_ref(), &request, Role::Viewer) {
        Ok(()) => next.run(request).await,
        Err(error) => refuse_request(request, error.into()).await,
    }
}

async fn refuse_request(request: Request, error: RequestError) -> Response {
    discard_chunks(request.into_body().into_data_stream()).await;
    error.into_response()
}

async fn get_server_readiness(State(state): SharedState) -> (StatusCode, Json<Value>) {
    let is_ready = !state.is_shutting_down.load(Ordering::Relaxed);
    let status = if is_ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    (status, Json(json!({"ready": is_ready})))
}

/// The route is public, so its response does not name the current version.
async fn get_model_readiness(state: SharedState, Path(path): Path<ModelPath>) -> (StatusCode, Json<Value>) {
    match find_model(&state, &path) {
        Ok(_) => get_server_readiness(state).await,
        Err(_) => (StatusCode::NOT_FOUND, Json(json!({"ready": false}))),
    }
}

async fn get_model_metadata(
    State(state): SharedState,
    Path(path): Path<ModelPath>,
) -> Result<Json<Value>, RequestError> {
    Ok(Json(protocol::describe_model(&*find_model(&state, &path)?)))
}

async fn get_model_config(State(state): SharedState, Path(path): Path<ModelPath>) -> Result<Json<Value>, RequestError> {
    Ok(Json(protocol::describe_triton_config(&*find_model(&state, &path)?)))
}

async fn get_metrics(State(state): SharedState) -> Response {
    let text = state.metrics.render_text(&Gauges {
        model_version: &state.get_model().id.version,
        queue_bases: state.admission.get_admitted_bases(),
        queue_capacity_bases: state.limits.max_queue_bases,
    });
    ([(CONTENT_TYPE, METRICS_CONTENT_TYPE)], text).into_response()
}

async fn handle_inference(State(state): SharedState, Path(path): Path<ModelPath>, request: Request) -> Response {
    let start_time = Instant::now();
    let response = run_inference(&state, &path, request).await.into_response();
    state.metrics.record_request(response.status(), start_time.elapsed());
    response
}

async fn run_inference(state: &ServerState, path: &ModelPath, request: Request) -> Result<Response, RequestError> {
    let (parts, body) = request.into_parts();
    let body = state.body_reader.read_body(&parts.headers, body).await?;
    let model = find_model(state, path)?;
    let InferenceRequest { inputs, threshold, response_format } =
        InferenceRequest::decode(&parts.headers, &body, &model.feature_names)?;
    drop(body);
    let _permit = state.admission.admit_request(inputs.iter_lengths())?;
    let records = inputs.into_records(state.limits.max_length)?;
    let lengths: Vec<usize> = records.iter().map(|record| record.sequence.len()).collect();
    let request =
        PredictionRequest { model: model.clone(), records, threshold, keeps_scores: response_format.needs_scores() };
    let predictions = state.executor.predict(request).await?;
    Ok(response_format.encode_response(&model.id, &lengths, &predictions))
}

fn find_model(state: &ServerState, path: &ModelPath) -> Result<Arc<ServedModel>, RequestError> {
    let model = state.get_model();
    if path.name != MODEL_NAME {
        return Err(RequestError::UnknownModel);
    }
    if path.version.as_ref().is_some_and(|version| *version != model.id.version) {
        return Err(RequestError::UnknownVersion { current: model.id.version.clone() });
    }
    Ok(model)
}
