//! Caches the PodTemplates that kube-fencing's method runs, from the namespaces that configs name. A
//! standby replica does this too, because its timers depend on their annotations.

use super::context::Context;
use crate::common::{ApiResult, Task};
use k8s_openapi::api::core::v1::PodTemplate;
use kube::ResourceExt;
use kube::api::ListParams;
use sbd_protocol::Time;
use sbd_service::{ApiError, clock};
use std::collections::BTreeSet;
use std::time::Duration;

/// How soon a namespace is listed once a config names it.
const NEW_NAMESPACE_POLL: Duration = Duration::from_secs(1);
const RELIST_INTERVAL: Duration = Duration::from_secs(5);

/// Lists the PodTemplates regularly until the process exits.
pub async fn poll(ctx @ Context { api, cache, .. }: &Context<'_>) {
    let mut listed_at = Time::default();
    loop {
        let namespace_of = |fencing| cache.borrow().template_namespace(fencing).map(String::from);
        let wanted: BTreeSet<_> = cache.borrow().power_fencings().filter_map(namespace_of).collect();
        cache.borrow_mut().templates.retain(|namespace, _| wanted.contains(namespace));
        if clock::now() >= listed_at + RELIST_INTERVAL || cache.borrow().templates.len() < wanted.len() {
            listed_at = clock::now();
            for namespace in &wanted {
                api.reconcile(Task::Power, namespace, refresh(ctx, namespace)).await;
            }
        }
        tokio::time::sleep(NEW_NAMESPACE_POLL).await;
    }
}

/// Lists one namespace's PodTemplates, and wakes the controllers if they have changed. A 403 is cached too,
/// so that a status can say which permission is missing.
async fn refresh(ctx: &Context<'_>, namespace: &str) -> ApiResult {
    let templates =
        match ctx.api.list::<PodTemplate>(ctx.api.namespaced(namespace), &ListParams::default()).await {
            Err(ApiError::Refused(status)) if status.code == 403 => Err(status.message),
            listed => Ok(listed?.into_iter().map(|template| (template.name_any(), template)).collect()),
        };
    if ctx.cache.borrow().templates.get(namespace) != Some(&templates) {
        ctx.cache.borrow_mut().templates.insert(namespace.into(), templates);
        ctx.wakeups.wake_all();
    }
    Ok(())
}
