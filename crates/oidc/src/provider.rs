//! HTTP access to one issuer.

use std::error::Error as StdError;
use std::path::{Path, PathBuf};
use std::time::Duration;

use oauth2::{HttpRequest, HttpResponse};
use reqwest::redirect::Policy;
use reqwest::{Certificate, Client, Response};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use stemloop_core::error::format_error_chain;
use stemloop_core::transport_security::is_secure_url;
use tokio::sync::OnceCell;
use url::Url;

use crate::error::Error;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_RESPONSE_BYTES: usize = 1 << 20;

type BoxError = Box<dyn StdError + Send + Sync>;

/// How to reach an issuer.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ProviderConfig {
    /// The exact value of its tokens' `iss` claim.
    pub issuer: String,
    /// The location of its keys; `None` to use discovery.
    pub jwks_url: Option<Url>,
    /// A PEM file of root certificates; `None` for the system's.
    pub ca_path: Option<PathBuf>,
    /// A file with a bearer token for reading its metadata and keys. It is read for each request.
    pub token_path: Option<PathBuf>,
}

/// The discovery document. An issuer of workload tokens has no endpoint but `jwks_uri`.
#[derive(Deserialize)]
pub(crate) struct Metadata {
    issuer: String,
    jwks_uri: Url,
    pub authorization_endpoint: Option<Url>,
    pub token_endpoint: Option<Url>,
    pub device_authorization_endpoint: Option<Url>,
}

/// An issuer. It makes no request until one is needed, so it can be created during an outage.
pub struct Provider {
    config: ProviderConfig,
    http_client: OnceCell<Client>,
    metadata: OnceCell<Metadata>,
}

impl Provider {
    /// Creates a provider without any I/O.
    pub fn new(config: ProviderConfig) -> Self {
        Self { config, http_client: OnceCell::new(), metadata: OnceCell::new() }
    }

    /// Returns its settings.
    pub fn get_config(&self) -> &ProviderConfig {
        &self.config
    }

    /// Returns the discovery document, which is cached after the first success.
    pub(crate) async fn get_metadata(&self) -> Result<&Metadata, Error> {
        self.metadata.get_or_try_init(|| self.fetch_metadata()).await.map_err(|error| self.convert_error(&*error))
    }

    /// Returns the items of its JSON Web Key Set.
    pub(crate) async fn fetch_keys(&self) -> Result<Vec<Value>, Error> {
        #[derive(Deserialize)]
        struct KeySet {
            keys: Vec<Value>,
        }
        let url = match &self.config.jwks_url {
            Some(url) => url,
            None => &self.get_metadata().await?.jwks_uri,
        };
        Ok(self.fetch_json::<KeySet>(url.clone()).await.map_err(|error| self.convert_error(&*error))?.keys)
    }

    /// Sends a request of an OAuth flow.
    pub(crate) async fn send_request(&self, request: HttpRequest) -> Result<HttpResponse, Error> {
        let result: Result<_, BoxError> = async {
            let response = self.get_http_client().await?.execute(request.try_into()?).await?;
            if response.status().is_server_error() {
                return Err(format!("the response has status {}", response.status()).into());
            }
            let mut converted = HttpResponse::default();
            *converted.status_mut() = response.status();
            *converted.headers_mut() = response.headers().clone();
            *converted.body_mut() = read_body(response).await?;
            Ok(converted)
        }
        .await;
        result.map_err(|error| self.convert_error(&*error))
    }

    pub(crate) fn convert_error(&self, error: &(dyn StdError + 'static)) -> Error {
        Error::Unavailable { issuer: self.config.issuer.clone(), cause: format_error_chain(error) }
    }

    async fn fetch_metadata(&self) -> Result<Metadata, BoxError> {
        let url = format!("{}/.well-known/openid-configuration", self.config.issuer.trim_end_matches('/'));
        let metadata: Metadata = self.fetch_json(url.parse()?).await?;
        if metadata.issuer != self.config.issuer {
            return Err(format!("its discovery document names the issuer {:?}", metadata.issuer).into());
        }
        let Metadata { authorization_endpoint, token_endpoint, device_authorization_endpoint, .. } = &metadata;
        for url in [authorization_endpoint, token_endpoint, device_authorization_endpoint].into_iter().flatten() {
            check_url(url)?;
        }
        Ok(metadata)
    }

    async fn fetch_json<T: DeserializeOwned>(&self, url: Url) -> Result<T, BoxError> {
        check_url(&url)?;
        let mut request = self.get_http_client().await?.get(url);
        if let Some(path) = &self.config.token_path {
            request = request.bearer_auth(read_file(path).await?.trim());
        }
        Ok(serde_json::from_slice(&read_body(request.send().await?.error_for_status()?).await?)?)
    }

    async fn get_http_client(&self) -> Result<&Client, BoxError> {
        let create_client = || async {
            stemloop_store::install_crypto_provider();
            // Without pooled connections, a provider can be used from one Tokio runtime after another.
            let mut builder =
                Client::builder().redirect(Policy::none()).timeout(REQUEST_TIMEOUT).pool_max_idle_per_host(0);
            if let Some(path) = &self.config.ca_path {
                builder = builder.tls_certs_only(Certificate::from_pem_bundle(read_file(path).await?.as_bytes())?);
            } else if self.config.issuer.starts_with("http:") {
                // A machine without root certificates can still use a loopback issuer.
                builder = builder.tls_certs_only([]);
            }
            Ok(builder.build()?)
        };
        self.http_client.get_or_try_init(create_client).await
    }
}

fn check_url(url: &Url) -> Result<(), BoxError> {
    if is_secure_url(url) { Ok(()) } else { Err(format!("{url} does not use TLS").into()) }
}

async fn read_file(path: &Path) -> Result<String, BoxError> {
    Ok(tokio::fs::read_to_string(path).await.map_err(|error| format!("cannot read {}: {error}", path.display()))?)
}

async fn read_body(mut response: Response) -> Result<Vec<u8>, BoxError> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        body.extend_from_slice(&chunk);
        if body.len() > MAX_RESPONSE_BYTES {
            return Err(format!("the response exceeds {MAX_RESPONSE_BYTES} bytes").into());
        }
    }
    Ok(body)
}
