//! The lease, which the active coordinator renews so that a standby can detect its failure.
//!
//! It only decides when a standby tries to take over. Mutual exclusion comes from the [`crate::journal`].

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::documents::Document;
use crate::error::{Error, ignore_corrupt};
use crate::layout::LEASE_PATH;
use crate::storage::Storage;

/// One renewal. It has no timestamp, since a standby measures its age with its own clock.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lease {
    /// The process that holds the lease.
    pub coordinator_id: String,
    /// Where a standby can reach that process; `None` if it is unknown.
    pub address: Option<SocketAddr>,
    /// The number of earlier renewals by that process.
    pub renewal_count: u64,
}

impl Document for Lease {
    const FORMAT: &'static str = "stemloop.lease";
}

/// The store's only lease.
#[derive(Clone, Copy)]
pub struct LeaseStore<'a>(pub(crate) &'a Storage);

impl LeaseStore<'_> {
    /// Replaces the lease.
    pub async fn write_lease(self, lease: &Lease) -> Result<(), Error> {
        self.0.write_document(LEASE_PATH, lease).await
    }

    /// Reads the lease. A corrupt one counts as absent.
    pub async fn read_lease(self) -> Result<Option<Lease>, Error> {
        ignore_corrupt(self.0.read_document(LEASE_PATH).await)
    }
}
