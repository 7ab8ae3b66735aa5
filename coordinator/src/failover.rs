//! The active coordinator's lease, and a standby's wait for it to expire.

use std::net::SocketAddr;
use std::time::Duration;

use stemloop_core::error::format_error_chain;
use stemloop_store::journal::{ActiveRuns, Journal, JournalPosition};
use stemloop_store::{Error, Lease, Store};
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep, timeout};

const RENEWAL_INTERVAL: Duration = Duration::from_secs(1);
/// A standby takes over once it has seen neither a renewal nor a journal entry for this long.
const LEASE_TIMEOUT: Duration = Duration::from_secs(3);
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// The timeout of a forwarded connection's TCP handshake.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

/// Renews the lease until it is dropped. It never returns.
pub(crate) async fn run_renewal_loop(
    store: Store,
    coordinator_id: String,
    address: Option<SocketAddr>,
) -> crate::Error {
    let mut lease = Lease { coordinator_id, address, renewal_count: 0 };
    let mut ticker = interval(RENEWAL_INTERVAL);
    ticker.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticker.tick().await;
        // The request that is in progress when an outage ends may back off for longer than a standby waits.
        if let Ok(Err(error)) = timeout(2 * RENEWAL_INTERVAL, store.lease().write_lease(&lease)).await {
            tracing::debug!("the lease was not renewed: {}", format_error_chain(&error));
        }
        lease.renewal_count += 1;
    }
}

/// Opens the journal once the lease has expired. Until then it forwards the connections of `listener` to the active
/// coordinator, so a load balancer need not know which one that is.
pub(crate) async fn wait_for_takeover(
    store: &Store,
    coordinator_id: &str,
    listener: &TcpListener,
    own_address: Option<SocketAddr>,
) -> Result<(Journal, ActiveRuns), Error> {
    tracing::info!("standing by until the lease of the active coordinator expires");
    let (address_tx, address_rx) = watch::channel(None);
    let take_over = async {
        loop {
            let position = wait_for_expiry(store, &address_tx, own_address).await?;
            match store.open_journal_at(coordinator_id, position).await {
                // Another standby was first, or the coordinator is alive.
                Err(Error::Fenced) => {}
                Err(error) if error.is_transient() => tracing::warn!("{}", format_error_chain(&error)),
                result => return result,
            }
        }
    };
    tokio::select! {
        result = take_over => result,
        never = forward_connections(listener, address_rx) => never,
    }
}

/// Returns the journal's position once that and the lease have been unchanged for [`LEASE_TIMEOUT`].
async fn wait_for_expiry(
    store: &Store,
    address_tx: &watch::Sender<Option<SocketAddr>>,
    own_address: Option<SocketAddr>,
) -> Result<JournalPosition, Error> {
    let mut last_change = None;
    loop {
        let request_time = Instant::now();
        match tokio::try_join!(store.lease().read_lease(), store.get_journal_position()) {
            // A slow response may have spanned an outage, during which the coordinator could not renew either.
            Ok(_) if request_time.elapsed() > LEASE_TIMEOUT => last_change = None,
            Ok(state) => {
                // A restarted process finds the lease of its predecessor, and must not forward to itself.
                let address = state.0.as_ref().and_then(|lease| lease.address);
                address_tx.send_replace(address.filter(|_| address != own_address));
                match &last_change {
                    Some((previous, time)) if *previous == state && request_time >= *time + LEASE_TIMEOUT => {
                        return Ok(state.1);
                    }
                    Some((previous, _)) if *previous == state => {}
                    _ => last_change = Some((state, Instant::now())),
                }
            }
            Err(error) if error.is_transient() => {
                tracing::warn!("{}", format_error_chain(&error));
                last_change = None;
            }
            Err(error) => return Err(error),
        }
        sleep(POLL_INTERVAL).await;
    }
}

/// Dropping the future closes the forwarded connections, so that their clients reconnect.
async fn forward_connections(listener: &TcpListener, address_rx: watch::Receiver<Option<SocketAddr>>) -> ! {
    let mut connections = JoinSet::new();
    loop {
        match listener.accept().await {
            Ok((client, _)) => drop(connections.spawn(forward_connection(client, address_rx.clone()))),
            // The process may have run out of file descriptors.
            Err(_) => sleep(POLL_INTERVAL).await,
        }
        while connections.try_join_next().is_some() {}
    }
}

/// Ends when either side closes its connection, or another coordinator has become active.
async fn forward_connection(mut client: TcpStream, mut address_rx: watch::Receiver<Option<SocketAddr>>) -> Option<()> {
    let address = (*address_rx.borrow())?;
    let mut server = timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await.ok()?.ok()?;
    client.set_nodelay(true).and(server.set_nodelay(true)).ok()?;
    tokio::select! {
        _ = copy_bidirectional(&mut client, &mut server) => None,
        _ = address_rx.wait_for(|current| *current != Some(address)) => None,
    }
}
