//! The Secrets of an EtcdMembership.

use super::Problem;
use crate::Operator;
use k8s_openapi::api::core::v1::Secret;
use sbd_service::ApiError;
use std::collections::BTreeMap;

pub struct Credentials {
    pub ca: Vec<u8>,
    pub certificate: Vec<u8>,
    pub key: Vec<u8>,
}

pub async fn credentials(operator: &Operator, name: &str) -> Result<Credentials, Problem> {
    let mut secret = read(operator, name).await?;
    let mut take = |key| {
        secret
            .remove(key)
            .ok_or_else(|| Problem::new("BadSecret", format!("the Secret {name} has no {key}: add it")))
    };
    Ok(Credentials { ca: take("ca.crt")?, certificate: take("tls.crt")?, key: take("tls.key")? })
}

pub async fn read(operator: &Operator, name: &str) -> Result<BTreeMap<String, Vec<u8>>, Problem> {
    let namespace = &operator.options.namespace;
    match operator.api.get(operator.api.namespaced::<Secret>(namespace), name).await {
        Ok(Some(secret)) => {
            Ok(secret.data.into_iter().flatten().map(|(key, bytes)| (key, bytes.0)).collect())
        }
        Ok(None) => Err(Problem::new(
            "BadSecret",
            format!("the Secret {name} does not exist in {namespace}: create it"),
        )),
        Err(ApiError::Refused(status)) if status.code == 403 => Err(Problem::new(
            "BadSecret",
            format!(
                "the operator may not read the Secret {name}: name it sbd-etcd or sbd-inventory, or grant that"
            ),
        )),
        Err(error) => Err(error.into()),
    }
}
