//! Builds cached clusters for unit tests.

use super::cache::{Cluster, ConfigView};
use super::fleet_health::FleetHealth;
use sbd_api::SBDConfig;
use sbd_api::lease::{Assignment, DeviceState, NodeLease, Report};
use sbd_api::node::NodeView;
use sbd_protocol::{BootId, DeviceId, LeasePromise, Promise, Seat, State, Time};
use sbd_service::ObjectKey;
use serde_json::json;
use std::time::Duration;

pub const DEVICE: DeviceId = DeviceId::from_u128(1);
pub const BOOT: BootId = BootId::from_u128(2);

/// The time this many seconds after the start of the test.
pub fn at(seconds: u64) -> Time {
    Time::default() + Duration::from_secs(seconds)
}

impl Cluster {
    /// A cluster of these nodes, with one config that selects them all.
    pub fn of(nodes: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let mut cluster = Self::new("ns");
        let config: SBDConfig = serde_json::from_value(json!({
            "metadata": {"name": "default", "namespace": "ns"},
            "spec": {"sharedStorageClass": "nfs"},
            "status": {"deviceUUID": DEVICE},
        }))
        .unwrap();
        cluster.configs.insert(ObjectKey::of(&config), Some(ConfigView::new(config)));
        for name in nodes.into_iter().map(Into::into) {
            let mut node = NodeView::default();
            (node.name, node.boot) = (name, Some(BOOT));
            node.conditions.insert("Ready".into(), "True".into());
            cluster.nodes.insert(node.name.clone(), node);
        }
        cluster
    }

    pub fn edit_lease(&mut self, node: &str, now: Time, edit: impl FnOnce(&mut NodeLease)) {
        let view = self.leases.entry(node.into()).or_default();
        let mut lease = view.lease.clone();
        edit(&mut lease);
        view.update(lease, Some("default".into()), now);
    }

    /// The node's assignment, which must exist.
    pub fn assigned(&self, node: &str) -> &Assignment {
        self.assignment(node).unwrap()
    }

    /// Records a heartbeat of the node's agent on its Lease.
    pub fn heartbeat(&mut self, node: &str, state: State, device: DeviceState, now: Time) {
        let seat = Seat { device: DEVICE, slot: self.assigned(node).slot };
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

    pub fn health(&self, now: Time) -> FleetHealth {
        FleetHealth::assess(self, &FleetHealth::default(), Time::default(), now)
    }
}
