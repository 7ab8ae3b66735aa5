//! Verifies an issuer's tokens against its cached signing keys.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use jsonwebtoken::dangerous::insecure_decode_claims;
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, DecodingKey, Validation, decode, decode_header};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};

use crate::error::Error;
use crate::provider::Provider;
use crate::signature::{install_signature_provider, is_accepted_algorithm};

/// The tolerated difference between the issuer's clock and ours.
const CLOCK_SKEW: Duration = Duration::from_secs(5);
/// Older keys are fetched again before they are used, so that a withdrawn key stops working.
const KEY_REFRESH_AGE: Duration = Duration::from_mins(5);
/// During an outage, keys remain in use up to this age.
const MAX_KEY_AGE: Duration = Duration::from_hours(24);
/// After a failed fetch, tokens with a cached key cause no other fetch for this long.
const OUTAGE_RETRY_INTERVAL: Duration = Duration::from_secs(30);
/// Limits the requests that tokens with unknown key IDs can cause.
const MIN_FETCH_INTERVAL: Duration = Duration::from_secs(1);

/// A token whose signature, issuer, audience and lifetime are valid.
pub struct VerifiedToken {
    /// Its claims, as a JSON object.
    pub claims: Value,
    /// The Unix time after which it is no longer accepted.
    pub expiry_time: Duration,
}

/// Returns the `iss` claim of `token`, which selects the verifier; `None` if it is not a JWT with that claim.
pub fn read_unverified_issuer(token: &str) -> Option<String> {
    Some(insecure_decode_claims::<Value>(token).ok()?["iss"].as_str()?.to_owned())
}

struct SigningKey {
    /// The JSON Web Key, whose `kid` and `alg` restrict its use.
    parameters: Value,
    key: DecodingKey,
}

#[derive(Clone)]
struct KeySet {
    keys: Arc<[SigningKey]>,
    fetch_time: Instant,
}

#[derive(Clone, Default)]
struct CacheState {
    /// The result of the last successful fetch.
    key_set: Option<KeySet>,
    /// The start time of the last completed fetch, and its error.
    last_fetch: Option<(Instant, Option<Error>)>,
}

/// Verifies the tokens of one issuer.
pub struct TokenVerifier {
    provider: Arc<Provider>,
    cache: Mutex<CacheState>,
    /// Held during a fetch, so that concurrent requests share one.
    fetch_lock: tokio::sync::Mutex<()>,
}

impl TokenVerifier {
    /// Creates a verifier, which fetches the keys when it first needs them.
    pub fn new(provider: Provider) -> Self {
        install_signature_provider();
        Self { provider: Arc::new(provider), cache: Mutex::default(), fetch_lock: tokio::sync::Mutex::default() }
    }

    /// Returns its issuer.
    pub fn get_provider(&self) -> &Arc<Provider> {
        &self.provider
    }

    /// Checks that the issuer has signed `token` for one of `audiences`, and that it is valid now.
    pub async fn verify_token(&self, token: &str, audiences: &[String]) -> Result<VerifiedToken, Error> {
        let create_error = |reason: &str| Error::InvalidToken(reason.to_owned());
        let header = decode_header(token).ok().filter(|header| is_accepted_algorithm(header.alg));
        let header =
            header.ok_or_else(|| create_error("its algorithm must be one of RS*, PS*, ES256, ES384 and EdDSA"))?;
        if header.crit.is_some() {
            return Err(create_error("it has a `crit` header"));
        }
        let is_candidate = |key: &&SigningKey| header.kid.as_ref().is_none_or(|id| key.parameters["kid"] == *id);
        let keys = self.get_keys(|keys| keys.iter().any(|key| is_candidate(&key))).await?;

        let mut validation = Validation::new(header.alg);
        validation.set_required_spec_claims(&["exp", "iss", "aud"]);
        validation.set_issuer(&[&self.provider.get_config().issuer]);
        validation.set_audience(audiences);
        validation.validate_nbf = true;
        validation.leeway = CLOCK_SKEW.as_secs();
        let mut error = create_error("the issuer has no key with its `kid`");
        for key in keys.iter().filter(is_candidate) {
            error = match decode::<Value>(token, &key.key, &validation).map_err(|error| error.into_kind()) {
                _ if !key.permits_algorithm(header.alg) => create_error("its algorithm is not that of its key"),
                Ok(data) => {
                    let expiry_seconds = data.claims["exp"].as_f64().unwrap_or_default() as u64;
                    let expiry_time = Duration::from_secs(expiry_seconds).saturating_add(CLOCK_SKEW);
                    return Ok(VerifiedToken { claims: data.claims, expiry_time });
                }
                Err(ErrorKind::ExpiredSignature) => return Err(Error::Expired),
                Err(ErrorKind::InvalidAudience) => return Err(create_error("its audience is not accepted")),
                Err(ErrorKind::ImmatureSignature) => return Err(create_error("its `nbf` is in the future")),
                Err(ErrorKind::MissingRequiredClaim(name)) => return Err(create_error(&format!("it has no `{name}`"))),
                Err(_) => create_error("its signature or its claims do not verify"),
            };
        }
        Err(error)
    }

    /// Returns the current keys. They are fetched if they are old, or if `has_key` does not accept them.
    async fn get_keys(&self, has_key: impl Fn(&[SigningKey]) -> bool) -> Result<Arc<[SigningKey]>, Error> {
        let request_time = Instant::now();
        let state = self.get_cache_state();
        let usable_set = state.key_set.filter(|set| set.fetch_time.elapsed() < MAX_KEY_AGE && has_key(&set.keys));
        let is_in_outage = matches!(state.last_fetch, Some((time, Some(_))) if time.elapsed() < OUTAGE_RETRY_INTERVAL);
        match usable_set {
            Some(set) if set.fetch_time.elapsed() < KEY_REFRESH_AGE || is_in_outage => Ok(set.keys),
            Some(set) => Ok(self.refresh_keys(request_time).await.unwrap_or(set.keys)),
            None => self.refresh_keys(request_time).await,
        }
    }

    /// Returns the result of a fetch that started after `request_time`.
    async fn refresh_keys(&self, request_time: Instant) -> Result<Arc<[SigningKey]>, Error> {
        let _guard = self.fetch_lock.lock().await;
        let state = self.get_cache_state();
        match (state.last_fetch, state.key_set) {
            (Some((time, Some(error))), _) if time >= request_time => return Err(error),
            (Some((time, None)), Some(set)) if time >= request_time => return Ok(set.keys),
            (Some((time, _)), _) => sleep_until(time + MIN_FETCH_INTERVAL).await,
            (None, _) => {}
        }
        let fetch_time = Instant::now();
        let result = self.provider.fetch_keys().await;
        let result = result.map(|keys| keys.into_iter().filter_map(SigningKey::parse).collect::<Arc<[_]>>());
        let mut state = self.cache.lock().unwrap_or_else(PoisonError::into_inner);
        match &result {
            Ok(keys) => state.key_set = Some(KeySet { keys: keys.clone(), fetch_time }),
            Err(_) if matches!(state.last_fetch, Some((_, Some(_)))) => {}
            Err(error) => tracing::warn!("{error}"),
        }
        state.last_fetch = Some((fetch_time, result.as_ref().err().cloned()));
        result
    }

    fn get_cache_state(&self) -> CacheState {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

impl SigningKey {
    /// Returns `None` for an encryption key or an unsupported one, which must not invalidate the rest of its set.
    fn parse(parameters: Value) -> Option<Self> {
        let jwk: Jwk = serde_json::from_value(parameters.clone()).ok().filter(|_| parameters["use"] != "enc")?;
        Some(Self { key: DecodingKey::from_jwk(&jwk).ok()?, parameters })
    }

    fn permits_algorithm(&self, algorithm: Algorithm) -> bool {
        self.parameters.get("alg").is_none_or(|name| *name == json!(algorithm))
    }
}
