//! The validating admission webhook. Its certificate exists only in this process, which publishes the authority.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::DefaultBodyLimit;
use axum::routing::post;
use axum::{Json, Router};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::ValidatingWebhookConfiguration;
use kube::api::{DynamicObject, PostParams};
use kube::core::admission::{AdmissionResponse, AdmissionReview};
use kube::{Api, Client};
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::PrivatePkcs8KeyDer;
use stemloop_core::error::format_error_chain;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use crate::certificate::ServerCertificate;
use crate::error::Error;
use crate::spec::ExperimentSpec;

/// A reinstallation can replace the configuration, and thereby remove the authority.
const PUBLICATION_INTERVAL: Duration = Duration::from_secs(10);
/// The API server waits at most this long for a webhook.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(30);
/// A review has two versions of an object, each of at most 1.5 MiB.
const MAX_BODY_BYTES: usize = 4 << 20;

/// How the API server reaches the webhook.
pub struct WebhookOptions {
    /// The name of the ValidatingWebhookConfiguration.
    pub configuration_name: String,
    /// The host name that the API server connects to.
    pub host: String,
}

/// Validates experiments for the API server.
pub struct AdmissionServer {
    acceptor: TlsAcceptor,
    authority_pem: String,
    configurations: Api<ValidatingWebhookConfiguration>,
    configuration_name: String,
}

impl AdmissionServer {
    /// Generates the server's certificate.
    pub fn new(kubernetes: Client, options: WebhookOptions) -> Result<Self, Error> {
        let ServerCertificate { authority_pem, certificate, key } = ServerCertificate::generate(vec![options.host])?;
        let key = PrivatePkcs8KeyDer::from(key.serialize_der());
        let provider = CryptoProvider::get_default().expect("`create_client` sets the default provider");
        let config = ServerConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![certificate.into()], key.into())?;
        Ok(Self {
            acceptor: Arc::new(config).into(),
            authority_pem,
            configurations: Api::all(kubernetes),
            configuration_name: options.configuration_name,
        })
    }

    /// Serves `listener`, and keeps the authority in the configuration, until it is dropped.
    pub async fn serve(self, listener: TcpListener) -> ! {
        let publish_repeatedly = async {
            loop {
                if let Err(error) = self.publish_authority().await {
                    tracing::warn!("the admission webhook is inactive: {}", format_error_chain(&error));
                }
                sleep(PUBLICATION_INTERVAL).await;
            }
        };
        let accept_connections = async {
            loop {
                match listener.accept().await {
                    Ok((stream, _)) => {
                        drop(tokio::spawn(timeout(CONNECTION_TIMEOUT, serve_connection(self.acceptor.clone(), stream))))
                    }
                    // The process may have run out of file descriptors.
                    Err(_) => sleep(Duration::from_millis(100)).await,
                }
            }
        };
        tokio::select! {
            never = publish_repeatedly => never,
            never = accept_connections => never,
        }
    }

    async fn publish_authority(&self) -> Result<(), Error> {
        let stored = self.configurations.get(&self.configuration_name).await?;
        let mut configuration = stored.clone();
        for webhook in configuration.webhooks.iter_mut().flatten() {
            webhook.client_config.ca_bundle = Some(ByteString(self.authority_pem.clone().into_bytes()));
        }
        if configuration != stored {
            self.configurations.replace(&self.configuration_name, &PostParams::default(), &configuration).await?;
            tracing::info!("the admission webhook is active");
        }
        Ok(())
    }
}

/// Serves one request, so that [`CONNECTION_TIMEOUT`] never interrupts a later one.
async fn serve_connection(acceptor: TlsAcceptor, stream: TcpStream) -> Option<()> {
    let router = Router::new().route("/validate", post(review_experiment)).layer(DefaultBodyLimit::max(MAX_BODY_BYTES));
    let stream = TokioIo::new(acceptor.accept(stream).await.ok()?);
    http1::Builder::new().keep_alive(false).serve_connection(stream, TowerToHyperService::new(router)).await.ok()
}

async fn review_experiment(Json(review): Json<AdmissionReview<DynamicObject>>) -> Json<AdmissionReview<DynamicObject>> {
    let request: Result<kube::core::admission::AdmissionRequest<DynamicObject>, _> = review.try_into();
    let Ok(request) = request else {
        return Json(AdmissionResponse::invalid("the review has no request").into_review());
    };
    let response = AdmissionResponse::from(&request);
    // An unchanged spec is admitted, so that the finalizer of an invalid resource can be removed.
    let old_spec = request.old_object.as_ref().map(|experiment| &experiment.data["spec"]);
    let experiment = request.object.as_ref().filter(|experiment| Some(&experiment.data["spec"]) != old_spec);
    let response = match experiment.map(ExperimentSpec::parse) {
        Some(Err(error)) => response.deny(error),
        Some(Ok(_)) | None => response,
    };
    Json(response.into_review())
}
