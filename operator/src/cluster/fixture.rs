//! Builds mirrors for tests.

use super::{Census, Cluster, ConfigView, NodeView};
use sbd_api::SBDConfig;
use sbd_api::lease::{Assignment, DeviceState, NodeLease, Report};
use sbd_protocol::{BootId, DeviceId, LeasePromise, Promise, Seat, State, Time};
use sbd_service::Key;
use serde_json::json;
use std::time::Duration;

pub const DEVICE: DeviceId = DeviceId::from_u128(1);
pub const BOOT: BootId = BootId::from_u128(2);

pub fn at(seconds: u64) -> Time {
    Time::default() + Duration::from_secs(seconds)
}

impl Cluster {
    /// These nodes, and one config that selects them all.
    pub fn of(nodes: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let mut cluster = Self::new("ns");
        let config: SBDConfig = serde_json::from_value(json!({
            "metadata": {"name": "default", "namespace": "ns"},
            "spec": {"sharedStorageClass": "nfs"},
            "status": {"deviceUUID": DEVICE},
        }))
        .unwrap();
        cluster.configs.insert(Key::of(&config), Some(ConfigView::new(config)));
        for name in nodes.into_iter().map(Into::into) {
            let conditions = [("Ready".into(), "True".into())].into();
            cluster
                .nodes
                .insert(name.clone(), NodeView { name, boot: Some(BOOT), conditions, ..NodeView::default() });
        }
        cluster
    }

    pub fn edit_lease(&mut self, node: &str, now: Time, edit: impl FnOnce(&mut NodeLease)) {
        let view = self.leases.entry(node.into()).or_default();
        let mut lease = view.lease.clone();
        edit(&mut lease);
        view.see(lease, Some("default".into()), now);
    }

    pub fn assignment(&self, node: &str) -> &Assignment {
        self.lease(node).unwrap().assignment.as_ref().unwrap()
    }

    /// The node's agent makes a Lease round.
    pub fn hear(&mut self, node: &str, state: State, device: DeviceState, now: Time) {
        let seat = Seat { device: DEVICE, slot: self.assignment(node).slot };
        let promise = Promise {
            node: node.into(),
            boot: BOOT,
            seat,
            stamp: now,
            state,
            bound: Duration::from_secs(32),
        };
        self.edit_lease(node, now, |lease| {
            lease.promise = Some(LeasePromise { promise, device_stamp: None });
            lease.report = Some(Report { device, findings: Some([].into()), ..Report::default() });
        });
    }

    pub fn census(&self, now: Time) -> Census {
        Census::take(self, &Census::default(), Time::default(), now)
    }
}
