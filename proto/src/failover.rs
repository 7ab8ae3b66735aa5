//! Connects to whichever of several coordinators accepts the connection.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::time::timeout;

/// Leaves time for the other addresses within the connection's own timeout.
const ADDRESS_TIMEOUT: Duration = Duration::from_secs(1);

/// The `host:port` addresses of an active coordinator and its standbys. Clones share their state.
#[derive(Clone)]
pub(crate) struct AddressList {
    addresses: Arc<[String]>,
    next_index: Arc<AtomicUsize>,
}

impl AddressList {
    pub fn new(addresses: Vec<String>) -> Self {
        Self { addresses: addresses.into(), next_index: Arc::default() }
    }

    /// Tries each address once. It starts after the last one that it tried, since a reconnection means that this failed.
    pub async fn connect(self) -> io::Result<TokioIo<TcpStream>> {
        let mut last_error = io::ErrorKind::AddrNotAvailable.into();
        for _ in 0..self.addresses.len() {
            let address = &self.addresses[self.next_index.fetch_add(1, Ordering::Relaxed) % self.addresses.len()];
            match timeout(ADDRESS_TIMEOUT, TcpStream::connect(address)).await.unwrap_or_else(|error| Err(error.into()))
            {
                Ok(stream) => return stream.set_nodelay(true).map(|()| TokioIo::new(stream)),
                Err(error) => last_error = error,
            }
        }
        Err(last_error)
    }
}
