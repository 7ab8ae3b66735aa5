//! The errors of this crate.

/// A failed operation.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The API server is unreachable, or has refused a request.
    #[error("the request to the Kubernetes API failed")]
    Kubernetes(#[from] kube::Error),
    /// A call to the coordinator failed.
    #[error(transparent)]
    Coordinator(#[from] stemloop_client::Error),
    /// The coordinator's connection settings are invalid.
    #[error(transparent)]
    Connection(#[from] stemloop_client::ConnectionError),
    /// A host name is invalid.
    #[error("cannot generate a certificate")]
    Certificate(#[from] rcgen::Error),
    /// The generated certificate cannot be served.
    #[error("cannot configure TLS")]
    Tls(#[from] rustls::Error),
}
