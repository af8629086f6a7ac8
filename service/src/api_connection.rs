//! The client for the API server. Every call has a timeout, and is retried only if the caller asks for
//! that.

use crate::adaptive_timeout::AdaptiveTimeout;
use crate::api_addresses::{self, ApiAddresses};
use crate::batched_stream::ReadPause;
use crate::watch::jittered_backoff;
use crate::{Lenient, api_connector, clock, kubeconfig};
use anyhow::Context;
use backon::BackoffBuilder;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::api::{GetParams, Patch, PatchParams};
use kube::core::{Request, request};
use kube::{Api, Client, Config, Resource};
use serde::de::DeserializeOwned;
use serde_json::Value;
use std::cell::{Cell, RefCell};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

/// The longest time between two reads of the API servers' addresses. They are not watched, because a watch on
/// every node costs the API server more than a rare read.
const SERVERS_INTERVAL: Duration = Duration::from_secs(300);

/// Why a call to the API server failed.
#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    /// No answer came before the timeout.
    #[error("the API server did not answer within {:.1}s", .0.as_secs_f64())]
    Timeout(Duration),
    /// The API server answered with an error status.
    #[error("{}", .0.message)]
    Refused(Box<kube::core::Status>),
    /// The request could not be sent, or its reply could not be read.
    #[error(transparent)]
    Failed(Box<kube::Error>),
}

impl ApiError {
    /// Whether another client changed the object first. The caller should read it again.
    pub fn is_conflict(&self) -> bool {
        matches!(self, Self::Refused(status) if status.code == 409)
    }

    /// Whether the API server answered "too many requests".
    pub fn is_overload(&self) -> bool {
        matches!(self, Self::Refused(status) if status.code == 429)
    }

    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::Refused(status) if status.code == 404)
    }
}

/// The timing of [`Connection::call_hedged`]. To hedge is to send a request again while the first one is
/// still unanswered, and to take whichever answer comes first.
#[derive(Clone, Copy, Debug)]
pub struct Hedge {
    /// How long to wait for the first request before sending another.
    pub after: Duration,
    /// How long each further request may take.
    pub retry_deadline: Duration,
    /// How long the first request may take, and so the whole call.
    pub limit: Duration,
}

/// A client that replaces its connections after a failure, and adapts its timeout to a slow API server.
pub struct Connection {
    config: Config,
    addresses: Arc<ApiAddresses>,
    client: RefCell<Client>,
    timeout: Cell<AdaptiveTimeout>,
    pub(crate) read_pause: ReadPause,
}

impl Connection {
    /// Reads the pod's credentials or a kubeconfig. It does not need the API server to be up.
    pub async fn infer() -> anyhow::Result<Self> {
        let config = kubeconfig::infer()
            .await
            .context("found no cluster credentials: run in a pod, or set KUBECONFIG")?;
        Ok(Self::new(config)?)
    }

    pub fn new(mut config: Config) -> kube::Result<Self> {
        config.default_retry = false;
        let (addresses, read_pause) = Default::default();
        let client = api_connector::client(&config, &addresses, &read_pause)?.into();
        Ok(Self { config, addresses, client, timeout: Cell::default(), read_pause })
    }

    /// Returns a client with a connection pool of its own, for one watch. In a shared pool, each idle
    /// connection to a dead server would cost that watch a whole timeout.
    pub fn with_own_pool(&self) -> Self {
        let read_pause = ReadPause::default();
        // If a new client cannot be built, sharing the old pool is better than having no watch.
        let client = api_connector::client(&self.config, &self.addresses, &read_pause)
            .unwrap_or_else(|_| self.client());
        let (config, addresses) = (self.config.clone(), self.addresses.clone());
        Self { config, addresses, client: client.into(), timeout: Cell::default(), read_pause }
    }

    /// Sets the API servers' own addresses. Every call and watch falls back to them when the usual address
    /// does not work, even one that has already started.
    pub fn set_servers(&self, servers: &[SocketAddr]) {
        self.addresses.set(servers);
    }

    /// Keeps the API servers' addresses up to date until the future is dropped, and passes each new list to
    /// `on_change`. Without permission to read them, there is no fallback and nothing else changes.
    pub async fn follow_servers(&self, mut on_change: impl FnMut(&[SocketAddr])) {
        let delays = |first| jittered_backoff(first, SERVERS_INTERVAL).build();
        let (mut known, mut retry_delays) = (Vec::new(), None);
        loop {
            // A connection stays with its server. A new one shows whether the usual address works again.
            if self.addresses.is_falling_back() {
                self.reconnect();
            }
            let slices = self.namespaced::<Lenient<EndpointSlice>>("default");
            // With `any`, the API server answers from its cache.
            let read = async { slices.get_with("kubernetes", &GetParams::any()).await?.into_result() };
            let delay = match self.call(read).await {
                Ok(slice) => {
                    let servers = api_addresses::listed_in(&slice);
                    // The list is empty while the only API server restarts, and its old address is still good.
                    if !servers.is_empty() && servers != known {
                        tracing::info!(?servers, "learned the API servers' own addresses");
                        self.set_servers(&servers);
                        on_change(&servers);
                        known = servers;
                    }
                    retry_delays = None;
                    delays(SERVERS_INTERVAL).next()
                }
                Err(error) => {
                    let soon = retry_delays.get_or_insert_with(|| {
                        let advice =
                            "the fallback to them needs `get` on the EndpointSlice default/kubernetes";
                        tracing::info!(%error, "cannot read the API servers' own addresses yet; {advice}");
                        delays(Duration::from_secs(2))
                    });
                    let is_lasting =
                        matches!(&error, ApiError::Refused(status) if matches!(status.code, 403 | 404));
                    if is_lasting { delays(SERVERS_INTERVAL).next() } else { soon.next() }
                }
            };
            tokio::time::sleep(delay.unwrap_or(SERVERS_INTERVAL)).await;
        }
    }

    pub fn client(&self) -> Client {
        self.client.borrow().clone()
    }

    /// Returns the API for a cluster-scoped kind, or for a namespaced kind in all namespaces.
    pub fn all<K: Resource<DynamicType = ()>>(&self) -> Api<K> {
        Api::all(self.client())
    }

    pub fn namespaced<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(
        &self,
        namespace: &str,
    ) -> Api<K> {
        Api::namespaced(self.client(), namespace)
    }

    /// Awaits `request` with the adaptive timeout, which grows while the API server is slow.
    pub async fn call<T>(&self, request: impl Future<Output = kube::Result<T>>) -> Result<T, ApiError> {
        let started = clock::now();
        let result = self.call_within(self.timeout.get().at(started), request).await;
        let now = clock::now();
        self.timeout.update(|timeout| timeout.after_call(now.since(started), now));
        result
    }

    /// Sends a request, and sends it again over new connections if the answer is late. The request must be
    /// safe to repeat.
    ///
    /// A slow server and a dead one look the same, so this also keeps waiting for the first request.
    pub async fn call_hedged<T, F: Future<Output = kube::Result<T>>>(
        &self,
        hedge: Hedge,
        request: impl Fn() -> F,
    ) -> Result<T, ApiError> {
        // If a retry was refused for overload and the call fails, the caller gets that error, so it can back
        // off.
        let overload = Cell::new(None);
        let retries = async {
            tokio::time::sleep(hedge.after).await;
            self.reconnect();
            loop {
                let next_try = clock::now() + hedge.retry_deadline;
                match self.call_within(hedge.retry_deadline, request()).await {
                    Ok(value) => return value,
                    // The first request may be in the server's queue. More requests would only lengthen that.
                    Err(error) if error.is_overload() => {
                        overload.set(Some(error));
                        tokio::time::sleep(2 * hedge.retry_deadline).await;
                    }
                    Err(_) => tokio::time::sleep(clock::until(next_try)).await,
                }
            }
        };
        tokio::select! {
            biased;
            result = self.call_within(hedge.limit, request()) => result.map_err(|error| overload.take().unwrap_or(error)),
            value = retries => Ok(value),
        }
    }

    /// Awaits `request` for up to `timeout`. After any failure other than a 4xx status, it reconnects.
    pub async fn call_within<T>(
        &self,
        timeout: Duration,
        request: impl Future<Output = kube::Result<T>>,
    ) -> Result<T, ApiError> {
        let error = match tokio::time::timeout(timeout, request).await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(kube::Error::Api(status))) if status.code < 500 => return Err(ApiError::Refused(status)),
            Ok(Err(kube::Error::Api(status))) => ApiError::Refused(status),
            Ok(Err(error)) => ApiError::Failed(error.into()),
            Err(_) => ApiError::Timeout(timeout),
        };
        self.reconnect();
        Err(error)
    }

    /// Drops the pooled connections, which may all lead to one dead server.
    fn reconnect(&self) {
        if let Ok(client) = api_connector::client(&self.config, &self.addresses, &self.read_pause) {
            self.client.replace(client);
        }
    }

    /// Reads one object with a quorum read, and returns `None` if it does not exist.
    pub async fn get<K: Resource + DeserializeOwned>(
        &self,
        api: Api<K>,
        name: &str,
    ) -> Result<Option<K>, ApiError> {
        let request = Request::new(api.resource_url()).get(name, &GetParams::default());
        match self.send(request).await {
            Err(error) if error.is_not_found() => Ok(None),
            result => result.map(Some),
        }
    }

    /// Applies a JSON merge patch. If the patch has `metadata.resourceVersion`, this is a compare-and-swap.
    pub async fn merge<K: Resource + DeserializeOwned>(
        &self,
        api: Api<K>,
        name: &str,
        patch: Value,
    ) -> Result<K, ApiError> {
        self.send(Request::new(api.resource_url()).patch(name, &PatchParams::default(), &Patch::Merge(patch)))
            .await
    }

    /// Sends a request, and decodes the reply as [`Lenient`], as a watch does. So any object that a watch
    /// can cache can also be read directly.
    async fn send<K: DeserializeOwned>(
        &self,
        request: Result<hyper::Request<Vec<u8>>, request::Error>,
    ) -> Result<K, ApiError> {
        self.call(async {
            let reply: Lenient<K> =
                self.client().request(request.map_err(kube::Error::BuildRequest)?).await?;
            reply.into_result()
        })
        .await
    }
}
