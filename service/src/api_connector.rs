//! Builds a client whose every new connection tries the API's usual address first, and then the API servers'
//! own. Calls and watches need not know which address they got.
//!
//! Only the TCP connection goes elsewhere, as it does through kube-proxy. So the server's certificate is
//! checked against the same CA and the same name as always.

use crate::api_addresses::ApiAddresses;
use crate::batched_stream::{BatchedStream, ReadPause};
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use hyper::Uri;
use hyper_rustls::{DefaultServerNameResolver, FixedServerNameResolver, HttpsConnector, ResolveServerName};
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use kube::client::{Body, ConfigExt};
use kube::{Client, Config};
use std::future::ready;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;
use tokio::net::TcpStream;
use tower::{BoxError, Service, ServiceBuilder, ServiceExt, service_fn};

/// The timeout for opening a connection. It is short, so that the next try can reach another API server
/// when one is dead.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

/// How long an address has to accept a TCP connection before the next one is tried as well.
const TCP_HEAD_START: Duration = Duration::from_millis(250);

/// How long a TLS handshake has before a second one is started. It is much longer, because a slow handshake
/// often means an overloaded server, and each further handshake adds to its load.
const TLS_HEAD_START: Duration = Duration::from_secs(1);

/// Returns a client with an empty connection pool.
pub fn client(config: &Config, addresses: &Arc<ApiAddresses>, pause: &ReadPause) -> kube::Result<Client> {
    if let Some(proxy_url) = config.proxy_url.clone() {
        // A proxy must not be bypassed, and kube is built without support for one.
        return Err(kube::Error::ProxyProtocolUnsupported { proxy_url: proxy_url.into() });
    }
    let name: Arc<dyn ResolveServerName + Send + Sync> = match config.tls_server_name.clone() {
        Some(name) => {
            let name = name.try_into().map_err(|error| kube::Error::Service(Box::new(error)))?;
            Arc::new(FixedServerNameResolver::new(name))
        }
        None => Arc::new(DefaultServerNameResolver::default()),
    };
    let tls = Tls { config: config.rustls_client_config()?.into(), name, pause: pause.clone() };
    let addresses = addresses.clone();
    let connector = service_fn(move |uri| connect(tls.clone(), addresses.clone(), uri).boxed());
    let pool =
        legacy::Builder::new(TokioExecutor::new()).pool_timer(TokioTimer::new()).build::<_, Body>(connector);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(pool);
    Ok(Client::new(service, &config.default_namespace))
}

type Stream = hyper_rustls::MaybeHttpsStream<TokioIo<BatchedStream>>;

/// How a TCP connection becomes a [`Stream`]: how the server's certificate is checked, and how it is read.
#[derive(Clone)]
struct Tls {
    config: Arc<rustls::ClientConfig>,
    name: Arc<dyn ResolveServerName + Send + Sync>,
    pause: ReadPause,
}

/// Opens a connection. If the first address to accept it does not complete the TLS handshake, a second
/// attempt leaves the usual address out, since something other than an API server may answer there.
async fn connect(tls: Tls, addresses: Arc<ApiAddresses>, uri: Uri) -> Result<Stream, BoxError> {
    let mut servers: Vec<_> = addresses.in_turn().into_iter().map(Some).collect();
    let mut attempts =
        vec![handshake(tls.clone(), uri.clone(), [&[None], servers.as_slice()].concat()).boxed()];
    if !servers.is_empty() {
        // The first attempt may be waiting for the first server.
        servers.rotate_left(1);
        attempts.push(handshake(tls, uri, servers).boxed());
    }
    let result = tokio::time::timeout(CONNECT_TIMEOUT, first_success(attempts, TLS_HEAD_START)).await;
    let (stream, server) = result.map_err(|_| "no address of the API accepted a connection in time")??;
    addresses.note_connection(server);
    Ok(stream)
}

/// Starts TLS with the first of `targets` to accept a TCP connection, and also returns that target. `None`
/// stands for the usual address, which is the one in `uri`.
async fn handshake(
    tls: Tls,
    uri: Uri,
    targets: Vec<Option<SocketAddr>>,
) -> Result<(Stream, Option<SocketAddr>), BoxError> {
    let attempts = targets.into_iter().map(|target| open(uri.clone(), target).boxed()).collect();
    let (stream, target) = first_success(attempts, TCP_HEAD_START).await?;
    let mut stream = Some(TokioIo::new(BatchedStream::new(stream.into_inner(), tls.pause)));
    let tcp = service_fn(move |_| ready(stream.take().ok_or(io::Error::from(io::ErrorKind::NotConnected))));
    let connecting = HttpsConnector::new(tcp, tls.config, false, tls.name).call(uri);
    Ok((connecting.await?, target))
}

async fn open(
    usual: Uri,
    target: Option<SocketAddr>,
) -> Result<(TokioIo<TcpStream>, Option<SocketAddr>), BoxError> {
    let Some(server) = target else {
        let mut connector = HttpConnector::new();
        connector.enforce_http(false);
        return Ok((connector.oneshot(usual).await?, None));
    };
    Ok((TokioIo::new(TcpStream::connect(server).await?), target))
}

/// Starts each attempt when an earlier one fails, or the one before has had its head start. A slow attempt is
/// not given up. Returns the first success, or the first error if all fail.
async fn first_success<T>(
    attempts: Vec<BoxFuture<'_, Result<T, BoxError>>>,
    head_start: Duration,
) -> Result<T, BoxError> {
    let (mut waiting, mut running, mut first_error) = (attempts.into_iter(), FuturesUnordered::new(), None);
    loop {
        running.extend(waiting.next());
        let patience = if waiting.len() == 0 { Duration::MAX } else { head_start };
        match tokio::time::timeout(patience, running.next()).await {
            Ok(Some(Ok(value))) => return Ok(value),
            Ok(Some(Err(error))) => first_error = first_error.or(Some(error)),
            Ok(None) => return Err(first_error.unwrap_or_else(|| "there is no address to try".into())),
            Err(_) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::future::pending;

    const HEAD_START: Duration = Duration::from_millis(20);

    #[tokio::test]
    async fn an_attempt_that_hangs_or_fails_gives_way_to_the_next() {
        let attempts = vec![pending().boxed(), ready(Err("refused".into())).boxed(), ready(Ok(3)).boxed()];
        assert_eq!(first_success(attempts, HEAD_START).await.unwrap(), 3);
    }

    #[tokio::test]
    async fn a_slow_attempt_is_not_given_up() {
        let slow = tokio::time::sleep(5 * HEAD_START).map(|()| Ok(1));
        let attempts = vec![slow.boxed(), ready(Err("refused".into())).boxed(), pending().boxed()];
        assert_eq!(first_success(attempts, HEAD_START).await.unwrap(), 1);
    }

    #[tokio::test]
    async fn the_first_error_is_returned_if_all_attempts_fail() {
        let attempts = ["first", "second"].map(|error| ready(Err::<(), _>(error.into())).boxed());
        assert_eq!(first_success(attempts.into(), Duration::MAX).await.unwrap_err().to_string(), "first");
    }
}
