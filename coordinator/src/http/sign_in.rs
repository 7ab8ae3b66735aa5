//! The dashboard's authorization code flow. The page keeps the flow's state, and these handlers add the client secret.

use axum::extract::{Extension, Json, State};
use serde::Deserialize;
use serde_json::json;
use stemloop_oidc::OAuthClient;
use tonic::Status;
use url::Url;

use super::HttpState;
use super::response::{HttpResult, create_json_response};
use crate::audit::AuditScope;
use crate::auth::AccessError;
use crate::services::create_no_sign_in_error;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct StartBody {
    /// The page's own URL. The provider accepts only those that are registered for the client.
    redirect_url: Url,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RedeemBody {
    redirect_url: Url,
    code: String,
    verifier: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RefreshBody {
    refresh_token: String,
}

pub(super) async fn get_config(State(state): State<HttpState>) -> HttpResult {
    let provider = state.authenticator.find_sign_in_provider();
    create_json_response(json!({"issuer": provider.map(|(provider, _)| provider.get_config().issuer.clone())})).await
}

pub(super) async fn start_sign_in(State(state): State<HttpState>, Json(body): Json<StartBody>) -> HttpResult {
    let (client, scopes) = create_client(&state).await?;
    create_json_response(client.start_code_flow(body.redirect_url, &scopes).await.map_err(convert_error)?).await
}

pub(super) async fn redeem_code(
    State(state): State<HttpState>,
    Extension(audit): Extension<AuditScope>,
    Json(RedeemBody { redirect_url, code, verifier }): Json<RedeemBody>,
) -> HttpResult {
    let (client, _) = create_client(&state).await?;
    let tokens = client.redeem_code(redirect_url, code, verifier).await.map_err(convert_error)?;
    let principal = state.authenticator.authenticate_token(&tokens.id_token).await.map_err(Status::from)?;
    audit.set_actor(principal.name.as_deref(), principal.role);
    create_json_response(tokens).await
}

pub(super) async fn refresh_tokens(State(state): State<HttpState>, Json(body): Json<RefreshBody>) -> HttpResult {
    let (client, _) = create_client(&state).await?;
    create_json_response(client.refresh_tokens(body.refresh_token).await.map_err(convert_error)?).await
}

/// Returns the dashboard's client and its scopes. The secret is read each time, so that it can be rotated.
async fn create_client(state: &HttpState) -> Result<(OAuthClient, Vec<String>), Status> {
    let (provider, sign_in) = state.authenticator.find_sign_in_provider().ok_or_else(create_no_sign_in_error)?;
    let client_secret = match &sign_in.client_secret_path {
        Some(path) => {
            let text = tokio::fs::read_to_string(path).await;
            let text =
                text.map_err(|error| Status::unavailable(format!("cannot read `client_secret_file`: {error}")))?;
            Some(text.trim().to_owned())
        }
        None => None,
    };
    Ok((OAuthClient { provider, client_id: sign_in.client_id, client_secret }, sign_in.scopes))
}

fn convert_error(error: stemloop_oidc::Error) -> Status {
    AccessError::from(error).into()
}
