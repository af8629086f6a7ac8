//! Statistics of the heartbeats to each witness, for the agent's report and metrics. No decision about
//! the watchdog depends on them.
//!
//! A stall is a time during which heartbeats to a witness were tried, and none succeeded.

use crate::device::DeviceError;
use crate::metrics::Metrics;
use sbd_api::lease::{DeviceState, Stalls};
use sbd_protocol::Time;
use sbd_protocol::node::Witness;

/// The recent heartbeats to one witness.
#[derive(Clone, Copy, Default)]
struct Attempts {
    /// When the heartbeat in flight began.
    in_flight_since: Option<Time>,
    /// When the first heartbeat after the last successful one began.
    trying_since: Option<Time>,
    has_ever_succeeded: bool,
}

impl Attempts {
    /// Returns how long heartbeats have been tried without success. This is zero before the first
    /// success, because the wait for a device to be formatted is not a stall.
    fn stall_ms(self, now: Time) -> u64 {
        let since = self.trying_since.filter(|_| self.has_ever_succeeded);
        since.map_or(0, |since| now.since(since).as_millis().try_into().unwrap_or(u64::MAX))
    }
}

#[derive(Default)]
pub struct HeartbeatStats {
    pub has_device: bool,
    pub has_peers: bool,
    /// The longest stalls since the agent started.
    pub stalls: Stalls,
    /// What is wrong with the device even while it works.
    pub device_warning: Option<&'static str>,
    device: Attempts,
    lease: Attempts,
    /// The state and the message of the last finished heartbeat to the device, if it failed.
    device_error: Option<(DeviceState, String)>,
}

impl HeartbeatStats {
    pub fn new(has_device: bool) -> Self {
        Self { has_device, ..Self::default() }
    }

    fn attempts(&mut self, witness: Witness) -> &mut Attempts {
        match witness {
            Witness::Device => &mut self.device,
            Witness::Lease => &mut self.lease,
        }
    }

    pub fn record_start(&mut self, witness: Witness, now: Time) {
        let attempts = self.attempts(witness);
        attempts.in_flight_since = Some(now);
        attempts.trying_since.get_or_insert(now);
    }

    pub fn set_device_error(&mut self, error: Option<&DeviceError>) {
        self.device_error = error.map(|error| (error.state(), error.to_string()));
    }

    /// Updates the longest stalls and the metrics when a heartbeat ends.
    pub fn record_end(&mut self, witness: Witness, succeeded: bool, metrics: &Metrics, now: Time) {
        let (device_ms, api_ms) = (self.device.stall_ms(now), self.lease.stall_ms(now));
        // The agent turns to the API only once the device is late, so `api_ms` starts too late to
        // measure a stall of both. Count from the device's stall instead. A node with peers does not turn
        // to the API, so the age of its last heartbeat there is no stall.
        let without_api_ms =
            if self.has_peers { api_ms } else { metrics.witness_age_ms(Witness::Lease, now) };
        let both_ms = device_ms.min(without_api_ms);
        self.stalls = Stalls {
            device_ms: self.stalls.device_ms.max(device_ms),
            api_ms: self.stalls.api_ms.max(api_ms),
            both_ms: self.stalls.both_ms.max(if self.has_device { both_ms } else { api_ms }),
        };
        let attempts = self.attempts(witness);
        let begun = attempts.in_flight_since.take().unwrap_or(now);
        if succeeded {
            *attempts = Attempts { has_ever_succeeded: true, ..Attempts::default() };
        }
        metrics.record_heartbeat(witness, succeeded, begun, now);
    }

    /// Returns the device's state for the report, and what is wrong with it. A device that has worked is
    /// `Ok` until it is late, so one slow or failed heartbeat between good ones is not reported.
    pub fn device_state(&self, is_late: bool) -> (DeviceState, Option<String>) {
        let (state, failure) = self.heartbeat_state(is_late);
        let problems: Vec<_> = failure.as_deref().into_iter().chain(self.device_warning).collect();
        (state, (!problems.is_empty()).then(|| problems.join("; ")))
    }

    fn heartbeat_state(&self, is_late: bool) -> (DeviceState, Option<String>) {
        if !self.has_device {
            return (DeviceState::Unused, None);
        }
        let has_worked = self.device.has_ever_succeeded;
        match &self.device_error {
            _ if has_worked && !is_late => (DeviceState::Ok, None),
            Some((state, message)) => (*state, Some(message.clone())),
            // The device is late although no heartbeat has failed, so one is hanging.
            None if has_worked => (DeviceState::Failing, Some("the SBD device does not answer".into())),
            // The first heartbeat has not ended yet.
            None => (DeviceState::Unknown, None),
        }
    }
}
