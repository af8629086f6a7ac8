//! The agent's Prometheus metrics and its readiness probe.
//!
//! The watchdog loop must never wait on a lock, so the methods that it calls touch only atomics.

use crate::peers::PeerMetrics;
use prometheus::{Gauge, GaugeVec, Histogram, IntCounter};
use sbd_protocol::Time;
use sbd_protocol::node::{ArmingStatus, LEASE_DEADLINE, LEASE_INTERVAL, Witness};
use sbd_service::clock;

use sbd_service::metrics::MetricsRegistry;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The histogram buckets for the duration of a heartbeat, in seconds.
const BUCKETS: [f64; 8] = [0.005, 0.02, 0.1, 0.5, 1.0, 2.0, 5.0, 20.0];

/// The metrics of the heartbeats to one witness.
struct WitnessMetrics {
    durations: Histogram,
    errors: IntCounter,
    /// The seconds since the last successful heartbeat. It is worked out at each scrape.
    age: Gauge,
    /// The [`Time`] at which the last successful heartbeat ended, or zero if there has been none.
    last_success: AtomicU64,
}

impl WitnessMetrics {
    /// Whether a heartbeat has succeeded within the Lease's usual interval, plus time for two tries.
    fn has_recent_success(&self) -> bool {
        let last_success = self.last_success.load(Relaxed);
        last_success != 0 && clock::now() < Time(last_success) + LEASE_INTERVAL + 2 * LEASE_DEADLINE
    }

    /// Returns the time since the last successful heartbeat, or since `started` if there has been none.
    fn age_ms(&self, started: Time, now: Time) -> u64 {
        let last_success = Time(self.last_success.load(Relaxed));
        now.since(last_success.max(started)).as_millis().try_into().unwrap_or(u64::MAX)
    }
}

pub struct Metrics {
    registry: MetricsRegistry,
    started: Time,
    pub watchdog_pings: IntCounter,
    /// For each node that this agent observes, whether that node's heartbeats are arriving.
    pub peers: GaugeVec,
    pub peer_witness: PeerMetrics,
    healthy: Gauge,
    armed: Gauge,
    self_fenced: IntCounter,
    /// A vector without labels, so that the series can be absent while the node is not armed.
    time_left: GaugeVec,
    /// The [`Time`] by which this boot must end unless a heartbeat succeeds, or zero if it is not armed.
    deadline: AtomicU64,
    /// One entry for each witness, in the order that [`Self::witness`] gives.
    witnesses: [WitnessMetrics; 2],
}

impl Metrics {
    pub fn new(has_device: bool) -> prometheus::Result<Self> {
        let registry = MetricsRegistry::default();
        let help = "How long heartbeats took.";
        let durations = registry.histograms("sbd_witness_round_seconds", &["witness"], &BUCKETS, help)?;
        let help = "Time since the last successful heartbeat.";
        let ages = registry.gauges("sbd_witness_age_seconds", &["witness"], help)?;
        let witness = |label, errors_name, errors_help| {
            prometheus::Result::Ok(WitnessMetrics {
                durations: durations.get_metric_with_label_values(&[label])?,
                errors: registry.counter(errors_name, errors_help)?,
                age: ages.get_metric_with_label_values(&[label])?,
                last_success: 0.into(),
            })
        };
        let witnesses = [
            witness("device", "sbd_device_io_errors_total", "Heartbeats to the SBD device that failed.")?,
            witness("lease", "sbd_lease_errors_total", "Heartbeats to the node's Lease that failed.")?,
        ];
        if !has_device {
            durations.remove_label_values(&["device"])?;
            ages.remove_label_values(&["device"])?;
        }
        let peers_help = "From observers only: 1 while a node's heartbeats arrive, else 0.";
        let healthy_help = "1 if the node is armed, and reaches the API and its SBD device, if it has one.";
        let time_left_help = "While armed: how long the node may live without another successful heartbeat.";
        Ok(Self {
            started: clock::now(),
            watchdog_pings: registry.counter("sbd_watchdog_pets_total", "Pings of the watchdog.")?,
            peers: registry.gauges("sbd_peer_status", &["peer"], peers_help)?,
            peer_witness: PeerMetrics::new(&registry)?,
            healthy: registry.gauge("sbd_agent_status_healthy", healthy_help)?,
            armed: registry.gauge("sbd_agent_armed", "1 if the node is armed.")?,
            self_fenced: registry
                .counter("sbd_self_fenced_total", "Orders to reset that this agent obeyed.")?,
            time_left: registry.gauges("sbd_time_left_seconds", &[], time_left_help)?,
            deadline: 0.into(),
            witnesses,
            registry,
        })
    }

    fn witness(&self, witness: Witness) -> &WitnessMetrics {
        let [device, lease] = &self.witnesses;
        match witness {
            Witness::Device => device,
            Witness::Lease => lease,
        }
    }

    pub fn record_heartbeat(&self, witness: Witness, succeeded: bool, begun: Time, now: Time) {
        let witness = self.witness(witness);
        witness.durations.observe(now.since(begun).as_secs_f64());
        if succeeded { witness.last_success.store(now.0, Relaxed) } else { witness.errors.inc() }
    }

    /// Returns the time since the last successful heartbeat to `witness`, or since the agent started.
    pub fn witness_age_ms(&self, witness: Witness, now: Time) -> u64 {
        self.witness(witness).age_ms(self.started, now)
    }

    /// `deadline` is when this boot must end unless a heartbeat succeeds, or `None` if it is not armed.
    pub fn set_status(&self, status: ArmingStatus, deadline: Option<Time>, is_device_late: bool) {
        // This pattern names every witness, so that a new one cannot be left out of `healthy`.
        let [_device, lease] = &self.witnesses;
        let is_armed = status == ArmingStatus::Armed;
        self.armed.set(is_armed.into());
        self.healthy.set((is_armed && !is_device_late && lease.has_recent_success()).into());
        self.deadline.store(deadline.unwrap_or_default().0, Relaxed);
        // This is called many times while one order is obeyed, and a boot obeys only one.
        if status == ArmingStatus::Ending && self.self_fenced.get() == 0 {
            self.self_fenced.inc();
        }
    }

    /// The agent is ready while it reaches any witness. It need not be armed, because a node without a
    /// watchdog must not block a rolling update of the other agents.
    pub fn is_ready(&self) -> bool {
        self.witnesses.iter().any(WitnessMetrics::has_recent_success) || self.peer_witness.are_peers_reached()
    }

    /// Returns the metrics in Prometheus' text format.
    pub fn render(&self) -> String {
        let now = clock::now();
        for witness in &self.witnesses {
            witness.age.set(witness.age_ms(self.started, now) as f64 / 1000.0);
        }
        match Time(self.deadline.load(Relaxed)) {
            Time(0) => self.time_left.reset(),
            deadline => self.time_left.with_label_values::<&str>(&[]).set(deadline.since(now).as_secs_f64()),
        }
        self.registry.render()
    }
}
