//! The HTTP handlers that only read.

use std::sync::LazyLock;

use axum::extract::{Extension, Query, State};
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, X_FRAME_OPTIONS};
use axum::response::{Html, IntoResponse, Response};
use serde::Deserialize;
use serde_json::json;
use stemloop_core::stage::StageKey;
use stemloop_scheduler::Scheduler;
use stemloop_store::ModelRef;
use stemloop_store::registry::RegisteredModel;
use tonic::Status;

use super::HttpState;
use super::response::{HttpResult, create_json_response, create_response};
use crate::auth::Principal;
use crate::dashboard::leaderboard::Leaderboard;
use crate::dashboard::{data, render_page};
use crate::error::Error;
use crate::metrics::{METRICS_CONTENT_TYPE, render_metrics};

/// The query `?of=ID`, which selects a run, a stage, a version or a pool.
#[derive(Deserialize)]
pub(super) struct IdQuery<T> {
    #[serde(rename = "of")]
    id: T,
}

pub(super) async fn get_page() -> Response {
    static PAGE: LazyLock<String> = LazyLock::new(|| render_page(None));
    ([(CACHE_CONTROL, "no-cache"), (X_FRAME_OPTIONS, "DENY")], Html(PAGE.as_str())).into_response()
}

pub(super) async fn get_metrics(State(state): State<HttpState>) -> HttpResult {
    let text = render_metrics(state.reader.scheduler()).await?;
    Ok(([(CONTENT_TYPE, METRICS_CONTENT_TYPE)], text).into_response())
}

pub(super) async fn list_runs(State(state): State<HttpState>) -> HttpResult {
    create_json_response(state.reader.list_summaries().await?).await
}

pub(super) async fn get_run(State(state): State<HttpState>, Query(run): Query<IdQuery<String>>) -> HttpResult {
    create_json_response(state.reader.resolve_status(&run.id).await?).await
}

pub(super) async fn get_log(State(state): State<HttpState>, Query(run): Query<IdQuery<String>>) -> HttpResult {
    create_json_response(state.reader.resolve_log(&run.id, 0).await?.entries).await
}

pub(super) async fn get_lineage(State(state): State<HttpState>, Query(run): Query<IdQuery<String>>) -> HttpResult {
    let attempt = state.reader.resolve_attempt(&run.id).await?;
    let lineage = data::load_lineage(&state.store, &attempt).await?;
    create_json_response(lineage.ok_or_else(|| Error::from_unknown_run(&run.id))?).await
}

pub(super) async fn get_sample_predictions(
    State(state): State<HttpState>,
    Extension(principal): Extension<Principal>,
    Query(stage): Query<IdQuery<StageKey>>,
) -> HttpResult {
    principal.audit.set_target(&stemloop_store::layout::get_sample_predictions_path(stage.id));
    state.data_access.check_sample_read(&principal, stage.id).await?;
    create_json_response(data::load_sample_predictions(&state.store, stage.id).await?).await
}

pub(super) async fn list_models(State(state): State<HttpState>) -> HttpResult {
    let models = state.store.registry().list_models().await?;
    let describe_model = |model: &RegisteredModel| {
        let aliases = model.get_aliases().into_keys();
        let mut object = model.to_json();
        object["rollback_targets"] = aliases.map(|alias| (alias, model.find_rollback_target(alias))).collect();
        object
    };
    create_json_response(models.iter().map(describe_model).collect::<Vec<_>>()).await
}

pub(super) async fn list_workers(State(state): State<HttpState>) -> HttpResult {
    let workers = state.reader.scheduler().run_query(Scheduler::list_workers).await?;
    create_json_response(json!({"workers": workers, "timeline": state.run_logs.get_worker_timeline()})).await
}

/// For an autoscaler: the number of workers that a pool could use, for runs that request it or request no pool.
pub(super) async fn get_worker_demand(
    State(state): State<HttpState>,
    Query(pool): Query<IdQuery<String>>,
) -> HttpResult {
    let demand_by_pool = state.reader.scheduler().run_query(Scheduler::get_worker_demand).await?;
    let worker_count: usize = [None, Some(pool.id)].iter().filter_map(|pool| demand_by_pool.get(pool)).sum();
    create_json_response(json!({"workers": worker_count})).await
}

pub(super) async fn get_session(
    State(state): State<HttpState>,
    Extension(principal): Extension<Principal>,
) -> HttpResult {
    let Principal { name, role, teams, .. } = principal;
    create_json_response(
        json!({"name": name, "role": role.to_string(), "teams": teams, "standalone": state.is_standalone}),
    )
    .await
}

pub(super) async fn get_leaderboard(State(state): State<HttpState>, Query(run): Query<IdQuery<String>>) -> HttpResult {
    let status = state.reader.resolve_status(&run.id).await?;
    Ok(create_response("text/csv; charset=utf-8", Leaderboard::new(&status).to_csv()))
}

pub(super) async fn get_version(State(state): State<HttpState>, Query(version): Query<IdQuery<String>>) -> HttpResult {
    let Some(ModelRef::Registered { model, selector }) = ModelRef::parse_name(&version.id) else {
        return Err(Status::not_found("`of` must be a version or an alias, as in rna@3").into());
    };
    let version = state.store.registry().get_version(&model, &selector).await?;
    create_json_response(data::load_version_lineage(&state.store, &version).await?).await
}

pub(super) async fn get_final_report(State(state): State<HttpState>) -> Response {
    create_response("application/jsonl", state.final_report.create_body())
}
