//! Writes the status of a remediation that fences nothing: it only degrades or reports, or it is refused.

use super::shown_name;
use crate::Operator;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::ResourceExt;
use kube::api::PostParams;
use sbd_api::conditions::{self, ConditionUpdate, FENCING_SUCCEEDED, PROCESSING, READY, SUCCEEDED};
use sbd_api::remediation::Phase;
use sbd_api::{MAX_MESSAGE_CHARS, StorageBasedRemediation as Remediation, shorten};
use sbd_service::ApiError;

/// Returns whether the status changed.
pub async fn write(
    operator: &Operator,
    remediation: &Remediation,
    phase: Phase,
    verdict: ConditionUpdate,
) -> Result<bool, ApiError> {
    let (mut changed, now, generation) =
        (remediation.clone(), Timestamp::now(), remediation.metadata.generation);
    let status = changed.status.get_or_insert_default();
    (status.observed_generation, status.node_name) = (generation, Some(shown_name(remediation.node_name())));
    (status.phase, status.reason, status.message) =
        (Some(phase), Some(verdict.reason.clone()), Some(shorten(&verdict.message, MAX_MESSAGE_CHARS)));
    status.accepted_at.get_or_insert(MicroTime(now));
    let outcome = matches!(phase, Phase::Succeeded | Phase::Failed).then_some(phase == Phase::Succeeded);
    for (kind, holds) in [
        (PROCESSING, Some(outcome.is_none())),
        (FENCING_SUCCEEDED, Some(false)),
        (READY, Some(outcome == Some(true))),
        (SUCCEEDED, outcome),
    ] {
        conditions::set(
            &mut status.conditions,
            kind,
            ConditionUpdate { holds, ..verdict.clone() },
            generation,
            now,
        );
    }
    if changed == *remediation {
        return Ok(false);
    }
    let api = operator.api.namespaced::<Remediation>(&remediation.namespace().unwrap_or_default());
    operator
        .api
        .call(api.replace_status(&remediation.name_any(), &PostParams::default(), &changed))
        .await
        .map(|_| true)
}
