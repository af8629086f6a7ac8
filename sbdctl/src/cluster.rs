//! Calls to the API server, each with a deadline and an error that names the way out.
//!
//! Every object is read as [`Lenient`], because the API server stores dates that we cannot decode.

use crate::arguments::Access;
use crate::output;
use anyhow::{Context, Result, anyhow, bail};
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::Node;
use kube::api::{ListParams, Patch, PatchParams, PostParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config, Resource, ResourceExt};
use sbd_service::Lenient;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use std::cell::RefCell;
use std::collections::BTreeSet;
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
    /// The warnings that have been printed, so that a command that polls does not repeat them.
    warned: RefCell<BTreeSet<String>>,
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
            warned: RefCell::default(),
        })
    }

    pub fn all<K: Object>(&self) -> Api<Lenient<K>> {
        Api::all(self.client.clone())
    }

    /// In the operator's namespace.
    pub fn ours<K: Object<Scope = NamespaceResourceScope>>(&self) -> Api<Lenient<K>> {
        self.within(&self.namespace)
    }

    pub fn within<K: Object<Scope = NamespaceResourceScope>>(&self, namespace: &str) -> Api<Lenient<K>> {
        Api::namespaced(self.client.clone(), namespace)
    }

    pub async fn call<T>(&self, request: impl Future<Output = kube::Result<T>>) -> Result<T> {
        let (server, deadline) = (&self.server, sbd_api::format_duration(self.deadline));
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

    /// Leaves out what cannot be decoded, with a warning, so that one such object does not hide the rest.
    pub async fn list<K: Object>(&self, api: Api<Lenient<K>>) -> Result<Vec<K>> {
        let mut found = Vec::new();
        for entry in self.list_entries(api).await? {
            match decoded(entry) {
                Ok(object) => found.push(object),
                Err(error) => self.warn_once(format!("warning: {error}. It is left out here")),
            }
        }
        Ok(found)
    }

    /// Includes the objects that cannot be decoded. Only their names are known.
    pub async fn list_entries<K: Object>(&self, api: Api<Lenient<K>>) -> Result<Vec<Lenient<K>>> {
        let (mut found, mut params) = (Vec::new(), ListParams::default().limit(PAGE));
        loop {
            let page = self.call(api.list(&params)).await?;
            found.extend(page.items);
            match page.metadata.continue_.filter(|token| !token.is_empty()) {
                Some(token) => params = params.continue_token(&token),
                None => return Ok(found),
            }
        }
    }

    fn warn_once(&self, warning: String) {
        if self.warned.borrow_mut().insert(warning.clone()) {
            output::note(&warning);
        }
    }

    pub async fn get<K: Object>(&self, api: Api<Lenient<K>>, name: &str) -> Result<Option<K>> {
        self.call(api.get_opt(name)).await?.map(decoded).transpose()
    }

    pub async fn node(&self, name: &str) -> Result<Node> {
        let node = self.get(self.all(), name).await?;
        node.with_context(|| format!("there is no Node named {name}: `kubectl get nodes` lists them"))
    }

    /// Creates the object in the operator's namespace.
    pub async fn create<K>(&self, params: &PostParams, object: &K) -> Result<K>
    where
        K: Object<Scope = NamespaceResourceScope> + Serialize,
    {
        self.call(Api::namespaced(self.client.clone(), &self.namespace).create(params, object)).await
    }

    pub async fn merge<K: Object>(&self, api: Api<Lenient<K>>, name: &str, patch: Value) -> Result<K> {
        decoded(self.call(api.patch(name, &PatchParams::default(), &Patch::Merge(patch))).await?)
    }
}

fn decoded<K: Object>(entry: Lenient<K>) -> Result<K> {
    let namespace = entry.namespace().map(|namespace| namespace + "/").unwrap_or_default();
    let (kind, name) = (K::kind(&()), entry.name_any());
    entry.object.map_err(|error| {
        anyhow!("the {kind} {namespace}{name} cannot be decoded ({error}): correct it with kubectl")
    })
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
