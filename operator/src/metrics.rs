//! The operator's Prometheus metrics. Only the leader reports on the cluster, so a sum over the
//! replicas counts nothing twice.

use crate::cluster::{BRAKES, Cluster, FleetHealth, brake_label, progress, stage_reason};
use crate::cluster::{EXEMPTIONS, exemption_label_and_reason};
use kube::ResourceExt;
use prometheus::{HistogramVec, IntCounter, IntCounterVec, Result};
use sbd_api::protection::Cause;
use sbd_api::remediation::Phase;
use sbd_api::{conditions, names, string_enum};
use sbd_protocol::remediation::Stage;
use sbd_service::metrics::MetricsRegistry;

const PHASE_BUCKETS: [f64; 11] = [0.5, 1.0, 2.0, 5.0, 10.0, 20.0, 40.0, 60.0, 120.0, 300.0, 1800.0];

string_enum! {
    /// How a remediation has ended.
    pub enum Outcome {
        /// The node's pods were deleted, and its Node was tainted.
        Released = "released",
        /// The node came back before anything had to be released.
        Rebooted = "rebooted",
        /// The node is down, and `fencing/mode` says to leave its pods.
        LeftAlone = "left_alone",
        Failed = "failed",
        /// The node's kubelet kept running after a proof of its death.
        Outlived = "outlived",
        Degraded = "degraded",
        Reported = "reported",
    }
}

string_enum! {
    /// A part of a remediation whose duration is measured.
    pub enum TimedPhase {
        /// From when the request was accepted until it passed the brakes.
        Admission = "admission",
        /// From the order, or else from the start of the silence, until the proof.
        Proof = "proof",
        /// From the proof until the workloads were released.
        Release = "release",
        /// From the reboot until the node was back in service.
        Recovery = "recovery",
    }
}

/// The counters and histograms. The gauges are not stored: each scrape computes them from the cache.
pub struct Metrics {
    /// The registry of the counters and histograms.
    stored: MetricsRegistry,
    outcomes: IntCounterVec,
    pub phases: HistogramVec,
    pub errors: IntCounterVec,
    pub etcd_removals: IntCounter,
}

impl Metrics {
    pub fn new() -> Result<Self> {
        use Outcome::*;
        let stored = MetricsRegistry::default();
        let errors = stored.counters("sbd_operator_errors_total", &["task"], "API requests that failed.")?;
        let help = "Remediations that reached each outcome.";
        let outcomes = stored.counters("sbd_remediations_total", &["outcome"], help)?;
        let help = "Time that remediations spent in each phase.";
        let phases = stored.histograms("sbd_remediation_phase_seconds", &["phase"], &PHASE_BUCKETS, help)?;
        let etcd_removals = stored.counter("sbd_etcd_removals_total", "Members removed from etcd.")?;
        // Each series starts at 0, because Prometheus sees no increase in one that first appears at 1.
        for outcome in [Released, Rebooted, LeftAlone, Failed, Outlived, Degraded, Reported] {
            outcomes.with_label_values(&[outcome.as_str()]);
        }
        for phase in [TimedPhase::Admission, TimedPhase::Proof, TimedPhase::Release, TimedPhase::Recovery] {
            phases.with_label_values(&[phase.as_str()]);
        }
        Ok(Self { stored, outcomes, phases, errors, etcd_removals })
    }

    pub fn count_outcome(&self, outcome: Outcome) {
        self.outcomes.with_label_values(&[outcome.as_str()]).inc();
    }

    /// The text of `/metrics`. `cluster` is `None` on a replica that does not lead.
    pub fn render(&self, cluster: Option<&Cluster>, health: &FleetHealth) -> Result<String> {
        let gauges = MetricsRegistry::default();
        gauges.gauge("sbd_operator_leader", "1 on the replica that leads.")?.set(cluster.is_some().into());
        if let Some(cluster) = cluster {
            add_node_gauges(&gauges, cluster, health)?;
            add_remediation_gauges(&gauges, cluster)?;
            add_etcd_gauges(&gauges, cluster)?;
        }
        Ok(self.stored.render() + &gauges.render())
    }
}

/// `scrape` is the registry that is built anew for each scrape.
fn add_node_gauges(scrape: &MetricsRegistry, cluster: &Cluster, health: &FleetHealth) -> Result<()> {
    let degraded = scrape.gauges("sbd_node_degraded", &["node"], "1 for each node marked as degraded.")?;
    let help = "1 for each node that a remediation cordoned, until it is back in service.";
    let cordoned = scrape.gauges("sbd_node_cordoned", &["node"], help)?;
    let help = "The time from a node's death to its release, for the slowest watchdog.";
    let failover = scrape.gauges("sbd_failover_seconds", &["config"], help)?;
    let help = "1 if the node's death could be proven, else 0.";
    let protected = scrape.gauges("sbd_node_protected", &["config", "node"], help)?;
    let help = "1 for each node that is not protected.";
    let unprotected = scrape.gauges("sbd_node_unprotected", &["config", "node", "reason"], help)?;
    let help = "1 if the node's power could be cut, else 0.";
    let power_ready = scrape.gauges("sbd_power_fencing_ready", &["config", "node"], help)?;
    let help = "1 for each node that has reached brakes.maxOrdersPerHour.";
    let capped = scrape.gauges("sbd_node_capped", &["config", "node"], help)?;
    let help = "1 for each SBDConfig that is set to protect no node.";
    let paused = scrape.gauges("sbd_config_paused", &["config", "reason"], help)?;
    let help = "The number of peers that each SBDConfig with peerWitness offers to its nodes.";
    let offered_peers = scrape.gauges("sbd_config_peers", &["config"], help)?;

    for view in cluster.valid_configs().filter(|view| view.config.spec.peer_witness) {
        let count = view.config.status.as_ref().map_or(0, |status| status.peers.len());
        offered_peers.with_label_values(&[&view.config.name_any()]).set(count as f64);
    }
    for node in cluster.nodes.values().filter(|node| node.labels.contains_key(names::DEGRADED)) {
        degraded.with_label_values(&[&node.name]).set(1.0);
    }
    for node in cluster.nodes.values().filter(|node| node.is_our_cordon) {
        cordoned.with_label_values(&[&node.name]).set(1.0);
    }
    for (config, group) in &health.groups {
        let (spec, brakes) = (cluster.config(config).map(|view| &view.config.spec), cluster.brakes(config));
        let has_watchdog = spec.is_none_or(|spec| spec.has_watchdog());
        // Without a watchdog the time depends on the fence agent, so it is unknown.
        let seconds = if has_watchdog { group.failover.as_secs_f64() } else { f64::NAN };
        failover.with_label_values(&[config]).set(seconds);
        if spec.is_some_and(|spec| spec.maintenance) {
            paused.with_label_values(&[config, Cause::Maintenance.as_str()]).set(1.0);
        }
        if spec.is_some_and(|spec| spec.is_detect_only()) {
            paused.with_label_values(&[config, Cause::DetectOnly.as_str()]).set(1.0);
        }
        for (node, member) in &group.members {
            protected.with_label_values(&[config, node]).set(member.unprotected.is_none().into());
            if let Some(reason) = &member.unprotected {
                unprotected.with_label_values(&[config, node, &reason.code]).set(1.0);
            }
            let has_opted_out =
                member.power_problem.as_ref().is_some_and(|problem| problem.is(Cause::OptedOut));
            if spec.is_some_and(|spec| spec.power_fencing.is_some()) && !has_opted_out {
                power_ready.with_label_values(&[config, node]).set(member.power_problem.is_none().into());
            }
            if cluster.lease(node).is_some_and(|lease| brakes.is_capped(lease.strikes)) {
                capped.with_label_values(&[config, node]).set(1.0);
            }
        }
    }
    Ok(())
}

fn add_remediation_gauges(scrape: &MetricsRegistry, cluster: &Cluster) -> Result<()> {
    let held = scrape.gauges("sbd_brake_holding", &["brake"], "Remediations that each brake blocks.")?;
    let help = "Remediations of a current boot that have not succeeded.";
    let open = scrape.gauges("sbd_remediations_open", &["node", "phase", "reason"], help)?;
    // This creates each series at 0, so that a brake that blocks nothing is shown too.
    for brake in BRAKES {
        held.with_label_values(&[brake_label(brake)]);
    }
    let exemptions = EXEMPTIONS.map(exemption_label_and_reason);
    for (label, _) in exemptions {
        held.with_label_values(&[label]);
    }
    for remediation in cluster.remediations.values() {
        let Some(status) = &remediation.status else { continue };
        let (stage, phase) = (progress(remediation).stage, status.phase.unwrap_or(Phase::Pending));
        let exemption = exemptions.iter().find(|(_, reason)| status.reason.as_deref() == Some(reason));
        if let (Stage::Held(brake), Phase::Held) = (stage, phase) {
            held.with_label_values(&[exemption.map_or(brake_label(brake), |(label, _)| label)]).inc();
        }
        if phase != Phase::Succeeded && stage != Stage::New && !stage.is_final() {
            let reason = exemption.map_or(stage_reason(stage), |(_, reason)| reason);
            open.with_label_values(&[remediation.node_name(), phase.as_str(), reason]).inc();
        }
    }
    Ok(())
}

fn add_etcd_gauges(scrape: &MetricsRegistry, cluster: &Cluster) -> Result<()> {
    let ready = scrape.gauges("sbd_etcd_ready", &["membership"], "1 if the membership is Ready, else 0.")?;
    let help = "1 if the etcd member is healthy, else 0. The reason says why it is not removed.";
    let healthy = scrape.gauges("sbd_etcd_member_healthy", &["membership", "member", "reason"], help)?;
    for (key, membership) in cluster.memberships.iter().filter(|(key, _)| key.namespace == cluster.namespace)
    {
        let Some(status) = &membership.status else { continue };
        let is_ready = conditions::is_true(&status.conditions, conditions::READY);
        ready.with_label_values(&[&key.name]).set(is_ready.into());
        for member in &status.members {
            let name = if member.name.is_empty() { &member.id } else { &member.name };
            healthy.with_label_values(&[&key.name, name, &member.reason]).set(member.healthy.into());
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::fixture::at;

    #[test]
    fn only_the_leader_reports_the_nodes_that_are_capped_or_that_we_cordoned() {
        let mut cluster = Cluster::of(["a", "b"]);
        cluster.edit_lease("a", at(0), |lease| lease.strikes.count = 3);
        cluster.edit_lease("b", at(0), |lease| lease.strikes.count = 2);
        cluster.nodes.get_mut("b").unwrap().is_our_cordon = true;
        let (metrics, health) = (Metrics::new().unwrap(), cluster.health(at(0)));
        let shown = |cluster| {
            metrics
                .render(cluster, &health)
                .unwrap()
                .lines()
                .filter(|line| line.starts_with("sbd_node_capped") || line.starts_with("sbd_node_cordoned"))
                .collect::<Vec<_>>()
                .join(" ")
        };
        assert_eq!(
            shown(Some(&cluster)),
            r#"sbd_node_capped{config="default",node="a"} 1 sbd_node_cordoned{node="b"} 1"#
        );
        assert_eq!(shown(None), "");
    }

    #[test]
    fn a_config_is_reported_as_paused_only_while_its_spec_says_so() {
        let mut cluster = Cluster::of(["a", "b"]);
        let render = |cluster: &Cluster| Metrics::new()?.render(Some(cluster), &cluster.health(at(0)));
        assert!(!render(&cluster).unwrap().contains("sbd_config_paused{"));
        cluster.configs.values_mut().flatten().for_each(|view| view.config.spec.maintenance = true);
        assert!(
            render(&cluster)
                .unwrap()
                .contains(r#"sbd_config_paused{config="default",reason="Maintenance"} 1"#)
        );
    }
}
