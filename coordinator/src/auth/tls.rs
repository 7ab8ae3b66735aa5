//! TLS, with a certificate that can be replaced while the server runs.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::{Stream, StreamExt};
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use super::error::CredentialError;
use super::reloading::ReloadingFiles;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_CONCURRENT_HANDSHAKES: usize = 4096;

/// The server's certificate chain and private key. Both are reloaded when their files change.
pub struct TlsConfig(ReloadingFiles<ServerConfig, 2>);

impl TlsConfig {
    /// Loads a PEM certificate chain and its PEM private key.
    pub fn from_files(certificate_path: PathBuf, key_path: PathBuf) -> Result<Self, CredentialError> {
        stemloop_store::install_crypto_provider();
        ReloadingFiles::load([certificate_path, key_path], parse_server_config).map(Self)
    }

    /// Performs the handshake of a connection that must use HTTP/1.1. Returns `None` if it fails or times out.
    pub async fn accept_http1_connection(&self, connection: TcpStream) -> Option<TlsStream<TcpStream>> {
        let mut config = ServerConfig::clone(&self.0.get_value());
        config.alpn_protocols = vec![b"http/1.1".into()];
        perform_handshake(Arc::new(config), Ok(connection)).await?.ok()
    }

    /// Performs the handshake of each connection, and drops those whose handshake fails or times out.
    pub(crate) fn accept_connections(
        self,
        connections: impl Stream<Item = io::Result<TcpStream>>,
    ) -> impl Stream<Item = io::Result<TlsStream<TcpStream>>> {
        connections
            .map(move |connection| perform_handshake(self.0.get_value(), connection))
            .buffer_unordered(MAX_CONCURRENT_HANDSHAKES)
            .filter_map(std::future::ready)
    }
}

/// Returns `None` if the handshake fails. An error of the listener is passed on.
async fn perform_handshake(
    config: Arc<ServerConfig>,
    connection: io::Result<TcpStream>,
) -> Option<io::Result<TlsStream<TcpStream>>> {
    let handshake = match connection {
        Ok(connection) => TlsAcceptor::from(config).accept(connection),
        Err(error) => return Some(Err(error)),
    };
    match tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake).await {
        Ok(Ok(stream)) => Some(Ok(stream)),
        Ok(Err(_)) | Err(_) => None,
    }
}

/// The PEM parser's errors are omitted, since they can quote the key file.
fn parse_server_config(
    [certificate_path, key_path]: &[PathBuf; 2],
    [certificate_pem, key_pem]: &[String; 2],
) -> Result<ServerConfig, CredentialError> {
    let chain = match CertificateDer::pem_slice_iter(certificate_pem.as_bytes()).collect::<Result<Vec<_>, _>>() {
        Ok(chain) if !chain.is_empty() => chain,
        _ => return Err(CredentialError::InvalidCertificate(certificate_path.clone())),
    };
    let key =
        PrivateKeyDer::from_pem_slice(key_pem.as_bytes()).map_err(|_| CredentialError::InvalidKey(key_path.clone()))?;
    let provider = CryptoProvider::get_default().expect("install_crypto_provider sets the default provider");
    let mut config = ServerConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
        .map_err(|source| CredentialError::KeyMismatch {
            certificate_path: certificate_path.clone(),
            key_path: key_path.clone(),
            source,
        })?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(config)
}
