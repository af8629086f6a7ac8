//! What the pods that we make inherit from our own. Reading that means that the image is named in
//! one place, however it is installed.

use crate::Operator;
use k8s_openapi::api::core::v1::{LocalObjectReference, Pod};
use sbd_service::ApiError;

pub struct Origin {
    pub image: Option<String>,
    pub pull_secrets: Vec<LocalObjectReference>,
}

impl Operator {
    pub async fn origin(&self) -> Result<&Origin, ApiError> {
        self.origin.get_or_try_init(|| find(self)).await
    }
}

async fn find(operator: &Operator) -> Result<Origin, ApiError> {
    let options = &operator.options;
    let pod = match &options.pod_name {
        Some(name) => {
            operator.api.call(operator.api.namespaced::<Pod>(&options.namespace).get(name)).await?.spec
        }
        None => None,
    };
    let pod = pod.unwrap_or_default();
    let own_image = pod.containers.into_iter().find(|it| it.name == "operator").and_then(|it| it.image);
    Ok(Origin {
        image: options.agent_image.clone().or(own_image),
        pull_secrets: pod.image_pull_secrets.unwrap_or_default(),
    })
}
