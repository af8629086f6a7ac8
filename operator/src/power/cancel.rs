//! Deletes the power-off Jobs that are no longer needed, because they could only harm a later boot.

use super::context::Context;
use super::job_spec::{self, PowerAction};
use super::job_status::{JobState, JobView, Jobs};
use crate::cluster::{Cluster, is_deleting, progress, targets_current_boot};
use crate::common::ApiResult;
use kube::ResourceExt;
use sbd_api::names;
use sbd_protocol::remediation::Stage;
use tracing::Instrument;

pub async fn delete_needless_jobs(ctx: &Context<'_>, jobs: &Jobs) -> ApiResult {
    let needless = jobs.of(PowerAction::Off).filter(|job| is_needless(&ctx.cache.borrow(), job));
    for view in needless.collect::<Vec<_>>() {
        view.delete(ctx.api).instrument(view.span()).await?;
        view.span().in_scope(|| tracing::info!("deleted a power-off Job that was no longer needed"));
    }
    Ok(())
}

/// Whether to delete this power-off Job. One that has not started goes unless its remediation is at
/// `PoweringOff`. A running fence agent goes once its remediation or its boot is gone. A user's script that
/// has started is left to finish, because it may be between power off and power on.
fn is_needless(cluster: &Cluster, view: &JobView) -> bool {
    let uid = view.job.labels().get(names::REMEDIATION);
    let mut undeleted = cluster.remediations.values().filter(|&request| !is_deleting(request));
    let owner =
        undeleted.find(|request| uid.is_some() && request.metadata.uid.as_ref() == uid).filter(|request| {
            cluster.nodes.get(request.node_name()).is_some_and(|node| targets_current_boot(request, node))
        });
    let mut containers = view.pod_spec().into_iter().flat_map(|pod| &pod.containers);
    match view.state {
        JobState::Waiting(_) => owner.is_none_or(|request| progress(request).stage != Stage::PoweringOff),
        JobState::Running => {
            owner.is_none() && containers.any(|container| container.name == job_spec::CONTAINER)
        }
        JobState::Succeeded | JobState::Failed(_) => false,
    }
}
