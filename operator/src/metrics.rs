//! The operator's metrics. Only the leader reports on the cluster, so sums count nothing twice.

use crate::cluster::{Census, Cluster, Gap};
use crate::remedy::reasons;
use prometheus::{Gauge, GaugeVec, HistogramVec, IntCounter, IntCounterVec};
use sbd_api::remediation::Phase;
use sbd_api::{conditions, names};
use sbd_protocol::remediation::Stage;
use sbd_service::metrics::Catalog;

const PHASE_BUCKETS: [f64; 11] = [0.5, 1.0, 2.0, 5.0, 10.0, 20.0, 40.0, 60.0, 120.0, 300.0, 1800.0];

pub struct Metrics {
    catalog: Catalog,
    pub errors: IntCounterVec,
    pub outcomes: IntCounterVec,
    pub phases: HistogramVec,
    pub etcd_removals: IntCounter,
    leader: Gauge,
    protected: GaugeVec,
    unprotected: GaugeVec,
    capped: GaugeVec,
    cordoned: GaugeVec,
    failover: GaugeVec,
    open: GaugeVec,
    held: GaugeVec,
    power: GaugeVec,
    degraded: GaugeVec,
    etcd_ready: GaugeVec,
    etcd_members: GaugeVec,
}

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        let catalog = Catalog::default();
        let metrics = Self {
            errors: catalog.counters(
                "sbd_operator_errors_total",
                &["task"],
                "Requests to the API that failed.",
            )?,
            outcomes: catalog.counters(
                "sbd_remediations_total",
                &["outcome"],
                "Remediations that reached each outcome.",
            )?,
            phases: catalog.histograms(
                "sbd_remediation_phase_seconds",
                &["phase"],
                &PHASE_BUCKETS,
                "Time that remediations spent in each phase.",
            )?,
            leader: catalog.gauge("sbd_operator_leader", "1 on the replica that leads.")?,
            protected: catalog.gauges(
                "sbd_node_protected",
                &["config", "node"],
                "1 if the node's death could be proven, else 0.",
            )?,
            unprotected: catalog.gauges(
                "sbd_node_unprotected",
                &["config", "node", "reason"],
                "1 for each node that is not protected.",
            )?,
            capped: catalog.gauges(
                "sbd_node_capped",
                &["config", "node"],
                "1 for each node that has had all its orders for the hour.",
            )?,
            cordoned: catalog.gauges(
                "sbd_node_cordoned",
                &["node"],
                "1 for each node that a remediation cordoned, until it is back in service.",
            )?,
            failover: catalog.gauges(
                "sbd_failover_seconds",
                &["config"],
                "From a node's death to its release, for the slowest watchdog.",
            )?,
            open: catalog.gauges(
                "sbd_remediations_open",
                &["node", "phase", "reason"],
                "Remediations of a current boot that have not succeeded.",
            )?,
            held: catalog.gauges("sbd_brake_holding", &["brake"], "Remediations that each brake holds.")?,
            power: catalog.gauges(
                "sbd_power_fencing_ready",
                &["config", "node"],
                "1 if the node's power could be cut, else 0.",
            )?,
            degraded: catalog.gauges(
                "sbd_node_degraded",
                &["node"],
                "1 for each node that is marked degraded.",
            )?,
            etcd_ready: catalog.gauges(
                "sbd_etcd_ready",
                &["membership"],
                "1 if the EtcdMembership is Ready, else 0.",
            )?,
            etcd_members: catalog.gauges(
                "sbd_etcd_member_healthy",
                &["membership", "member", "reason"],
                "For each member of etcd, with why it is kept: 1 if it is healthy, else 0.",
            )?,
            etcd_removals: catalog
                .counter("sbd_etcd_removals_total", "Members that were removed from etcd.")?,
            catalog,
        };
        // A counter that appears at 1 shows no increase.
        for outcome in ["released", "rebooted", "left_alone", "failed", "outlived", "degraded", "reported"] {
            metrics.outcomes.with_label_values(&[outcome]);
        }
        for phase in ["admission", "proof", "release", "recovery"] {
            metrics.phases.with_label_values(&[phase]);
        }
        Ok(metrics)
    }

    pub fn render(&self) -> String {
        self.catalog.render()
    }

    /// `cluster` is `None` on a replica that does not lead.
    pub fn show(&self, cluster: Option<&Cluster>, census: &Census) {
        self.leader.set(cluster.is_some().into());
        let of_nodes =
            [&self.protected, &self.unprotected, &self.capped, &self.cordoned, &self.power, &self.degraded];
        for gauges in of_nodes.into_iter().chain([
            &self.failover,
            &self.open,
            &self.held,
            &self.etcd_ready,
            &self.etcd_members,
        ]) {
            gauges.reset();
        }
        if let Some(cluster) = cluster {
            self.show_nodes(cluster, census);
            self.show_remediations(cluster);
            self.show_etcd(cluster);
        }
    }

    fn show_nodes(&self, cluster: &Cluster, census: &Census) {
        for node in cluster.nodes.values().filter(|node| node.labels.contains_key(names::DEGRADED)) {
            self.degraded.with_label_values(&[&node.name]).set(1.0);
        }
        for node in cluster.nodes.values().filter(|node| node.is_our_cordon) {
            self.cordoned.with_label_values(&[&node.name]).set(1.0);
        }
        for (config, group) in &census.groups {
            let spec = cluster.config(config).map(|it| &it.config.spec);
            let is_timed = spec.is_none_or(|it| it.has_watchdog());
            self.failover.with_label_values(&[config]).set(if is_timed {
                group.failover.as_secs_f64()
            } else {
                f64::NAN
            });
            let brakes = cluster.effective(config).map(|it| it.brakes).unwrap_or_default();
            for (node, member) in &group.members {
                self.protected.with_label_values(&[config, node]).set(member.gap.is_none().into());
                if let Some(gap) = &member.gap {
                    self.unprotected.with_label_values(&[config, node, &gap.reason]).set(1.0);
                }
                let has_opted_out = member.power_gap.as_ref().is_some_and(|it| it.reason == Gap::OPTED_OUT);
                if spec.is_some_and(|it| it.power_fencing.is_some()) && !has_opted_out {
                    self.power.with_label_values(&[config, node]).set(member.power_gap.is_none().into());
                }
                if cluster.lease(node).is_some_and(|lease| brakes.is_capped(lease.strikes)) {
                    self.capped.with_label_values(&[config, node]).set(1.0);
                }
            }
        }
    }

    fn show_etcd(&self, cluster: &Cluster) {
        for (key, membership) in
            cluster.memberships.iter().filter(|(key, _)| key.namespace == cluster.namespace)
        {
            let Some(status) = &membership.status else { continue };
            self.etcd_ready
                .with_label_values(&[&key.name])
                .set(conditions::is_true(&status.conditions, conditions::READY).into());
            for member in &status.members {
                let name = if member.name.is_empty() { &member.id } else { &member.name };
                self.etcd_members
                    .with_label_values(&[&key.name, name, &member.reason])
                    .set(member.healthy.into());
            }
        }
    }

    fn show_remediations(&self, cluster: &Cluster) {
        for brake in reasons::BRAKES {
            self.held.with_label_values(&[reasons::brake_name(brake)]);
        }
        for remediation in cluster.remediations.values() {
            let Some(status) = &remediation.status else { continue };
            let (stage, phase) = (reasons::stage(status), status.phase.unwrap_or(Phase::Pending));
            if let (Stage::Held(brake), Phase::Held) = (stage, phase) {
                self.held.with_label_values(&[reasons::brake_name(brake)]).inc();
            }
            if phase != Phase::Succeeded && stage != Stage::New && !stage.is_final() {
                self.open
                    .with_label_values(&[remediation.node_name(), phase.as_str(), reasons::name(stage)])
                    .inc();
            }
        }
    }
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
        let (metrics, census) = (Metrics::new().unwrap(), cluster.census(at(0)));
        let shown = |cluster| {
            metrics.show(cluster, &census);
            metrics
                .render()
                .lines()
                .filter(|it| it.starts_with("sbd_node_capped") || it.starts_with("sbd_node_cordoned"))
                .collect::<Vec<_>>()
                .join(" ")
        };
        assert_eq!(
            shown(Some(&cluster)),
            r#"sbd_node_capped{config="default",node="a"} 1 sbd_node_cordoned{node="b"} 1"#
        );
        assert_eq!(shown(None), "");
    }
}
