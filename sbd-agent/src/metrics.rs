//! The agent's metrics. The keeper thread touches only atomics here.

use prometheus::{Gauge, GaugeVec, Histogram, IntCounter};
use sbd_protocol::Time;
use sbd_protocol::node::{ArmingStatus, LEASE_DEADLINE, LEASE_INTERVAL, Witness};
use sbd_service::clock;
use sbd_service::http::Probe;
use sbd_service::metrics::Catalog;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const ROUND_BUCKETS: [f64; 8] = [0.005, 0.02, 0.1, 0.5, 1.0, 2.0, 5.0, 20.0];

struct WitnessMetrics {
    rounds: Histogram,
    errors: IntCounter,
    age: Gauge,
    /// When the last good round ended. Zero if there has been none.
    heard: AtomicU64,
}

pub struct Metrics {
    catalog: Catalog,
    started: Time,
    pub pets: IntCounter,
    pub peers: GaugeVec,
    healthy: Gauge,
    armed: Gauge,
    self_fenced: IntCounter,
    time_left: GaugeVec,
    /// Zero unless armed.
    deadline: AtomicU64,
    device: WitnessMetrics,
    lease: WitnessMetrics,
}

impl Metrics {
    pub fn new(has_device: bool) -> prometheus::Result<Self> {
        let catalog = Catalog::default();
        let rounds = catalog.histograms(
            "sbd_witness_round_seconds",
            &["witness"],
            &ROUND_BUCKETS,
            "How long rounds took.",
        )?;
        let ages =
            catalog.gauges("sbd_witness_age_seconds", &["witness"], "Time since the last good round.")?;
        let witness = |label, errors, help| {
            prometheus::Result::Ok(WitnessMetrics {
                rounds: rounds.get_metric_with_label_values(&[label])?,
                errors: catalog.counter(errors, help)?,
                age: ages.get_metric_with_label_values(&[label])?,
                heard: 0.into(),
            })
        };
        let metrics = Self {
            started: clock::now(),
            pets: catalog.counter("sbd_watchdog_pets_total", "Pings of the watchdog.")?,
            peers: catalog.gauges(
                "sbd_peer_status",
                &["peer"],
                "From observers only: 1 while a node is heard, else 0.",
            )?,
            healthy: catalog.gauge(
                "sbd_agent_status_healthy",
                "1 if the node is armed, and reaches all its witnesses.",
            )?,
            armed: catalog.gauge("sbd_agent_armed", "1 if the node is armed.")?,
            self_fenced: catalog.counter("sbd_self_fenced_total", "Orders that this agent has obeyed.")?,
            time_left: catalog.gauges(
                "sbd_time_left_seconds",
                &[],
                "While armed: how long the node may live without another good round.",
            )?,
            deadline: 0.into(),
            device: witness("device", "sbd_device_io_errors_total", "Device rounds that failed.")?,
            lease: witness("lease", "sbd_lease_errors_total", "Lease rounds that failed.")?,
            catalog,
        };
        if !has_device {
            rounds.remove_label_values(&["device"])?;
            ages.remove_label_values(&["device"])?;
        }
        Ok(metrics)
    }

    fn witness(&self, witness: Witness) -> &WitnessMetrics {
        match witness {
            Witness::Device => &self.device,
            Witness::Lease => &self.lease,
        }
    }

    pub fn round_ended(&self, witness: Witness, succeeded: bool, begun: Time, now: Time) {
        let witness = self.witness(witness);
        witness.rounds.observe(now.since(begun).as_secs_f64());
        match succeeded {
            true => witness.heard.store(now.0, Relaxed),
            false => witness.errors.inc(),
        }
    }

    pub fn witness_age_ms(&self, witness: Witness, now: Time) -> u64 {
        let heard = Time(self.witness(witness).heard.load(Relaxed));
        now.since(heard.max(self.started)).as_millis().try_into().unwrap_or(u64::MAX)
    }

    pub fn set_standing(&self, standing: ArmingStatus, deadline: Option<Time>, is_device_late: bool) {
        let is_armed = standing == ArmingStatus::Armed;
        self.armed.set(is_armed.into());
        self.healthy.set((is_armed && !is_device_late && self.is_heard(Witness::Lease)).into());
        self.deadline.store(deadline.unwrap_or_default().0, Relaxed);
        if standing == ArmingStatus::Ending && self.self_fenced.get() == 0 {
            self.self_fenced.inc();
        }
    }

    fn is_heard(&self, witness: Witness) -> bool {
        let heard = self.witness(witness).heard.load(Relaxed);
        heard != 0 && clock::now() < Time(heard) + LEASE_INTERVAL + 2 * LEASE_DEADLINE
    }
}

impl Probe for Metrics {
    /// Not "armed": a node without a watchdog must not stop a rolling update of the others.
    fn is_ready(&self) -> bool {
        self.is_heard(Witness::Device) || self.is_heard(Witness::Lease)
    }

    fn metrics(&self) -> String {
        let now = clock::now();
        for witness in [Witness::Device, Witness::Lease] {
            self.witness(witness).age.set(self.witness_age_ms(witness, now) as f64 / 1000.0);
        }
        match self.deadline.load(Relaxed) {
            0 => self.time_left.reset(),
            deadline => {
                self.time_left.with_label_values::<&str>(&[]).set(Time(deadline).since(now).as_secs_f64())
            }
        }
        self.catalog.render()
    }
}
