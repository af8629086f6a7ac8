//! Takes one [`Step`], other than the two on pods.

use super::sight::Sight;
use super::{pods, status};
use crate::Operator;
use crate::cluster::NodeView;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Node, Taint};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use kube::api::{DeleteParams, PostParams, Preconditions};
use kube_runtime::events::EventType;
use sbd_api::lease::{Annotation, Order};
use sbd_api::{StorageBasedRemediation as Remediation, names};
use sbd_protocol::BootId;
use sbd_protocol::remediation::{Step, Strikes};
use sbd_service::ApiError;
use serde_json::{Value, json};

pub async fn take(operator: &Operator, sight: &Sight, step: &Step) -> Result<(), ApiError> {
    let api = &operator.api;
    match (step, &sight.node) {
        (&Step::Record(id, record), _) => match sight.remediation(id) {
            Some(remediation) => status::write(operator, sight, remediation, record).await,
            None => Ok(()),
        },
        (&Step::Withdraw(id), _) => match sight.remediation(id) {
            Some(remediation) => delete(operator, remediation).await,
            None => Ok(()),
        },
        (&Step::Open(boot), _) => {
            let remediation = Remediation::automatic(&sight.name, boot, false);
            api.call(api.namespaced(&operator.options.namespace).create(&PostParams::default(), &remediation))
                .await
                .map(drop)
        }
        (&Step::Order(order, strikes), _) => write_order(operator, sight, order, strikes).await,
        (Step::DeleteNode, Some(node)) => delete_node(operator, node).await,
        (_, Some(node)) => change_node(operator, node, step).await,
        (_, None) => Ok(()),
    }
}

/// Only if it is as it was read.
pub async fn delete(operator: &Operator, remediation: &Remediation) -> Result<(), ApiError> {
    let unchanged =
        Preconditions { uid: remediation.uid(), resource_version: remediation.resource_version() };
    let api = operator.api.namespaced::<Remediation>(&remediation.namespace().unwrap_or_default());
    operator
        .api
        .call(api.delete(&remediation.name_any(), &DeleteParams::default().preconditions(unchanged)))
        .await?;
    tracing::info!(name = remediation.name_any(), "deleted a remediation of ours");
    Ok(())
}

async fn delete_node(operator: &Operator, node: &NodeView) -> Result<(), ApiError> {
    let unchanged = Preconditions {
        uid: Some(node.uid.to_string()),
        resource_version: Some(node.resource_version.clone()),
    };
    operator
        .api
        .call(
            operator.api.all::<Node>().delete(&node.name, &DeleteParams::default().preconditions(unchanged)),
        )
        .await?;
    operator.events.emit(node.reference(), EventType::Normal, "Deleted", "deleted after its release");
    Ok(())
}

async fn write_order(
    operator: &Operator,
    sight: &Sight,
    order: Option<BootId>,
    strikes: Strikes,
) -> Result<(), ApiError> {
    let Some(lease) = &sight.lease else { return Ok(()) };
    let annotations = json!({
        Order::KEY: order.map(|boot| Order { boot }.encode()),
        Strikes::KEY: (strikes.count > 0).then(|| strikes.encode()),
    });
    let patch =
        json!({ "metadata": { "resourceVersion": lease.resource_version, "annotations": annotations } });
    operator
        .api
        .merge(operator.api.namespaced::<Lease>(&operator.options.namespace), &sight.name, patch)
        .await?;
    tracing::info!(node = sight.name, ?order, strikes = strikes.count, "wrote the Lease's order");
    Ok(())
}

/// By compare-and-swap, so each takes effect only on the boot that was read.
async fn change_node(operator: &Operator, node: &NodeView, step: &Step) -> Result<(), ApiError> {
    let (annotations, spec, type_, reason, note): (Value, Value, _, _, _) = match step {
        Step::Cordon => (
            json!({ names::CORDONED: "true" }),
            json!({ "unschedulable": true }),
            EventType::Normal,
            "Cordoned",
            "cordoned for fencing",
        ),
        Step::Uncordon if node.labels.contains_key(names::DEGRADED) => (
            json!({ names::CORDONED: null }),
            json!({}),
            EventType::Normal,
            "StillDegraded",
            "it has recovered, and stays cordoned since it is degraded",
        ),
        Step::Uncordon => (
            json!({ names::CORDONED: null }),
            json!({ "unschedulable": null }),
            EventType::Normal,
            "Uncordoned",
            "back in service",
        ),
        Step::MarkFenced(boot) => (
            json!({ names::FENCED_BOOT: boot }),
            json!({}),
            EventType::Warning,
            "Fenced",
            "its boot has ended, so its pods are force-deleted",
        ),
        Step::Taint => {
            let is_ours = !node.taints.iter().any(NodeView::is_out_of_service);
            let taints: Vec<_> = node.taints.iter().cloned().chain(is_ours.then(taint)).collect();
            (
                json!({ names::TAINTED: is_ours.to_string() }),
                json!({ "taints": taints }),
                EventType::Normal,
                "Released",
                "tainted out of service, which frees its volumes",
            )
        }
        Step::Untaint => {
            let is_ours =
                |taint: &Taint| node.is_our_taint == Some(true) && NodeView::is_out_of_service(taint);
            let taints: Vec<_> = node.taints.iter().filter(|taint| !is_ours(taint)).collect();
            (
                json!({ names::FENCED_BOOT: null, names::TAINTED: null }),
                json!({ "taints": taints }),
                EventType::Normal,
                "Unfenced",
                "it runs again, so it is no longer fenced",
            )
        }
        _ => return Ok(()),
    };
    let patch = json!({ "metadata": { "resourceVersion": node.resource_version, "annotations": annotations }, "spec": spec });
    operator.api.merge(operator.api.all::<Node>(), &node.name, patch).await?;
    operator.events.emit(node.reference(), type_, reason, note);
    Ok(())
}

fn taint() -> Taint {
    Taint {
        key: names::OUT_OF_SERVICE.into(),
        value: Some(pods::TAINT_VALUE.into()),
        effect: "NoExecute".into(),
        time_added: Some(Time(jiff::Timestamp::now())),
    }
}
