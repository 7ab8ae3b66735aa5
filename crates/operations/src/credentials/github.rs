//! The ID tokens of a GitHub Actions job. They expire within minutes, so a long command requests several.

use std::error::Error;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use serde::Deserialize;
use stemloop_client::Token;
use stemloop_core::error::format_error_chain;
use tonic::Status;
use url::Url;

use super::block_on_new_thread;
use crate::source_options::get_env_var;

/// A token is used for this long. GitHub's are valid for five minutes.
const RENEWAL_INTERVAL: Duration = Duration::from_mins(2);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

/// Returns a token that is requested from the job's runner for `audience`.
pub(super) fn create_token(audience: String) -> Token {
    let cache: Mutex<Option<(String, Instant)>> = Mutex::default();
    Token::Renewable(Arc::new(move || {
        let mut cache = cache.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((token, _)) = cache.as_ref().filter(|(_, time)| time.elapsed() < RENEWAL_INTERVAL) {
            return Ok(token.clone());
        }
        let variables = get_env_var("ACTIONS_ID_TOKEN_REQUEST_URL").zip(get_env_var("ACTIONS_ID_TOKEN_REQUEST_TOKEN"));
        let (url, secret) = variables.ok_or_else(|| {
            Status::unauthenticated("STEMLOOP_GITHUB_AUDIENCE needs a GitHub Actions job with `id-token: write`")
        })?;
        let token = block_on_new_thread(|| request_token(&url, &secret, &audience)).map_err(|error| {
            Status::unavailable(format!("GitHub issued no ID token: {}", format_error_chain(&*error)))
        })?;
        Ok(cache.insert((token, Instant::now())).0.clone())
    }))
}

async fn request_token(url: &str, secret: &str, audience: &str) -> Result<String, Box<dyn Error + Send + Sync>> {
    #[derive(Deserialize)]
    struct TokenResponse {
        value: String,
    }
    let mut url: Url = url.parse()?;
    url.query_pairs_mut().append_pair("audience", audience);
    let request = reqwest::Client::builder().timeout(REQUEST_TIMEOUT).build()?.get(url).bearer_auth(secret);
    let body = request.send().await?.error_for_status()?.bytes().await?;
    Ok(serde_json::from_slice::<TokenResponse>(&body)?.value)
}
