//! Builds cached clusters for unit tests.

use super::cache::{Cluster, ConfigView};
use super::fleet_health::FleetHealth;
use sbd_api::SBDConfig;
use sbd_api::lease::{Assignment, DeviceState, NodeLease, Report};
use sbd_api::node::NodeView;
use sbd_api::peers::PeerReport;
use sbd_protocol::{BootId, DeviceId, LeasePromise, Peer, Promise, Seat, State, Time};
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
            cluster.nodes.insert(&node.name.clone(), node);
        }
        cluster
    }

    /// A cluster with `peerWitness`, whose nodes are armed and rely on the first three, which are the observers.
    pub fn with_peers(nodes: &[&str]) -> Self {
        let mut cluster = Self::of(nodes.iter().copied());
        cluster.configs.values_mut().flatten().for_each(|view| view.config.spec.peer_witness = true);
        let address = ([192, 0, 2, 1], 8082).into();
        let peer = |node: &&str| Peer { node: (*node).into(), boot: BOOT, address };
        for (slot, node) in (0..).zip(nodes) {
            let config = Some("default".into());
            let assignment = Assignment { config, slot, observer: slot < 3, ..Assignment::default() };
            cluster.edit_lease(node, at(0), |lease| lease.assignment = Some(assignment));
            cluster.armed_heartbeat(node, at(0));
            let peers = &mut cluster.leases.get_mut(node).unwrap().peers;
            peers.witnesses.peers = nodes.iter().take(3).map(peer).collect();
            let report = peers.report.insert(PeerReport::default());
            (report.address, report.key_generation) = (Some(address), Some(1));
        }
        cluster
    }

    pub fn peer_report(&mut self, node: &str) -> &mut PeerReport {
        self.leases.get_mut(node).unwrap().peers.report.as_mut().unwrap()
    }

    pub fn armed_heartbeat(&mut self, node: &str, now: Time) {
        self.heartbeat(node, State::Armed, DeviceState::Ok, now);
    }

    pub fn edit_lease(&mut self, node: &str, now: Time, edit: impl FnOnce(&mut NodeLease)) {
        let view = self.leases.get_or_default(node);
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
