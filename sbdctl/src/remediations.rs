//! Lists, creates and watches the remediations of a node, for the commands that fence or explain one.

use crate::cluster::{Cluster, poll};
use crate::incident::Incident;
use crate::output::Output;
use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use kube::ResourceExt;
use kube::api::PostParams;
use sbd_api::remediation::{Phase, Reason, RemediationSpec, RemediationStatus};
use sbd_api::{StorageBasedRemediation as Remediation, format_duration};
use sbd_protocol::{BootId, device};
use std::collections::BTreeSet;
use std::time::Duration;

/// Lists a node's remediations in every namespace, oldest first.
pub async fn of_node(cluster: &Cluster, node: &str) -> Result<Vec<Remediation>> {
    let mut found = cluster.list::<Remediation>(cluster.global_api()).await?;
    found.retain(|remediation| remediation.node_name() == node);
    // Creation times are in whole seconds, so the time of acceptance breaks ties.
    let accepted_at = |remediation: &Remediation| remediation.status.as_ref()?.accepted_at.clone();
    found.sort_by_key(|remediation| (remediation.creation_timestamp(), accepted_at(remediation)));
    Ok(found)
}

/// Creates the remediation that a person asked for. It names the boot, so that a node which has rebooted
/// in the meantime is not reset again.
pub async fn create_manual(
    cluster: &Cluster,
    node: &str,
    boot: BootId,
    spec: RemediationSpec,
) -> Result<Remediation> {
    let remediation = manifest(node, Some(boot), RemediationSpec { reason: Reason::ManualFencing, ..spec });
    cluster.create(&PostParams::default(), &remediation).await
}

/// Builds a remediation for `node`, whose name the API server will generate.
pub fn manifest(node: &str, boot: Option<BootId>, spec: RemediationSpec) -> Remediation {
    let (node_name, boot_id) = (Some(node.into()), boot.map(|boot| boot.to_string()));
    let mut remediation = Remediation::new("", RemediationSpec { node_name, boot_id, ..spec });
    remediation.metadata.name = None;
    remediation.metadata.generate_name = Some(format!("{}-", device::short_name(node)));
    remediation
}

/// Prints each step of a remediation as it happens, and returns the remediation once it `is_finished`.
pub async fn watch(
    cluster: &Cluster,
    output: &Output,
    remediation: &Remediation,
    timeout: Duration,
    is_finished: impl Fn(&RemediationStatus) -> bool,
) -> Result<Remediation> {
    let (namespace, name) = (remediation.namespace().unwrap_or_default(), remediation.name_any());
    output.progress(&format!("Watching {namespace}/{name}. Ctrl-C stops watching; fencing continues."));
    let (api, mut printed) = (cluster.api_for(remediation), BTreeSet::new());
    // `None` keeps waiting, `Some(Some(_))` is the finished remediation, and `Some(None)` means deleted.
    let wait = poll(timeout, async || {
        let Some(latest) = cluster.get(api.clone(), &name).await? else { return Ok(Some(None)) };
        let Some(status) = &latest.status else { return Ok(None) };
        let incident = Incident::of(&latest);
        let current = (Timestamp::now(), format!("{}: {}", incident.phase.as_str(), incident.message));
        let steps = incident.timeline.iter().map(|step| (step.time.0, step.event.clone())).chain([current]);
        // `insert` is true only the first time, so each step is printed once.
        for (time, event) in steps.filter(|(_, event)| printed.insert(event.clone())) {
            output.progress(&incident.format_line(time, &event));
        }
        Ok(is_finished(status).then_some(Some(latest)))
    });
    let Some(finished) = wait.await? else {
        let (node, timeout) = (remediation.node_name(), format_duration(timeout));
        bail!(
            "the remediation has not finished after {timeout}, and continues: see `sbdctl explain {node}`, or withdraw it with `kubectl delete sbr {name} -n {namespace}`"
        )
    };
    let finished = finished.with_context(|| format!("the remediation {namespace}/{name} was deleted"))?;
    // The text is empty, because the steps have been printed already.
    output.print(&Incident::of(&finished), "")?;
    Ok(finished)
}

/// Returns the phase, which is `Pending` until the operator has written one.
pub fn phase(remediation: &Remediation) -> Phase {
    remediation.status.as_ref().and_then(|status| status.phase).unwrap_or(Phase::Pending)
}

pub fn has_succeeded(remediation: &Remediation) -> bool {
    phase(remediation) == Phase::Succeeded
}
