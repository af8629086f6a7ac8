//! Keeps power Jobs off nodes that have just died.
//!
//! The scheduler uses a dead node until Kubernetes marks it NotReady, most of a minute later. A Job
//! there would wait out its timeout. So new Jobs avoid the nodes whose kubelets are silent, and a Job
//! that is stuck on one is deleted. It is then created again under the same name, as the same attempt.

use super::context::Context;
use super::job_spec::{AVOIDED_NODES, PowerAction};
use super::job_status::{JobView, Jobs};
use crate::cluster::{Cluster, progress, targets_current_boot};
use crate::common::ApiResult;
use kube::ResourceExt;
use sbd_protocol::{Seen, Time};
use std::collections::BTreeMap;
use tracing::Instrument;

/// The most nodes that one Job avoids, so that its spec stays small.
const MAX_AVOIDED: usize = 500;

#[derive(Default)]
pub struct Placement {
    /// By node: its kubelet's last renewal, and when this replica first saw that.
    renewals: BTreeMap<String, Seen<u64>>,
    /// The nodes whose kubelets have stopped renewing their Leases.
    pub silent_nodes: Vec<String>,
}

impl Placement {
    /// Updates the silent nodes. `api_since` is the time since which the API has answered without a break.
    pub fn observe(&mut self, cluster: &Cluster, api_since: Time, now: Time) {
        self.renewals.retain(|node, _| cluster.renewals.contains_key(node));
        self.silent_nodes.clear();
        for (node, &renewal) in &cluster.renewals {
            let seen = self.renewals.entry(node.clone()).or_default();
            seen.see(renewal, now);
            if now.since(seen.since().max(api_since)) >= cluster.kubelet_wait(node) {
                self.silent_nodes.push(node.clone());
            }
        }
        // If every kubelet seems silent, the watch is probably stale. Avoiding them all would stop every Job.
        if self.silent_nodes.len() == self.renewals.len() {
            self.silent_nodes.clear();
        }
        // The scheduler already avoids the nodes that are not Ready, so those are the first to be left out.
        self.silent_nodes.sort_by_key(|name| !cluster.nodes.get(name).is_some_and(|node| node.is_ready()));
        self.silent_nodes.truncate(MAX_AVOIDED);
    }

    /// Whether the Job should be created again, because it would then get another node. A Job whose
    /// template names its node never would.
    fn is_stuck(&self, cluster: &Cluster, view: &JobView) -> bool {
        let is_silent = |node: &str| self.silent_nodes.iter().any(|silent| silent == node);
        if view.pod_spec().is_some_and(|pod| pod.node_name.is_some()) || !view.is_unfinished() {
            return false;
        }
        // A Job that is not scheduled may be waiting because it avoids a node that has since come back.
        let Some(host) = &view.host else {
            let avoided = view.job.annotations().get(AVOIDED_NODES);
            return avoided.is_some_and(|nodes| !nodes.split(',').all(is_silent));
        };
        // A silent node may only be cut off. A pod that its kubelet has taken may then still switch the
        // power, so it is left to its deadline. A check switches nothing.
        let is_harmless = !view.is_taken_by_kubelet || PowerAction::Check.matches(&view.job);
        is_silent(host) && (is_harmless || is_proven_dead(cluster, host))
    }

    pub async fn delete_stuck_jobs(&self, ctx: &Context<'_>, jobs: &Jobs) -> ApiResult {
        let stuck: Vec<_> = jobs.all().filter(|view| self.is_stuck(&ctx.cache.borrow(), view)).collect();
        for view in stuck {
            view.delete(ctx.api).instrument(view.span()).await?;
            let _span = view.span().entered();
            tracing::info!(host = view.host, "deleted a stuck power Job, to run it on another node");
        }
        Ok(())
    }
}

/// Whether the node is fenced, or has evidence of its death that its kubelet has not disproved.
fn is_proven_dead(cluster: &Cluster, name: &str) -> bool {
    let Some(node) = cluster.nodes.get(name) else { return false };
    let is_proven = cluster.remediations.of_node(name).any(|request| {
        let has_evidence = request.status.as_ref().is_some_and(|status| status.evidence.is_some());
        let progress = progress(request);
        let is_disproved = progress.is_outlived || progress.is_vetoed || progress.is_belied;
        targets_current_boot(request, node) && has_evidence && !is_disproved
    });
    is_proven || node.is_fenced()
}

#[cfg(test)]
mod tests {
    use super::super::job_status::JobState;
    use super::*;
    use crate::cluster::fixture::{BOOT, at};
    use sbd_api::names;
    use sbd_protocol::BootId;
    use sbd_service::ObjectKey;
    use serde_json::{Value, json};

    /// The kubelet of `dead` last renewed at 0 s, and that of `live` at 10 s.
    fn observed_at(seconds: u64, api_since: Time) -> (Cluster, Placement) {
        let (mut cluster, mut placement) = (Cluster::of(["dead", "live"]), Placement::default());
        for (now, renewal) in [(0, 0), (10, 1), (seconds, 1)] {
            cluster.renewals.insert("dead", 0);
            cluster.renewals.insert("live", renewal);
            placement.observe(&cluster, api_since, at(now));
        }
        (cluster, placement)
    }

    fn job(action: PowerAction, host: Option<&str>, avoided: &str) -> JobView {
        let metadata = json!({"labels": {names::POWER_ACTION: action.as_str()}, "annotations": {AVOIDED_NODES: avoided}});
        JobView {
            job: serde_json::from_value(json!({"metadata": metadata})).unwrap(),
            state: JobState::Waiting(None),
            exit_code: None,
            host: host.map(Into::into),
            is_taken_by_kubelet: host.is_some(),
        }
    }

    #[test]
    fn a_node_is_silent_after_the_kubelet_wait_unless_we_hear_nobody() {
        assert_eq!(observed_at(12, at(0)).1.silent_nodes, ["dead"]);
        for (seconds, api_since) in [(11, at(0)), (22, at(0)), (12, at(5)), (12, Time::NEVER)] {
            assert!(observed_at(seconds, api_since).1.silent_nodes.is_empty(), "at {seconds} s");
        }
    }

    #[test]
    fn a_power_cut_that_may_be_running_is_moved_only_from_a_node_that_is_proven_dead() {
        let (mut cluster, placement) = observed_at(12, at(0));
        let mut cut = job(PowerAction::Off, Some("dead"), "");
        assert!(!placement.is_stuck(&cluster, &cut));
        assert!(placement.is_stuck(&cluster, &job(PowerAction::Check, Some("dead"), "")));
        cluster.nodes.get_mut("dead").unwrap().fenced = Some(BOOT);
        assert!(placement.is_stuck(&cluster, &cut));
        cut.state = JobState::Succeeded;
        assert!(!placement.is_stuck(&cluster, &cut));
    }

    #[test]
    fn evidence_proves_a_host_dead_unless_it_is_of_another_boot_or_was_disproved() {
        const TIME: &str = "2026-01-01T00:00:00.000000Z";
        let is_proven_with = |field: &str, value: Value| {
            let mut cluster = Cluster::of(["dead"]);
            let evidence = json!({"kind": "Silence", "bootID": BOOT, "detail": "silent", "provenAt": TIME});
            let mut status =
                json!({"nodeUID": cluster.nodes["dead"].uid, "bootID": BOOT, "evidence": evidence});
            status[field] = value;
            let remediation = json!({"metadata": {"name": "dead"}, "spec": {}, "status": status});
            let remediation = serde_json::from_value(remediation).unwrap();
            cluster.remediations.insert(ObjectKey::of(&remediation), remediation);
            is_proven_dead(&cluster, "dead")
        };
        assert!(is_proven_with("orderedAt", TIME.into()));
        assert!(!is_proven_with("evidence", Value::Null));
        assert!(!is_proven_with("bootID", json!(BootId::max())));
        for field in ["outlivedAt", "vetoedAt", "beliedAt"] {
            assert!(!is_proven_with(field, TIME.into()), "{field}");
        }
    }

    #[test]
    fn a_job_without_a_node_is_made_again_once_a_node_that_it_avoids_is_back() {
        let (cluster, placement) = observed_at(12, at(0));
        assert!(!placement.is_stuck(&cluster, &job(PowerAction::Off, None, "dead")));
        assert!(placement.is_stuck(&cluster, &job(PowerAction::Off, None, "dead,live")));
    }
}
