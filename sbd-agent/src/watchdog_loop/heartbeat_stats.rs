//! How the witnesses have been doing, for people. Nothing is decided from this.

use crate::device::DeviceError;
use crate::metrics::Metrics;
use sbd_api::lease::{DeviceState, Stalls};
use sbd_protocol::Time;
use sbd_protocol::node::{RoundFailed, Witness};
use std::sync::Arc;

#[derive(Clone, Copy, Default)]
struct Tries {
    /// When the round in flight began.
    begun: Option<Time>,
    /// When the first round since the last good one began.
    trying_since: Option<Time>,
    has_worked: bool,
}

impl Tries {
    /// The wait for a device that is yet to be formatted is no stall.
    fn stall_ms(self, now: Time) -> u64 {
        let since = self.trying_since.filter(|_| self.has_worked);
        since.map_or(0, |since| now.since(since).as_millis().try_into().unwrap_or(u64::MAX))
    }
}

pub struct HeartbeatStats {
    pub has_device: bool,
    device: Tries,
    lease: Tries,
    /// Of the last device round that ended.
    problem: Option<(DeviceState, String)>,
    pub stalls: Stalls,
    metrics: Arc<Metrics>,
}

impl HeartbeatStats {
    pub fn new(has_device: bool, metrics: Arc<Metrics>) -> Self {
        Self {
            has_device,
            device: Tries::default(),
            lease: Tries::default(),
            problem: None,
            stalls: Stalls::default(),
            metrics,
        }
    }

    fn tries(&mut self, witness: Witness) -> &mut Tries {
        match witness {
            Witness::Device => &mut self.device,
            Witness::Lease => &mut self.lease,
        }
    }

    pub fn begin(&mut self, witness: Witness, now: Time) {
        let tries = self.tries(witness);
        tries.begun = Some(now);
        tries.trying_since.get_or_insert(now);
    }

    pub fn note_problem<T>(&mut self, result: Result<T, DeviceError>) -> Result<T, RoundFailed> {
        self.problem = result.as_ref().err().map(|problem| (problem.state(), problem.to_string()));
        result.map_err(|_| RoundFailed)
    }

    pub fn end(&mut self, witness: Witness, succeeded: bool, now: Time) {
        let (device_ms, api_ms) = (self.device.stall_ms(now), self.lease.stall_ms(now));
        // The API is tried only once the device is late, so count from the device's stall.
        let both_ms = device_ms.min(self.metrics.witness_age_ms(Witness::Lease, now));
        self.stalls = Stalls {
            device_ms: self.stalls.device_ms.max(device_ms),
            api_ms: self.stalls.api_ms.max(api_ms),
            both_ms: self.stalls.both_ms.max(if self.has_device { both_ms } else { api_ms }),
        };
        let tries = self.tries(witness);
        let begun = tries.begun.take().unwrap_or(now);
        if succeeded {
            *tries = Tries { has_worked: true, ..Tries::default() };
        }
        self.metrics.round_ended(witness, succeeded, begun, now);
    }

    /// A round that is merely slow, or one failure between good rounds, is not worth a report.
    pub fn device(&self, is_late: bool) -> (DeviceState, Option<String>) {
        match &self.problem {
            _ if !self.has_device => (DeviceState::Unused, None),
            _ if self.device.has_worked && !is_late => (DeviceState::Ok, None),
            Some((state, problem)) => (*state, Some(problem.clone())),
            None if self.device.has_worked => {
                (DeviceState::Failing, Some("the device does not answer".into()))
            }
            None => (DeviceState::Unknown, None),
        }
    }
}
