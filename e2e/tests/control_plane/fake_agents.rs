//! Fake agents for the tests of peers. They send heartbeats to their Leases, and say what a test tells them to.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use sbd_api::AgentReason;
use sbd_api::lease::{Annotation, Assignment, DeviceState, Report};
use sbd_api::peers::PeerReport;
use sbd_e2e::product::NAMESPACE;
use sbd_e2e::wait_for;
use sbd_protocol::{BootId, LeasePromise, LeaseRecord, Peer, Promise, Seat, State, Time, WitnessSet};
use serde_json::{Value, json};

use crate::fixture::*;

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);

pub struct Agent {
    /// This agent as the others would name it.
    pub peer: Peer,
    pub seat: Seat,
    pub witnesses: WitnessSet,
    pub report: Report,
    /// `None` for an agent of the first release.
    pub peers: Option<PeerReport>,
    pub is_silent: bool,
}

impl Agent {
    pub fn peers(&mut self) -> &mut PeerReport {
        self.peers.get_or_insert_default()
    }

    fn lease(&self) -> Result<Value> {
        let promise = Promise {
            node: self.peer.node.clone(),
            boot: self.peer.boot,
            seat: self.seat,
            stamp: Time((sbd_e2e::unix_time() * 1e9) as u64),
            state: State::Armed,
            bound: Duration::from_secs(12),
        };
        let record = LeaseRecord::new(LeasePromise { promise, device_stamp: None }, self.witnesses.clone());
        let mut report: Value = serde_json::from_str(&self.report.encode())?;
        if let Some(peers) = &self.peers {
            report["peers"] = json!(peers);
        }
        let annotations = json!({LeasePromise::KEY: record.encode(), Report::KEY: report.to_string()});
        let metadata = json!({"name": self.peer.node, "namespace": NAMESPACE, "annotations": annotations});
        Ok(json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata}))
    }
}

/// The agents of one SBDConfig. Their heartbeats end when this is dropped.
pub struct Agents(Arc<Mutex<Vec<Agent>>>);

impl Agents {
    /// Creates [`nodes`] and an SBDConfig with `peerWitness`, which is diskless unless `spec` names a claim. The
    /// agents are armed and have an address, but are silent until [`run`](Self::run). They report no
    /// generation of the keys, so they hold up no other test's rotation.
    pub fn create<const N: usize>(name: &str, mut spec: Value) -> Result<([Node; N], Self)> {
        let (nodes, is_diskless) = (nodes::<N>(name)?, spec["sharedStoragePVC"].is_null());
        (spec["diskless"], spec["peerWitness"]) = (is_diskless.into(), true.into());
        spec["nodeSelector"] = json!({"test": name});
        kubectl().apply(&resource("SBDConfig", NAMESPACE, name, spec).to_string())?;
        let mut agents = Vec::new();
        for (number, node) in (1..).zip(&nodes) {
            // No two peers may have the same boot id. Nothing is ever sent to these addresses.
            let (boot, address) = (boot_of(number - 1), ([127, 0, 0, number], 8082).into());
            node.boot(boot)?;
            let slot = wait_for("a slot", WAIT_LIMIT, || node.annotation::<Assignment>())?.slot;
            let device = if is_diskless { DeviceState::Unused } else { DeviceState::Ok };
            let (reason, findings) = (AgentReason::Armed.as_str().into(), Some([].into()));
            let mut agent = Agent {
                peer: Peer { node: node.0.clone(), boot, address },
                seat: Seat { device: Seat::NO_DEVICE, slot },
                witnesses: WitnessSet::default(),
                report: Report { reason, device, findings, ..Report::default() },
                peers: None,
                is_silent: true,
            };
            agent.peers().address = Some(address);
            agents.push(agent);
        }
        Ok((nodes, Self(Arc::new(Mutex::new(agents)))))
    }

    /// Changes each agent, which is passed with its number, and starts the heartbeats.
    pub fn run(self, mut change: impl FnMut(usize, &mut Agent)) -> Result<Self> {
        self.edit(|number, agent| {
            agent.is_silent = false;
            change(number, agent);
        })?;
        let running = Arc::downgrade(&self.0);
        thread::spawn(move || {
            while running.upgrade().map(|agents| send_heartbeats(&agents.lock())).is_some() {
                thread::sleep(HEARTBEAT_INTERVAL);
            }
        });
        Ok(self)
    }

    /// Changes each agent, which is passed with its number, and sends the heartbeats at once.
    pub fn edit(&self, mut change: impl FnMut(usize, &mut Agent)) -> Result<()> {
        let mut agents = self.0.lock();
        agents.iter_mut().enumerate().for_each(|(number, agent)| change(number, agent));
        send_heartbeats(&agents)
    }

    pub fn edit_one(&self, wanted: usize, change: impl Fn(&mut Agent)) -> Result<()> {
        self.edit(|number, agent| {
            if number == wanted {
                change(agent);
            }
        })
    }

    /// Makes every agent rely on the first three.
    pub fn name_peers(&self) -> Result<()> {
        let peers: Vec<_> = self.0.lock().iter().take(3).map(|agent| agent.peer.clone()).collect();
        self.edit(|_, agent| agent.witnesses.peers.clone_from(&peers))
    }

    pub fn slot(&self, number: usize) -> Result<u16> {
        Ok(self.0.lock().get(number).context("there is no such agent")?.seat.slot)
    }
}

pub fn boot_of(number: u8) -> BootId {
    BootId::from_u128(BOOT.as_u128() + 1 + u128::from(number))
}

fn send_heartbeats(agents: &[Agent]) -> Result<()> {
    let leases = agents.iter().filter(|agent| !agent.is_silent).map(Agent::lease);
    apply_all(kubectl(), leases.collect::<Result<Vec<_>>>()?)
}

/// Waits until a condition of an SBDConfig has this reason, and a message that contains `words`. Returns the config.
pub fn wait_for_message(config: &str, kind: &str, reason: &str, words: &str) -> Result<Value> {
    kubectl().wait_until(&format!("sbdconfig/{config}"), |config| {
        let found = sbd_e2e::condition(config, kind);
        found["reason"] == reason && found["message"].as_str().is_some_and(|message| message.contains(words))
    })
}
