//! The HTTP routes: the dashboard, its JSON API, Prometheus metrics and the health check.

mod actions;
mod api;
mod final_report;
mod response;
mod sign_in;

use std::sync::Arc;

use axum::Router;
use axum::handler::Handler;
use axum::http::Method;
use axum::routing::{MethodRouter, get, post};
use stemloop_store::Store;

use crate::auth::{Authenticator, DataAccess};
use crate::run_log::RunLogBuffer;
use crate::run_reader::RunReader;
use crate::services::{RegistryServiceImpl, RunServiceImpl};
pub(crate) use final_report::FinalReportChannel;
pub(crate) use response::HttpError;

/// What the handlers use.
#[derive(Clone)]
pub(crate) struct HttpState {
    pub store: Store,
    pub reader: Arc<RunReader>,
    pub run_logs: Arc<RunLogBuffer>,
    pub run_service: Arc<RunServiceImpl>,
    pub registry_service: Arc<RegistryServiceImpl>,
    pub authenticator: Authenticator,
    pub data_access: DataAccess,
    pub final_report: FinalReportChannel,
    /// Whether the coordinator exits after its only run.
    pub is_standalone: bool,
}

type Route = (Method, &'static str, MethodRouter<HttpState>);

/// Each path also needs an entry in the table of `auth/permissions.rs`.
fn list_routes() -> Vec<Route> {
    vec![
        create_get_route("/", api::get_page),
        create_get_route("/healthz", async || "ok\n"),
        create_get_route("/metrics", api::get_metrics),
        create_get_route("/api/demand", api::get_worker_demand),
        create_get_route("/api/examples", api::get_sample_predictions),
        create_get_route("/api/final_report", api::get_final_report),
        create_get_route("/api/leaderboard", api::get_leaderboard),
        create_get_route("/api/lineage", api::get_lineage),
        create_get_route("/api/log", api::get_log),
        create_get_route("/api/models", api::list_models),
        create_get_route("/api/run", api::get_run),
        create_get_route("/api/runs", api::list_runs),
        create_get_route("/api/session", api::get_session),
        create_get_route("/api/version", api::get_version),
        create_get_route("/api/workers", api::list_workers),
        create_get_route("/auth/config", sign_in::get_config),
        create_post_route("/auth/start", sign_in::start_sign_in),
        create_post_route("/auth/redeem", sign_in::redeem_code),
        create_post_route("/auth/refresh", sign_in::refresh_tokens),
        create_post_route("/api/cancel", actions::cancel_run),
        create_post_route("/api/promote", actions::promote_model),
        create_post_route("/api/rollback", actions::roll_back_alias),
    ]
}

fn create_get_route<T: 'static>(path: &'static str, handler: impl Handler<T, HttpState>) -> Route {
    (Method::GET, path, get(handler))
}

fn create_post_route<T: 'static>(path: &'static str, handler: impl Handler<T, HttpState>) -> Route {
    (Method::POST, path, post(handler))
}

/// Lists the method and the path of every HTTP route.
pub fn list_endpoints() -> impl Iterator<Item = (Method, &'static str)> {
    list_routes().into_iter().map(|(method, path, _)| (method, path))
}

pub(crate) fn create_router(state: HttpState) -> Router {
    list_routes()
        .into_iter()
        .fold(Router::new(), |router, (_, path, handler)| router.route(path, handler))
        .with_state(state)
}
