//! Reads the Secrets that an EtcdMembership names.

use super::client::Credentials;
use super::problem::{Problem, Result};
use crate::common::ApiClient;
use crate::reasons::Reason;
use k8s_openapi::api::core::v1::Secret;
use sbd_service::ApiError;
use std::collections::BTreeMap;

/// Reads the client certificate for etcd.
pub async fn credentials(api: &ApiClient, name: &str) -> Result<Credentials> {
    let mut secret = read(api, name).await?;
    let missing = |key| Problem(Reason::BadSecret, format!("the Secret {name} has no {key}: add it"));
    let mut take = |key| secret.remove(key).ok_or_else(|| missing(key));
    Ok(Credentials { ca: take("ca.crt")?, certificate: take("tls.crt")?, key: take("tls.key")? })
}

/// Reads the data of a Secret in the operator's namespace.
pub async fn read(api: &ApiClient, name: &str) -> Result<BTreeMap<String, Vec<u8>>> {
    let message = match api.get(api.ours::<Secret>(), name).await {
        Ok(Some(Secret { data, .. })) => {
            return Ok(data.into_iter().flatten().map(|(key, bytes)| (key, bytes.0)).collect());
        }
        Ok(None) => format!("the Secret {name} does not exist in {}: create it", api.namespace),
        Err(ApiError::Refused(status)) if status.code == 403 => format!(
            "the operator may not read the Secret {name}: name it sbd-etcd or sbd-inventory, or grant access to it"
        ),
        Err(error) => return Err(error.into()),
    };
    Err(Problem(Reason::BadSecret, message))
}
