//! Calls to the API server, each with a deadline and none retried behind the caller's back.

use crate::Lenient;
use anyhow::Context;
use k8s_openapi::NamespaceResourceScope;
use kube::api::{GetParams, Patch, PatchParams};
use kube::core::{Request, request};
use kube::{Api, Client, Config, Resource};
use serde::de::DeserializeOwned;
use serde_json::Value;
use std::cell::RefCell;
use std::time::Duration;

const DEADLINE: Duration = Duration::from_secs(5);

/// Short, so that the next try can pick another API server when one is dead.
const CONNECT_DEADLINE: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("the API server did not answer within {0:?}")]
    Late(Duration),
    #[error("{}", .0.message)]
    Refused(Box<kube::core::Status>),
    #[error(transparent)]
    Failed(Box<kube::Error>),
}

impl ApiError {
    /// Someone else wrote first: read again.
    pub fn is_conflict(&self) -> bool {
        matches!(self, Self::Refused(status) if status.code == 409)
    }

    pub fn is_overload(&self) -> bool {
        matches!(self, Self::Refused(status) if status.code == 429)
    }

    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::Refused(status) if status.code == 404)
    }
}

pub struct Connection {
    config: Config,
    client: RefCell<Client>,
}

impl Connection {
    /// Reads the pod's credentials or a kubeconfig. It does not need the API server to be up.
    pub async fn infer() -> anyhow::Result<Self> {
        let mut config =
            Config::infer().await.context("found no cluster: run in a pod, or set KUBECONFIG")?;
        config.default_retry = false;
        config.connect_timeout = Some(CONNECT_DEADLINE);
        let client = RefCell::new(Client::try_from(config.clone())?);
        Ok(Self { config, client })
    }

    /// With a pool of its own, for one watch. In a shared pool, each idle connection to a server that
    /// has died would cost that watch a whole timeout.
    pub fn apart(&self) -> Self {
        let client = Client::try_from(self.config.clone()).unwrap_or_else(|_| self.client());
        Self { config: self.config.clone(), client: client.into() }
    }

    pub fn client(&self) -> Client {
        self.client.borrow().clone()
    }

    pub fn all<K: Resource<DynamicType = ()>>(&self) -> Api<K> {
        Api::all(self.client())
    }

    pub fn within<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(
        &self,
        namespace: &str,
    ) -> Api<K> {
        Api::namespaced(self.client(), namespace)
    }

    pub async fn call<T>(&self, request: impl Future<Output = kube::Result<T>>) -> Result<T, ApiError> {
        self.call_within(DEADLINE, request).await
    }

    pub async fn call_within<T>(
        &self,
        deadline: Duration,
        request: impl Future<Output = kube::Result<T>>,
    ) -> Result<T, ApiError> {
        let error = match tokio::time::timeout(deadline, request).await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(kube::Error::Api(status))) if status.code < 500 => return Err(ApiError::Refused(status)),
            Ok(Err(kube::Error::Api(status))) => ApiError::Refused(status),
            Ok(Err(error)) => ApiError::Failed(error.into()),
            Err(_) => ApiError::Late(deadline),
        };
        // The other pooled connections may lead to the same dead server.
        if let Ok(client) = Client::try_from(self.config.clone()) {
            self.client.replace(client);
        }
        Err(error)
    }

    /// A quorum read.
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

    /// A JSON merge patch. With `metadata.resourceVersion` in it, it is a compare-and-swap.
    pub async fn merge<K: Resource + DeserializeOwned>(
        &self,
        api: Api<K>,
        name: &str,
        patch: Value,
    ) -> Result<K, ApiError> {
        self.send(Request::new(api.resource_url()).patch(name, &PatchParams::default(), &Patch::Merge(patch)))
            .await
    }

    /// Reads the reply as a watch would, so that what the mirror holds can also be read afresh.
    async fn send<K: DeserializeOwned>(
        &self,
        request: Result<hyper::Request<Vec<u8>>, request::Error>,
    ) -> Result<K, ApiError> {
        self.call(async {
            let reply: Lenient<K> =
                self.client().request(request.map_err(kube::Error::BuildRequest)?).await?;
            reply.object.map_err(|error| kube::Error::SerdeError(serde::de::Error::custom(error)))
        })
        .await
    }
}
