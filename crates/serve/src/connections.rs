//! Accepts HTTP/1.1 connections, and drains them at shutdown.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use stemloop_coordinator::auth::TlsConfig;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

/// Further connections wait in the listen backlog.
const MAX_CONNECTIONS: usize = 4096;
/// Closes an idle connection. It exceeds the 60 s for which load balancers commonly reuse one.
const HEADER_TIMEOUT: Duration = Duration::from_secs(75);
/// Bounds a request's headers, and each connection's read buffer.
const MAX_BUFFER_BYTES: usize = 32 << 10;
/// The delay after `accept` fails, as it does when the process has no file descriptor left.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

/// Serves `router` until `shutdown` completes. Requests in progress then have `drain_timeout` to finish.
pub(crate) async fn serve_connections(
    listener: TcpListener,
    tls: Option<TlsConfig>,
    router: Router,
    shutdown: impl Future<Output = ()>,
    drain_timeout: Duration,
) {
    let tls = tls.map(Arc::new);
    let (drain_sender, drain_receiver) = watch::channel(());
    let mut connections = JoinSet::new();
    let mut shutdown = pin!(shutdown);
    loop {
        tokio::select! {
            () = &mut shutdown => break,
            Some(_) = connections.join_next() => {}
            result = listener.accept(), if connections.len() < MAX_CONNECTIONS => match result {
                Ok((stream, _)) => {
                    connections.spawn(serve_tcp_stream(stream, tls.clone(), router.clone(), drain_receiver.clone()));
                }
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
                }
            },
        }
    }
    drop(listener);
    drop(drain_sender);
    let drain_connections = async { while connections.join_next().await.is_some() {} };
    if tokio::time::timeout(drain_timeout, drain_connections).await.is_err() {
        tracing::warn!("closing {} connections that did not finish within {drain_timeout:?}", connections.len());
    }
}

async fn serve_tcp_stream(stream: TcpStream, tls: Option<Arc<TlsConfig>>, router: Router, drain: watch::Receiver<()>) {
    // A failure only adds latency.
    let _ = stream.set_nodelay(true);
    match tls {
        None => serve_http(stream, router, drain).await,
        Some(tls) => {
            if let Some(stream) = tls.accept_http1_connection(stream).await {
                serve_http(stream, router, drain).await;
            }
        }
    }
}

/// Once the sender of `drain` is dropped, the connection closes after its current request.
async fn serve_http(stream: impl AsyncRead + AsyncWrite + Unpin, router: Router, mut drain: watch::Receiver<()>) {
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT).max_buf_size(MAX_BUFFER_BYTES);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router)));
    // An error of the connection concerns only its client.
    tokio::select! {
        biased;
        _ = connection.as_mut() => return,
        _ = drain.changed() => {}
    }
    connection.as_mut().graceful_shutdown();
    let _ = connection.await;
}
