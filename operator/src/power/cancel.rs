//! Stops Jobs that could only harm a later boot.

use super::job::{self, OFF};
use super::run::{Progress, Run, Runs};
use crate::Operator;
use crate::cluster::Cluster;
use crate::remedy::reasons;
use kube::ResourceExt;
use sbd_api::{StorageBasedRemediation as Remediation, names};
use sbd_protocol::remediation::Stage;
use sbd_service::ApiError;

pub async fn needless(operator: &Operator, runs: &Runs) -> Result<(), ApiError> {
    let needless: Vec<_> = runs.of(OFF).filter(|run| is_needless(&operator.cluster.borrow(), run)).collect();
    for run in needless {
        run.delete(operator).await?;
        tracing::info!(job = run.job.name_any(), "stopped a Job that was no longer needed");
    }
    Ok(())
}

/// A user's script that has begun is left to end: it may be between off and on.
fn is_needless(cluster: &Cluster, run: &Run) -> bool {
    let is_its = |it: &&Remediation| {
        it.metadata.uid.as_deref() == Some(run.label(names::REMEDIATION))
            && it.metadata.deletion_timestamp.is_none()
    };
    let current = cluster.remediations.values().find(is_its).filter(|it| {
        cluster.nodes.get(it.node_name()).is_some_and(|node| node.is_target(reasons::record(it)))
    });
    let containers =
        run.job.spec.iter().filter_map(|it| it.template.spec.as_ref()).flat_map(|it| &it.containers);
    match run.progress {
        Progress::Waiting(_) => current.is_none_or(|it| reasons::record(it).stage != Stage::PoweringOff),
        Progress::Running => current.is_none() && containers.into_iter().any(|it| it.name == job::CONTAINER),
        Progress::Succeeded | Progress::Failed(_) => false,
    }
}
