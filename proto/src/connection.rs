//! The settings of a connection to a coordinator: its address, the TLS roots, and a bearer token.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fmt, io};

use stemloop_core::identifier::is_valid_identifier;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Uri};

use crate::failover::AddressList;
use crate::request_metadata::{NAMESPACE_HEADER, RequestMetadata, TEAM_HEADER, Token};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// HTTP/2 pings detect a lost connection within the sum of this interval and [`KEEP_ALIVE_TIMEOUT`].
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(2);
const KEEP_ALIVE_TIMEOUT: Duration = Duration::from_secs(5);

/// A gRPC channel that adds a [`Token`] to each request.
pub type Channel = InterceptedService<tonic::transport::Channel, RequestMetadata>;

/// The validated settings of a connection. `Display` gives the coordinator's host and port.
#[derive(Clone)]
pub struct Connection {
    endpoint: Endpoint,
    /// `None` for a single address.
    addresses: Option<AddressList>,
    metadata: RequestMetadata,
}

/// An invalid connection setting.
#[derive(Debug, thiserror::Error)]
pub enum ConnectionError {
    /// The address does not parse, or contains credentials, which is why the message omits it.
    #[error("the coordinator's address must be host:port or https://host:port, or several separated by commas")]
    InvalidAddress,
    /// A CA file was given for an `http://` address.
    #[error("a CA file requires TLS, but the coordinator's address is {address}")]
    CaWithoutTls {
        /// The address as given.
        address: String,
    },
    /// Neither the CA file nor the system provides a usable root certificate.
    #[error("cannot load a root certificate; specify a CA file in PEM format")]
    InvalidRoots(#[source] tonic::transport::Error),
    /// The token is not a valid HTTP header value.
    #[error("the token must be one line of printable ASCII characters")]
    InvalidToken,
    /// The name of a team or a namespace is not an identifier.
    #[error("`{0}` must consist of letters, digits, `.`, `_` and `-`")]
    InvalidName(&'static str),
    /// The CA file or the token file is unreadable.
    #[error("cannot read {}", path.display())]
    Read {
        /// The file.
        path: PathBuf,
        /// The cause.
        source: io::Error,
    },
}

impl Connection {
    /// Validates the settings without connecting. `address` is `host:port` or a URL. `ca_path` is a PEM file that
    /// replaces the system's root certificates, and implies TLS.
    ///
    /// Commas separate the addresses of standbys. The first address determines the scheme and the certificate's name.
    pub fn new(address: &str, ca_path: Option<&Path>, token: Token) -> Result<Self, ConnectionError> {
        if address.contains('@') {
            return Err(ConnectionError::InvalidAddress);
        }
        let default_scheme = if ca_path.is_some() { "https" } else { "http" };
        let parse_endpoint = |item: &str| {
            let url = if item.contains("://") { item.to_owned() } else { format!("{default_scheme}://{item}") };
            Endpoint::from_shared(url).map_err(|_| ConnectionError::InvalidAddress)
        };
        let mut endpoints = address.split(',').map(str::trim).map(parse_endpoint).collect::<Result<Vec<_>, _>>()?;
        let addresses =
            (endpoints.len() > 1).then(|| AddressList::new(endpoints.iter().map(format_socket_address).collect()));
        let mut endpoint = endpoints.swap_remove(0);
        let tls_config = match (endpoint.uri().scheme_str(), ca_path) {
            (Some("http"), None) => None,
            (Some("http"), Some(_)) => return Err(ConnectionError::CaWithoutTls { address: address.to_owned() }),
            (Some("https"), None) => Some(ClientTlsConfig::new().with_native_roots()),
            (Some("https"), Some(path)) => {
                Some(ClientTlsConfig::new().ca_certificate(Certificate::from_pem(read_file(path)?)))
            }
            _ => return Err(ConnectionError::InvalidAddress),
        };
        if let Some(tls_config) = tls_config {
            endpoint = endpoint.tls_config(tls_config).map_err(ConnectionError::InvalidRoots)?;
        }
        token.validate()?;
        let endpoint = endpoint
            .connect_timeout(CONNECT_TIMEOUT)
            .tcp_nodelay(true)
            .http2_keep_alive_interval(KEEP_ALIVE_INTERVAL)
            .keep_alive_timeout(KEEP_ALIVE_TIMEOUT);
        Ok(Self { endpoint, addresses, metadata: RequestMetadata { token, headers: Vec::new() } })
    }

    /// Replaces the token.
    #[must_use]
    pub fn with_token(mut self, token: Token) -> Self {
        self.metadata.token = token;
        self
    }

    /// Submits for `team`.
    pub fn with_team(self, team: &str) -> Result<Self, ConnectionError> {
        self.with_name_header(TEAM_HEADER, team).ok_or(ConnectionError::InvalidName("--team"))
    }

    /// Acts as the Kubernetes `namespace`, which requires the `controller` role.
    pub fn with_namespace(self, namespace: &str) -> Result<Self, ConnectionError> {
        self.with_name_header(NAMESPACE_HEADER, namespace).ok_or(ConnectionError::InvalidName("namespace"))
    }

    /// The URI of the first address.
    pub fn uri(&self) -> &Uri {
        self.endpoint.uri()
    }

    /// Creates a channel that connects on its first request, and reconnects as needed. Requires a Tokio runtime.
    pub fn create_channel(&self) -> Channel {
        let channel = match self.addresses.clone() {
            Some(addresses) => {
                self.endpoint.connect_with_connector_lazy(tower::service_fn(move |_: Uri| addresses.clone().connect()))
            }
            None => self.endpoint.connect_lazy(),
        };
        InterceptedService::new(channel, self.metadata.clone())
    }

    fn with_name_header(mut self, header: &'static str, name: &str) -> Option<Self> {
        self.metadata.headers.push((header, name.parse().ok().filter(|_| is_valid_identifier(name))?));
        Some(self)
    }
}

fn format_socket_address(endpoint: &Endpoint) -> String {
    let uri = endpoint.uri();
    let default_port = if uri.scheme_str() == Some("https") { 443 } else { 80 };
    format!("{}:{}", uri.host().unwrap_or_default(), uri.port_u16().unwrap_or(default_port))
}

impl fmt::Display for Connection {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.uri().authority().map_or("", |authority| authority.as_str()))
    }
}

pub(crate) fn read_file(path: &Path) -> Result<String, ConnectionError> {
    std::fs::read_to_string(path).map_err(|source| ConnectionError::Read { path: path.to_owned(), source })
}
