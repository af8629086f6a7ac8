//! Makes the API write that one [`Step`] stands for. The steps that delete pods are in `pods.rs`.

use super::context::Context;
use super::snapshot::{Snapshot, Written};
use super::{not_ready, pods, status};
use crate::common::{ApiClient, ApiResult, EventType, delete_if, node_reference};
use crate::reasons::Reason;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use sbd_api::lease::{self, Annotation};
use sbd_api::node::is_out_of_service;
use sbd_api::{StorageBasedRemediation as Remediation, names};
use sbd_protocol::remediation::{Step, Strikes};
use serde_json::{Value, json};

/// Takes one step. Each write to an existing object is a compare-and-swap, so it takes effect only on the
/// boot that was read. Returns the object, if one was updated.
pub async fn take(ctx: &Context<'_>, snapshot: &Snapshot, step: &Step) -> ApiResult<Option<Written>> {
    let (api, name) = (ctx.api, &snapshot.name);
    match *step {
        Step::Record(id, progress) => {
            Ok(status::write(ctx, snapshot, id, progress).await?.map(|new| Written::Remediation(new.into())))
        }
        Step::Withdraw(id) => {
            let Some(remediation) = snapshot.remediation(id) else { return Ok(None) };
            delete_remediation(api, remediation).await.map(|()| None)
        }
        // The argument `false` is `is_proven`: the node is only unhealthy, and no observer has a proof.
        Step::Open(boot) => {
            api.create(api.ours(), &Remediation::automatic(name, boot, false)).await.map(|_| None)
        }
        Step::Order(boot, strikes) => {
            let Some(lease) = &snapshot.lease else { return Ok(None) };
            // Strikes count the node's recent orders, for the brakes. A null removes its annotation.
            let annotations = json!({
                lease::Order::KEY: boot.map(|boot| lease::Order { boot }.encode()),
                Strikes::KEY: (strikes.count > 0).then(|| strikes.encode()),
            });
            let metadata = json!({ "resourceVersion": lease.resource_version, "annotations": annotations });
            let written = api.merge(api.ours::<Lease>(), name, json!({ "metadata": metadata })).await?;
            let order = boot.map(tracing::field::display);
            tracing::info!(
                node = name,
                order,
                strikes = strikes.count,
                "updated the order on the node's Lease"
            );
            Ok(Some(Written::Lease(written.into())))
        }
        Step::Cordon
        | Step::Uncordon
        | Step::MarkFenced(_)
        | Step::Taint
        | Step::Untaint
        | Step::DeleteNode => change_node(ctx, snapshot, step).await,
        // The caller waits, reads again or deletes the pods.
        Step::Wait(_) | Step::Refresh | Step::DeleteGracefully | Step::ForceDelete => Ok(None),
    }
}

/// Deletes a remediation, unless it has changed since it was read.
pub async fn delete_remediation(api: &ApiClient, remediation: &Remediation) -> ApiResult {
    let unchanged = delete_if(remediation.uid(), remediation.resource_version());
    api.delete(api.api_of(remediation), &remediation.name_any(), &unchanged).await?;
    tracing::info!(name = remediation.name_any(), "deleted an automatic remediation");
    Ok(())
}

/// Takes a step that writes to the Node, and emits its Event.
async fn change_node(ctx: &Context<'_>, snapshot: &Snapshot, step: &Step) -> ApiResult<Option<Written>> {
    let (Context { api, events, .. }, Some(node)) = (ctx, &snapshot.node) else { return Ok(None) };
    let version =
        if *step == Step::Taint { not_ready::mark(api, node).await } else { node.resource_version.clone() };
    let mut written = None;
    let mut patch = async |annotations: Value, spec: Value| {
        let metadata = json!({ "resourceVersion": version, "annotations": annotations });
        let patch = json!({ "metadata": metadata, "spec": spec });
        written = Some(Written::Node(api.merge(api.all::<Node>(), &node.name, patch).await?.into()));
        ApiResult::Ok(())
    };
    let mut taints = node.taints.clone();
    let (reason, what_happened) = match *step {
        Step::Cordon => {
            patch(json!({ names::CORDONED: "true" }), json!({ "unschedulable": true })).await?;
            (Reason::Cordoned, "was cordoned, because it is being fenced")
        }
        Step::Uncordon if node.labels.contains_key(names::DEGRADED) => {
            patch(json!({ names::CORDONED: null }), json!({})).await?;
            (Reason::StillDegraded, "has recovered, but stays cordoned because it is marked as degraded")
        }
        Step::Uncordon if node.is_cordoned && snapshot.why_not_armed(ctx).is_some() => {
            patch(json!({ names::CORDONED: null }), json!({ "unschedulable": null })).await?;
            (
                Reason::Uncordoned,
                "was uncordoned and is back in service, but is not armed: see `sbdctl status`",
            )
        }
        Step::Uncordon => {
            patch(json!({ names::CORDONED: null }), json!({ "unschedulable": null })).await?;
            (Reason::Uncordoned, "was uncordoned, and is back in service")
        }
        Step::MarkFenced(boot) => {
            patch(json!({ names::FENCED_BOOT: boot }), json!({})).await?;
            (Reason::Fenced, "is down, so its pods are being force-deleted")
        }
        Step::Taint => {
            // A taint that someone else added is recorded as theirs, so that `Untaint` leaves it.
            let is_ours = !taints.iter().any(is_out_of_service);
            if is_ours {
                taints.push(pods::out_of_service_taint());
            }
            patch(json!({ names::TAINTED: is_ours.to_string() }), json!({ "taints": taints })).await?;
            (Reason::Released, "has the out-of-service taint, so Kubernetes detaches its volumes")
        }
        Step::Untaint => {
            taints.retain(|taint| !(node.is_our_taint == Some(true) && is_out_of_service(taint)));
            let annotations = json!({ names::FENCED_BOOT: null, names::TAINTED: null });
            patch(annotations, json!({ "taints": taints })).await?;
            (Reason::Unfenced, "is running again, so it is no longer marked as fenced")
        }
        Step::DeleteNode => {
            let unchanged = delete_if(Some(node.uid.to_string()), Some(node.resource_version.clone()));
            api.delete(api.all::<Node>(), &node.name, &unchanged).await?;
            (Reason::Deleted, "was deleted after its workloads were released")
        }
        Step::Record(..) | Step::Withdraw(_) | Step::Open(_) | Step::Order(..) => return Ok(None),
        Step::Wait(_) | Step::Refresh | Step::DeleteGracefully | Step::ForceDelete => return Ok(None),
    };
    let type_ = if reason == Reason::Fenced { EventType::Warning } else { EventType::Normal };
    events.emit(node_reference(node), type_, reason.as_str(), &format!("{} {what_happened}", node.name));
    Ok(written)
}
