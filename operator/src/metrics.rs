//! The operator's metrics. Only the leader reports on the cluster, so sums count nothing twice.

use crate::cluster::{Census, Cluster};
use crate::remedy::reasons;
use prometheus::{Gauge, GaugeVec, HistogramVec, IntCounterVec};
use sbd_api::remediation::Phase;
use sbd_protocol::remedy::Stage;
use sbd_service::metrics::Catalog;

const PHASE_BUCKETS: [f64; 11] = [0.5, 1.0, 2.0, 5.0, 10.0, 20.0, 40.0, 60.0, 120.0, 300.0, 1800.0];

pub struct Metrics {
    catalog: Catalog,
    pub errors: IntCounterVec,
    pub outcomes: IntCounterVec,
    pub phases: HistogramVec,
    leader: Gauge,
    protected: GaugeVec,
    unprotected: GaugeVec,
    capped: GaugeVec,
    failover: GaugeVec,
    open: GaugeVec,
    held: GaugeVec,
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
                "1 if the node is armed and its death could be proven, else 0.",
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
            catalog,
        };
        // A counter that appears at 1 shows no increase.
        for outcome in ["released", "rebooted", "failed", "outlived"] {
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
        for gauges in
            [&self.protected, &self.unprotected, &self.capped, &self.failover, &self.open, &self.held]
        {
            gauges.reset();
        }
        if let Some(cluster) = cluster {
            self.show_nodes(cluster, census);
            self.show_remediations(cluster);
        }
    }

    fn show_nodes(&self, cluster: &Cluster, census: &Census) {
        for (config, group) in &census.groups {
            self.failover.with_label_values(&[config]).set(group.failover.as_secs_f64());
            let brakes = cluster.effective(config).map(|it| it.brakes).unwrap_or_default();
            for (node, member) in &group.members {
                self.protected.with_label_values(&[config, node]).set(member.gap.is_none().into());
                if let Some(gap) = &member.gap {
                    self.unprotected.with_label_values(&[config, node, &gap.reason]).set(1.0);
                }
                if cluster.lease(node).is_some_and(|lease| brakes.is_capped(lease.strikes)) {
                    self.capped.with_label_values(&[config, node]).set(1.0);
                }
            }
        }
    }

    fn show_remediations(&self, cluster: &Cluster) {
        for brake in reasons::BRAKES {
            self.held.with_label_values(&[format!("{brake:?}")]);
        }
        for remediation in cluster.remediations.values() {
            let Some(status) = &remediation.status else { continue };
            let (stage, phase) = (reasons::stage(status), status.phase.unwrap_or(Phase::Pending));
            if let Stage::Held(brake) = stage {
                self.held.with_label_values(&[format!("{brake:?}")]).inc();
            }
            if phase != Phase::Succeeded && stage != Stage::New && !stage.is_final() {
                self.open
                    .with_label_values(&[
                        remediation.node_name(),
                        &format!("{phase:?}"),
                        &reasons::name(stage),
                    ])
                    .inc();
            }
        }
    }
}
