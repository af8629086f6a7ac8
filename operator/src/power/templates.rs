//! Keeps the PodTemplates of the namespaces that configs name. Every replica does, for its timers.

use crate::Operator;
use k8s_openapi::api::core::v1::PodTemplate;
use kube::ResourceExt;
use kube::api::ListParams;
use sbd_protocol::Time;
use sbd_service::{ApiError, Lenient, clock};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

const TICK: Duration = Duration::from_secs(1);
const REFRESH: Duration = Duration::from_secs(5);

/// Never ends.
pub async fn follow(operator: &Operator) {
    let mut listed = Time::default();
    loop {
        let wanted: BTreeSet<String> = {
            let cluster = operator.cluster.borrow();
            let fencings = cluster.valid_configs().filter_map(|view| view.config.spec.power_fencing.as_ref());
            fencings.filter_map(|it| cluster.template_namespace(it)).map(Into::into).collect()
        };
        operator.cluster.borrow_mut().templates.retain(|namespace, _| wanted.contains(namespace));
        if clock::now() >= listed + REFRESH || operator.cluster.borrow().templates.len() < wanted.len() {
            listed = clock::now();
            for namespace in wanted {
                refresh(operator, namespace).await;
            }
        }
        tokio::time::sleep(TICK).await;
    }
}

async fn refresh(operator: &Operator, namespace: String) {
    let api = operator.api.namespaced::<Lenient<PodTemplate>>(&namespace);
    let found = match operator.api.call(api.list(&ListParams::default())).await {
        Ok(list) => Ok(list
            .into_iter()
            .filter_map(|it| it.object.ok())
            .map(|it| (it.name_any(), it))
            .collect::<BTreeMap<_, _>>()),
        Err(ApiError::Refused(status)) if status.code == 403 => Err(status.message),
        Err(error) => return operator.note_failure("power", &namespace, &error),
    };
    if operator.cluster.borrow().templates.get(&namespace) != Some(&found) {
        operator.cluster.borrow_mut().templates.insert(namespace, found);
        operator.look_at_everything();
    }
}
