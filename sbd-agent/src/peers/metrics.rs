//! The metrics of a node's witnesses, and of the datagrams that its agent drops.

use prometheus::{Gauge, GaugeVec, IntCounterVec};
use sbd_protocol::WitnessSet;
use sbd_service::metrics::MetricsRegistry;

#[derive(Clone, Copy, Debug)]
pub enum DropReason {
    /// None of this agent's keys made the datagram.
    Unauthentic,
    /// It has an impossible size, or is authentic and cannot be decoded.
    Malformed,
    /// It is authentic, but is a repeat, is outdated, or was meant for another agent or socket.
    Stale,
    /// It is an answer, and the observer has too many others to read.
    Busy,
    /// This agent could not send it.
    SendFailed,
}

impl DropReason {
    const ALL: [Self; 5] = [Self::Unauthentic, Self::Malformed, Self::Stale, Self::Busy, Self::SendFailed];

    fn label(self) -> &'static str {
        match self {
            Self::Unauthentic => "unauthentic",
            Self::Malformed => "malformed",
            Self::Stale => "stale",
            Self::Busy => "busy",
            Self::SendFailed => "send_failed",
        }
    }
}

#[derive(Clone)]
pub struct PeerMetrics {
    device_in_use: Gauge,
    peers_in_use: Gauge,
    late: Gauge,
    unanswered: GaugeVec,
    dropped: IntCounterVec,
}

impl PeerMetrics {
    pub fn new(registry: &MetricsRegistry) -> prometheus::Result<Self> {
        let help = "1 if the node's heartbeats to this witness keep it running.";
        let in_use = registry.gauges("sbd_witness_in_use", &["witness"], help)?;
        in_use.get_metric_with_label_values(&["lease"])?.set(1.0);
        let help = "Datagrams to or from peers that this agent dropped.";
        let dropped = registry.counters("sbd_peer_datagrams_dropped_total", &["reason"], help)?;
        for reason in DropReason::ALL {
            dropped.get_metric_with_label_values(&[reason.label()])?;
        }
        let late_help = "1 while the node relies on peers, and no majority acknowledges its heartbeats.";
        let unanswered_help = "1 for each peer that has acknowledged no heartbeat for sbdTimeoutSeconds.";
        Ok(Self {
            device_in_use: in_use.get_metric_with_label_values(&["device"])?,
            peers_in_use: in_use.get_metric_with_label_values(&["peers"])?,
            late: registry.gauge("sbd_peer_heartbeats_late", late_help)?,
            unanswered: registry.gauges("sbd_peer_unanswered", &["peer"], unanswered_help)?,
            dropped,
        })
    }

    /// The watchdog loop calls this, so it touches only atomics.
    pub fn set_witnesses(&self, witnesses: &WitnessSet, has_device: bool, are_peers_late: bool) {
        self.device_in_use.set((has_device && !witnesses.drops_device).into());
        self.peers_in_use.set((!witnesses.peers.is_empty()).into());
        self.late.set((!witnesses.peers.is_empty() && are_peers_late).into());
    }

    /// Whether the node relies on peers, and a majority of them acknowledges its heartbeats.
    pub fn are_peers_reached(&self) -> bool {
        self.peers_in_use.get() > self.late.get()
    }

    pub(super) fn set_unanswered(&self, nodes: &[String]) {
        self.unanswered.reset();
        nodes.iter().for_each(|node| self.unanswered.with_label_values(&[node]).set(1.0));
    }

    pub(super) fn count_drop(&self, reason: DropReason) {
        self.dropped.with_label_values(&[reason.label()]).inc();
    }

    #[cfg(test)]
    pub(super) fn drops(&self, reason: DropReason) -> u64 {
        self.dropped.with_label_values(&[reason.label()]).get()
    }
}
