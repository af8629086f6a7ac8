//! Starts the threads that send the heartbeats of all the [stand-ins](super::stand_in), and finds the real agent
//! that they copy.

use std::fs::File;
use std::net::{Ipv4Addr, UdpSocket};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use sbd_api::lease::{Annotation, Report};
use sbd_e2e::product::NAMESPACE;
use sbd_e2e::wait_for;
use sbd_protocol::device::{Header, RECORD_BYTES};
use sbd_protocol::node::LEASE_INTERVAL;
use sbd_protocol::{LeasePromise, LeaseRecord, MAX_PEERS, State};
use serde_json::Value;

use super::stand_in::Model;
use super::{Machine, SimulatedCluster, WAIT_LIMIT, schedule};

/// The time between a node's heartbeats to the device and to its peers, and between checks while it is unarmed.
const INTERVAL: Duration = Duration::from_secs(1);

/// The most observers that the operator chooses in a config without peers.
const OBSERVERS: usize = 3;

impl SimulatedCluster {
    /// Waits until the real agents have all the roles and are armed, and has the stand-ins copy one of them
    /// from now on. Call this again after a change of the SBDConfig.
    pub fn copy_real_agent(&self) -> Result<()> {
        let model = wait_for("a real agent to arm", WAIT_LIMIT, || self.read_model().map(Some))?;
        *self.model.write() = Some(model.into());
        Ok(())
    }

    fn read_model(&self) -> Result<Model> {
        let (observers, others) = self.observers_and_others()?;
        ensure!(observers.len() >= OBSERVERS, "there are only {} observers", observers.len());
        let agent =
            others.first().filter(|machine| machine.is_real()).context("every real agent is an observer")?;
        let lease = self.api.get(&super::lease_path(&agent.name))?;
        let annotation =
            |key| lease["metadata"]["annotations"][key].as_str().context("it has sent no heartbeat");
        let record = LeaseRecord::decode(annotation(LeasePromise::KEY)?)?;
        let report: Value = serde_json::from_str(annotation(Report::KEY)?)?;
        // An agent's report changes once more, a few seconds after it arms.
        ensure!(
            record.promise.promise.state == State::Armed && report["crashes"]["shaky"] == false,
            "{report}"
        );
        let spec = &self.config()?["spec"];
        let has_peers = spec["peerWitness"] == true;
        ensure!(
            !has_peers || record.witnesses.peers.len() == MAX_PEERS,
            "it does not name all the peers yet"
        );
        let key = has_peers.then(|| self.peer_key()).transpose()?;
        let timeout = spec["sbdTimeoutSeconds"].as_u64().map(Duration::from_secs);
        let lease_interval = timeout.map_or(LEASE_INTERVAL, |timeout| LEASE_INTERVAL.min(timeout * 2 / 3));
        Ok(Model { record, report, key, lease_interval })
    }

    /// Starts the threads. They send nothing until there is a model, and run until the process exits.
    pub(super) fn start_stand_ins(&self) -> Result<()> {
        // A stand-in has no watch. If thousands polled for their Leases, that would slow the operator's creation of them.
        wait_for("the operator to create the Leases", WAIT_LIMIT, || {
            let list = self
                .api
                .get(&format!("/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases?limit=1"))?;
            let count = list["metadata"]["remainingItemCount"].as_u64().context("there is no count")? + 1;
            Ok((count >= self.layout.nodes as u64).then_some(()))
        })?;
        let (layout, begun) = (self.layout, Instant::now());
        let (api, machines, model) = (self.api.clone(), self.machines.clone(), self.model.clone());
        let first_runs = (layout.real_agents..layout.nodes).map(|number| (begun, number));
        schedule::start(first_runs.collect(), move |number| {
            let (Some(model), Some(stand_in)) = (model.read().clone(), &machines[number].stand_in) else {
                return Instant::now() + INTERVAL;
            };
            let first_turn = begun + layout.turn(number, model.lease_interval);
            let next_turn = schedule::next_turn(first_turn, model.lease_interval);
            let is_armed = stand_in.write_lease(&api, &model, next_turn).unwrap_or(false);
            if is_armed { next_turn } else { Instant::now() + INTERVAL }
        });

        let (machines, model, device) = (self.machines.clone(), self.model.clone(), self.device());
        let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
        thread::spawn(move || {
            loop {
                let next_round = Instant::now() + INTERVAL;
                let model: Option<Arc<Model>> = model.read().clone();
                model.inspect(|model| write_slots_and_send_to_peers(&machines, &device, &socket, model));
                sleep(next_round.saturating_duration_since(Instant::now()));
            }
        });
        Ok(())
    }
}

/// Sends one heartbeat from each stand-in. With peers they are spread over the interval, since a burst of
/// datagrams would cost a peer less than those of real agents, or overflow its buffer.
fn write_slots_and_send_to_peers(machines: &[Machine], device: &Path, socket: &UdpSocket, model: &Model) {
    let (begun, device) = (Instant::now(), open(device).ok());
    for (number, machine) in machines.iter().enumerate() {
        let Some(stand_in) = &machine.stand_in else { continue };
        let turn = INTERVAL.mul_f64(number as f64 / machines.len() as f64);
        if model.key.is_some() {
            sleep(turn.saturating_sub(begun.elapsed()));
            stand_in.send_to_peers(socket, model).ok();
        }
        if let Some((file, header)) = &device {
            stand_in.write_slot(file, *header, model).ok();
        }
    }
}

fn open(device: &Path) -> Result<(File, Header)> {
    let (file, mut sector) = (File::options().read(true).write(true).open(device)?, [0; RECORD_BYTES]);
    file.read_exact_at(&mut sector, 0)?;
    Ok((file, Header::decode(&sector)?))
}
