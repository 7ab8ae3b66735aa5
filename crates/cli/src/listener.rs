//! The listening socket and the credentials of `coordinator` and `serve`.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;

use anyhow::Result;
use rustix::io::Errno;
use stemloop_coordinator::auth::{TlsConfig, Tokens};
use tokio::net::TcpListener;

use crate::exit_code::ExitCode;

#[derive(clap::Args)]
pub(crate) struct ServerCredentialArgs {
    /// A file with a name, a role and a secret on each line. It is reloaded when it changes.
    #[arg(long, env = "STEMLOOP_TOKENS", value_name = "FILE")]
    tokens: Option<PathBuf>,
    /// Serve TLS with this PEM certificate chain. It is reloaded when it changes.
    #[arg(long, env = "STEMLOOP_TLS_CERT", requires = "tls_key", value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key.
    #[arg(long, env = "STEMLOOP_TLS_KEY", requires = "tls_cert", value_name = "FILE")]
    tls_key: Option<PathBuf>,
}

impl ServerCredentialArgs {
    /// Fails if other machines can reach `address`, and there are neither tokens nor, as `has_access_file` says, issuers.
    pub fn load_credentials(
        &self,
        address: SocketAddr,
        has_access_file: bool,
    ) -> Result<(Option<Tokens>, Option<TlsConfig>)> {
        let tokens = self.tokens.clone().map(Tokens::from_file).transpose()?;
        let tls_paths = self.tls_cert.clone().zip(self.tls_key.clone());
        let tls = tls_paths.map(|(certificate, key)| TlsConfig::from_files(certificate, key)).transpose()?;
        if !address.ip().is_loopback() {
            if tokens.is_none() && !has_access_file {
                let message = format!("{address} is reachable from other machines, so it needs --tokens FILE");
                return Err(ExitCode::InvalidInput.into_error(message));
            }
            if tls.is_none() {
                tracing::warn!("without --tls-cert, tokens cross the network as plain text");
            }
        }
        Ok((tokens, tls))
    }
}

/// Listens on `address`. `[::]` falls back to `0.0.0.0` on a kernel without IPv6, so it suits every cluster.
pub(crate) async fn bind_listener(address: SocketAddr) -> io::Result<TcpListener> {
    bind_with_fallback(address, TcpListener::bind).await
}

async fn bind_with_fallback<T>(address: SocketAddr, bind: impl AsyncFn(SocketAddr) -> io::Result<T>) -> io::Result<T> {
    let is_unsupported = |error: &io::Error| Errno::from_io_error(error) == Some(Errno::AFNOSUPPORT);
    match bind(address).await {
        Err(error) if address.ip() == Ipv6Addr::UNSPECIFIED && is_unsupported(&error) => {
            bind((Ipv4Addr::UNSPECIFIED, address.port()).into()).await
        }
        result => result,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_the_unspecified_address_on_a_kernel_without_ipv6_falls_back() {
        for (address, ipv6_error, expected) in [
            ("[::]:7470", Errno::AFNOSUPPORT, Some("0.0.0.0:7470")),
            ("[::]:7470", Errno::ADDRINUSE, None),
            ("[::1]:7470", Errno::AFNOSUPPORT, None),
        ] {
            let bind =
                async |address: SocketAddr| address.is_ipv4().then(|| address.to_string()).ok_or(ipv6_error.into());
            let bound_address = bind_with_fallback(address.parse().unwrap(), bind).await;
            assert_eq!(bound_address.ok().as_deref(), expected, "{address} with {ipv6_error}");
        }
    }
}
