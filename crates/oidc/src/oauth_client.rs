//! The flows with which a person obtains an ID token.

use std::sync::Arc;
use std::time::UNIX_EPOCH;

use jsonwebtoken::dangerous::insecure_decode_claims;
use oauth2::basic::{
    BasicErrorResponse, BasicRevocationErrorResponse, BasicTokenIntrospectionResponse, BasicTokenType,
};
use oauth2::{
    AuthUrl, AuthorizationCode, ClientId, ClientSecret, CsrfToken, DeviceAuthorizationUrl, EndpointNotSet, EndpointSet,
    ErrorResponse, ExtraTokenFields, PkceCodeChallenge, PkceCodeVerifier, RedirectUrl, RefreshToken, RequestTokenError,
    Scope, StandardDeviceAuthorizationResponse, StandardRevocableToken, StandardTokenResponse, TokenResponse, TokenUrl,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use crate::error::Error;
use crate::provider::Provider;

#[derive(Clone, Debug, Serialize, Deserialize)]
struct IdTokenField {
    id_token: Option<String>,
}

impl ExtraTokenFields for IdTokenField {}

type IdTokenResponse = StandardTokenResponse<IdTokenField, BasicTokenType>;
type TokenClient = oauth2::Client<
    BasicErrorResponse,
    IdTokenResponse,
    BasicTokenIntrospectionResponse,
    StandardRevocableToken,
    BasicRevocationErrorResponse,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointSet,
>;

/// The tokens of a person who has signed in. It does not implement `Debug`, so that they cannot be logged.
#[derive(Clone, Serialize, Deserialize)]
pub struct TokenSet {
    /// The bearer token for the coordinator.
    pub id_token: String,
    /// `None` if the provider issued none, so that the person must sign in again when `id_token` expires.
    pub refresh_token: Option<String>,
    /// When the tokens were received, as a Unix timestamp in seconds by this machine's clock.
    pub received_at: u64,
    /// The lifetime of `id_token`, in seconds.
    pub lifetime_seconds: u64,
}

/// The start of an authorization code flow with PKCE. The browser keeps `state` and `verifier` until it returns.
#[derive(Serialize)]
pub struct AuthorizationRequest {
    /// The provider's page to which the browser navigates.
    pub url: Url,
    /// The value that the redirect must contain.
    pub state: String,
    /// The PKCE code verifier.
    pub verifier: String,
}

/// A device flow that awaits the person's approval.
pub struct DeviceAuthorization(StandardDeviceAuthorizationResponse);

impl DeviceAuthorization {
    /// Returns the page on which to approve it.
    pub fn get_url(&self) -> &str {
        self.0.verification_uri_complete().map_or(self.0.verification_uri().as_str(), |url| url.secret())
    }

    /// Returns the code that this page must show, or that the person enters there.
    pub fn get_user_code(&self) -> &str {
        self.0.user_code().secret()
    }
}

/// A client that is registered with a provider.
pub struct OAuthClient {
    /// The provider.
    pub provider: Arc<Provider>,
    /// The client's ID.
    pub client_id: String,
    /// `None` for a public client.
    pub client_secret: Option<String>,
}

impl OAuthClient {
    /// Starts an authorization code flow that returns to `redirect_url`.
    pub async fn start_code_flow(&self, redirect_url: Url, scopes: &[String]) -> Result<AuthorizationRequest, Error> {
        let endpoint = self.provider.get_metadata().await?.authorization_endpoint.clone();
        let endpoint = endpoint.ok_or(Error::Unsupported("authorization_endpoint"))?;
        let client = self.create_client().await?.set_auth_uri(AuthUrl::from_url(endpoint));
        let client = client.set_redirect_uri(RedirectUrl::from_url(redirect_url));
        let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
        let request = client.authorize_url(CsrfToken::new_random).add_scopes(scopes.iter().cloned().map(Scope::new));
        let (url, state) = request.set_pkce_challenge(challenge).url();
        Ok(AuthorizationRequest { url, state: state.into_secret(), verifier: verifier.into_secret() })
    }

    /// Redeems the `code` of the flow that has `redirect_url` and `verifier`.
    pub async fn redeem_code(&self, redirect_url: Url, code: String, verifier: String) -> Result<TokenSet, Error> {
        let client = self.create_client().await?.set_redirect_uri(RedirectUrl::from_url(redirect_url));
        let request =
            client.exchange_code(AuthorizationCode::new(code)).set_pkce_verifier(PkceCodeVerifier::new(verifier));
        let response = request.request_async(&HttpAdapter(self.provider.clone())).await;
        create_token_set(&response.map_err(|error| self.convert_error(error))?, None)
    }

    /// Starts a device flow.
    pub async fn start_device_flow(&self, scopes: &[String]) -> Result<DeviceAuthorization, Error> {
        let endpoint = self.provider.get_metadata().await?.device_authorization_endpoint.clone();
        let endpoint = endpoint.ok_or(Error::Unsupported("device_authorization_endpoint"))?;
        let client =
            self.create_client().await?.set_device_authorization_url(DeviceAuthorizationUrl::from_url(endpoint));
        let request = client.exchange_device_code().add_scopes(scopes.iter().cloned().map(Scope::new));
        let response = request.request_async(&HttpAdapter(self.provider.clone())).await;
        Ok(DeviceAuthorization(response.map_err(|error| self.convert_error(error))?))
    }

    /// Polls until `authorization` is approved or denied, or expires.
    pub async fn wait_for_approval(&self, authorization: &DeviceAuthorization) -> Result<TokenSet, Error> {
        let client = self.create_client().await?;
        let request = client.exchange_device_access_token(&authorization.0);
        let response = request.request_async(&HttpAdapter(self.provider.clone()), tokio::time::sleep, None).await;
        create_token_set(&response.map_err(|error| self.convert_error(error))?, None)
    }

    /// Obtains a new ID token. The result has `refresh_token`, unless the provider has rotated it.
    pub async fn refresh_tokens(&self, refresh_token: String) -> Result<TokenSet, Error> {
        let client = self.create_client().await?;
        let token = RefreshToken::new(refresh_token.clone());
        let response = client.exchange_refresh_token(&token).request_async(&HttpAdapter(self.provider.clone())).await;
        create_token_set(&response.map_err(|error| self.convert_error(error))?, Some(refresh_token))
    }

    async fn create_client(&self) -> Result<TokenClient, Error> {
        let endpoint = self.provider.get_metadata().await?.token_endpoint.clone();
        let endpoint = TokenUrl::from_url(endpoint.ok_or(Error::Unsupported("token_endpoint"))?);
        let client = oauth2::Client::new(ClientId::new(self.client_id.clone())).set_token_uri(endpoint);
        Ok(match &self.client_secret {
            Some(secret) => client.set_client_secret(ClientSecret::new(secret.clone())),
            None => client,
        })
    }

    fn convert_error<R: ErrorResponse + 'static>(&self, error: RequestTokenError<Error, R>) -> Error {
        match error {
            RequestTokenError::Request(error) => error,
            RequestTokenError::ServerResponse(response) => Error::Refused(response.to_string()),
            other => self.provider.convert_error(&other),
        }
    }
}

/// Sends the requests of `oauth2`. Unlike a closure, it makes their futures `Send`.
struct HttpAdapter(Arc<Provider>);

impl<'a> oauth2::AsyncHttpClient<'a> for HttpAdapter {
    type Error = Error;
    type Future = std::pin::Pin<Box<dyn Future<Output = Result<oauth2::HttpResponse, Error>> + Send + 'a>>;

    fn call(&'a self, request: oauth2::HttpRequest) -> Self::Future {
        Box::pin(self.0.send_request(request))
    }
}

/// The claims only schedule the refresh. The coordinator verifies the token.
fn create_token_set(response: &IdTokenResponse, previous_refresh_token: Option<String>) -> Result<TokenSet, Error> {
    let id_token = response.extra_fields().id_token.clone().ok_or(Error::Unsupported("id_token"))?;
    let claims: Value = insecure_decode_claims(&id_token).map_err(|_| Error::Unsupported("id_token"))?;
    let received_at = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    let expires_at = claims["exp"].as_u64().ok_or(Error::Unsupported("exp"))?;
    Ok(TokenSet {
        id_token,
        refresh_token: response.refresh_token().map(|token| token.secret().clone()).or(previous_refresh_token),
        received_at,
        lifetime_seconds: expires_at.saturating_sub(claims["iat"].as_u64().unwrap_or(received_at)),
    })
}
