//! Calls to the API server, each with a deadline and an error that names the way out.

use crate::arguments::Access;
use anyhow::{Context, Result, anyhow, bail};
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::Node;
use kube::api::{ListParams, Patch, PatchParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::core::DeserializeGuard;
use kube::{Api, Client, Config, Resource};
use serde::de::DeserializeOwned;
use serde_json::Value;
use std::fmt::Debug;
use std::time::{Duration, Instant};

const POLL: Duration = Duration::from_millis(400);
const PAGE: u32 = 500;

pub trait Object: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug {}
impl<K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug> Object for K {}

pub struct Cluster {
    pub namespace: String,
    client: Client,
    server: String,
    deadline: Duration,
}

impl Cluster {
    pub async fn connect(access: &Access) -> Result<Self> {
        let config = load(access).await.map_err(|error| {
            anyhow!("cannot use the kubeconfig ({error}): check --kubeconfig, $KUBECONFIG and --context")
        })?;
        Self::with(config, access)
    }

    pub fn with(mut config: Config, access: &Access) -> Result<Self> {
        config.default_retry = false;
        Ok(Self {
            namespace: access.namespace.clone(),
            server: config.cluster_url.to_string(),
            client: Client::try_from(config).context("cannot use the kubeconfig's credentials")?,
            deadline: access.request_timeout,
        })
    }

    pub fn all<K: Object>(&self) -> Api<K> {
        Api::all(self.client.clone())
    }

    /// In the operator's namespace.
    pub fn ours<K: Object<Scope = NamespaceResourceScope>>(&self) -> Api<K> {
        self.within(&self.namespace)
    }

    pub fn within<K: Object<Scope = NamespaceResourceScope>>(&self, namespace: &str) -> Api<K> {
        Api::namespaced(self.client.clone(), namespace)
    }

    pub async fn call<T>(&self, request: impl Future<Output = kube::Result<T>>) -> Result<T> {
        let (server, deadline) = (&self.server, sbd_api::show(self.deadline));
        match tokio::time::timeout(self.deadline, request).await {
            Ok(Ok(value)) => Ok(value),
            Ok(Err(kube::Error::Api(status))) if status.code == 404 && status.reason != "NotFound" => {
                bail!("sbd-operator is not installed at {server}: install it, or check --context")
            }
            Ok(Err(kube::Error::Api(status))) if status.code == 401 => {
                bail!("{server} does not accept your credentials: log in again")
            }
            Ok(Err(kube::Error::Api(status))) => bail!("{}", status.message),
            Ok(Err(error)) => {
                bail!("cannot reach {server} ({}): check --context", anyhow!(error).root_cause())
            }
            Err(_) => {
                bail!("{server} did not answer within {deadline}: check it, or raise --request-timeout")
            }
        }
    }

    /// Leaves out what cannot be decoded, so that one such object does not hide the rest.
    pub async fn list<K: Object>(&self, api: Api<DeserializeGuard<K>>) -> Result<Vec<K>> {
        let (mut found, mut params) = (Vec::new(), ListParams::default().limit(PAGE));
        loop {
            let page = self.call(api.list(&params)).await?;
            found.extend(page.items.into_iter().filter_map(|it| it.0.ok()));
            match page.metadata.continue_.filter(|token| !token.is_empty()) {
                Some(token) => params = params.continue_token(&token),
                None => return Ok(found),
            }
        }
    }

    pub async fn node(&self, name: &str) -> Result<Node> {
        let node = self.call(self.all().get_opt(name)).await?;
        node.with_context(|| format!("there is no Node named {name}: `kubectl get nodes` lists them"))
    }

    pub async fn merge<K: Object>(&self, api: Api<K>, name: &str, patch: Value) -> Result<K> {
        self.call(api.patch(name, &PatchParams::default(), &Patch::Merge(patch))).await
    }
}

async fn load(access: &Access) -> Result<Config> {
    let options = KubeConfigOptions { context: access.context.clone(), ..KubeConfigOptions::default() };
    let names_one = access.context.is_some() || std::env::var_os("KUBECONFIG").is_some();
    Ok(match &access.kubeconfig {
        Some(path) => Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?,
        None if !names_one && std::env::var_os("KUBERNETES_SERVICE_HOST").is_some() => {
            Config::infer().await?
        }
        None => Config::from_kubeconfig(&options).await?,
    })
}

/// Asks until `probe` finds something, or the time is up. The API may fail meanwhile, as it does
/// while a control-plane node is fenced, so only the last error counts.
pub async fn poll<T>(
    timeout: Duration,
    mut probe: impl AsyncFnMut() -> Result<Option<T>>,
) -> Result<Option<T>> {
    let start = Instant::now();
    loop {
        let asked = Instant::now();
        let result = probe().await;
        if matches!(result, Ok(Some(_))) || start.elapsed() >= timeout {
            return result;
        }
        tokio::time::sleep(asked.elapsed().clamp(POLL, 10 * POLL)).await;
    }
}
