//! Keeps Jobs off nodes that have just died.
//!
//! The scheduler uses a dead node until Kubernetes marks it NotReady, most of a minute later. A Job
//! there would wait out its timeout. So new Jobs avoid the nodes whose kubelets are silent, and a Job
//! that is stuck on one is deleted. It is then made again under the same name, as the same attempt.

use super::job::{AVOIDED_NODES, CHECK};
use super::run::{Run, Runs};
use crate::Operator;
use crate::cluster::Cluster;
use crate::remedy::reasons;
use kube::ResourceExt;
use sbd_api::names;
use sbd_protocol::{Seen, Time};
use sbd_service::ApiError;
use std::collections::BTreeMap;

/// The most nodes that one Job avoids, so that it stays small.
const MAX_AVOIDED: usize = 500;

#[derive(Default)]
pub struct Hosts {
    /// By node: its kubelet's last renewal, and when we first saw that.
    renewals: BTreeMap<String, Seen<u64>>,
    silent: Vec<String>,
}

impl Hosts {
    /// `api_since` is the time since which the API has answered us without a break.
    pub fn observe(&mut self, cluster: &Cluster, api_since: Time, now: Time) {
        self.renewals.retain(|node, _| cluster.renewals.contains_key(node));
        for (node, &renewal) in &cluster.renewals {
            self.renewals.entry(node.clone()).or_default().see(renewal, now);
        }
        let silent = self.renewals.iter().filter(|(node, renewal)| {
            now.since(renewal.since().max(api_since)) >= cluster.kubelet_wait(node)
        });
        self.silent = silent.map(|(node, _)| node.clone()).collect();
        // If every kubelet seems silent, our watch is probably stale. Avoiding them all would stop every Job.
        if self.silent.len() == self.renewals.len() {
            self.silent.clear();
        }
        // The scheduler already avoids the nodes that are not Ready, so those are the first to be left out.
        self.silent.sort_by_key(|name| {
            !cluster.nodes.get(name).is_some_and(|node| node.has_condition("Ready", "True"))
        });
        self.silent.truncate(MAX_AVOIDED);
    }

    /// The nodes whose kubelets have stopped renewing their Leases.
    pub fn silent(&self) -> &[String] {
        &self.silent
    }

    fn is_silent(&self, node: &str) -> bool {
        self.silent.iter().any(|silent| silent == node)
    }

    /// Whether the Job should be made again, because it would then get another node.
    fn is_stuck(&self, cluster: &Cluster, run: &Run) -> bool {
        let template = run.job.spec.as_ref().and_then(|spec| spec.template.spec.as_ref());
        let is_pinned = template.is_some_and(|pod| pod.node_name.is_some());
        if is_pinned || !run.is_unfinished() {
            return false;
        }
        let Some(host) = &run.host else {
            let avoided = run.job.annotations().get(AVOIDED_NODES);
            return avoided.is_some_and(|nodes| nodes.split(',').any(|node| !self.is_silent(node)));
        };
        // A silent node may only be cut off. A pod that its kubelet has taken may then still switch the
        // power, so it is left to its deadline. A check switches nothing.
        let is_harmless = !run.is_taken_by_kubelet || run.label(names::POWER_ACTION) == CHECK;
        self.is_silent(host) && (is_harmless || is_proven_dead(cluster, host))
    }

    pub async fn delete_stuck_jobs(&self, operator: &Operator, runs: &Runs) -> Result<(), ApiError> {
        let stuck: Vec<_> = runs.all().filter(|run| self.is_stuck(&operator.cluster.borrow(), run)).collect();
        for run in stuck {
            run.delete(operator).await?;
            tracing::info!(
                job = run.job.name_any(),
                host = run.host,
                "deleted a stuck Job, to run it on another node"
            );
        }
        Ok(())
    }
}

fn is_proven_dead(cluster: &Cluster, name: &str) -> bool {
    let Some(node) = cluster.nodes.get(name) else { return false };
    let has_evidence = cluster.remediations_of(name).any(|remediation| {
        node.is_target(reasons::record(remediation))
            && remediation.status.as_ref().is_some_and(|status| {
                let is_disproved =
                    status.outlived_at.is_some() || status.vetoed_at.is_some() || status.belied_at.is_some();
                status.evidence.is_some() && !is_disproved
            })
    });
    has_evidence || (node.fenced.is_some() && node.fenced == node.boot)
}

#[cfg(test)]
mod tests {
    use super::super::job::OFF;
    use super::super::run::Progress;
    use super::*;
    use crate::cluster::fixture::{BOOT, at};
    use sbd_protocol::BootId;
    use sbd_service::Key;
    use serde_json::{Value, json};

    /// The kubelet of `dead` last renewed at 0 s, and that of `live` at 10 s.
    fn observed_at(seconds: u64, api_since: Time) -> (Cluster, Hosts) {
        let (mut cluster, mut hosts) = (Cluster::of(["dead", "live"]), Hosts::default());
        for (now, renewal) in [(0, 0), (10, 1), (seconds, 1)] {
            cluster.renewals = [("dead".into(), 0), ("live".into(), renewal)].into();
            hosts.observe(&cluster, api_since, at(now));
        }
        (cluster, hosts)
    }

    fn run(errand: &str, host: Option<&str>, avoided: &str) -> Run {
        let metadata =
            json!({"labels": {names::POWER_ACTION: errand}, "annotations": {AVOIDED_NODES: avoided}});
        Run {
            job: serde_json::from_value(json!({"metadata": metadata})).unwrap(),
            progress: Progress::Waiting(None),
            exit_code: None,
            host: host.map(Into::into),
            is_taken_by_kubelet: host.is_some(),
        }
    }

    #[test]
    fn a_node_is_silent_after_the_kubelet_wait_unless_we_hear_nobody() {
        assert_eq!(observed_at(12, at(0)).1.silent(), ["dead"]);
        for (seconds, api_since) in [(11, at(0)), (22, at(0)), (12, at(5)), (12, Time::NEVER)] {
            assert!(observed_at(seconds, api_since).1.silent().is_empty(), "at {seconds} s");
        }
    }

    #[test]
    fn a_power_cut_that_may_be_running_is_moved_only_from_a_node_that_is_proven_dead() {
        let (mut cluster, hosts) = observed_at(12, at(0));
        let mut cut = run(OFF, Some("dead"), "");
        assert!(!hosts.is_stuck(&cluster, &cut));
        assert!(hosts.is_stuck(&cluster, &run(CHECK, Some("dead"), "")));
        cluster.nodes.get_mut("dead").unwrap().fenced = Some(BOOT);
        assert!(hosts.is_stuck(&cluster, &cut));
        cut.progress = Progress::Succeeded;
        assert!(!hosts.is_stuck(&cluster, &cut));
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
            cluster.remediations.insert(Key::of(&remediation), remediation);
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
        let (cluster, hosts) = observed_at(12, at(0));
        assert!(!hosts.is_stuck(&cluster, &run(OFF, None, "dead")));
        assert!(hosts.is_stuck(&cluster, &run(OFF, None, "dead,live")));
    }
}
