//! Stands in for one node's agent, in a cluster that is too large for real ones.
//!
//! A stand-in sends an agent's heartbeats: to its Lease, to its slot on the SBD device, and to any peers. It
//! arms as an agent does, once an observer has greeted it. It has no watchdog, obeys no order, watches nothing,
//! and cannot be an observer.

use std::fs::File;
use std::net::UdpSocket;
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use sbd_api::AgentReason;
use sbd_api::lease::{Annotation, Assignment, Report};
use sbd_protocol::device::{self, Header, RECORD_BYTES};
use sbd_protocol::mailbox::Mail;
use sbd_protocol::peer::{Heartbeat, Key, Message};
use sbd_protocol::{BootId, LeasePromise, LeaseRecord, Promise, Seat, State, Time, record};
use serde_json::{Value, json};

use super::ApiClient;
use super::machine::now;

/// What the stand-ins copy from a real agent that is armed, so that their heartbeats have the same content.
pub struct Model {
    /// It gives the device, the bound and the witnesses.
    pub record: LeaseRecord,
    pub report: Value,
    /// The key for datagrams, if the agent relies on peers.
    pub key: Option<Key>,
    pub lease_interval: Duration,
}

pub struct StandIn {
    node: String,
    /// This is `None` while the node is off.
    boot: Mutex<Option<Boot>>,
}

struct Boot {
    id: BootId,
    slot: Option<u16>,
    state: State,
    /// The stamp of the last heartbeat on the device.
    device_stamp: Option<Time>,
    /// The state in the last heartbeat on the Lease, and whether that quoted a heartbeat on the device.
    announced: Option<(State, bool)>,
    lease_due: Instant,
}

impl StandIn {
    pub fn new(node: &str) -> Self {
        Self { node: node.into(), boot: Mutex::default() }
    }

    pub fn boot(&self, id: BootId) {
        let (state, lease_due) = (State::Unarmed, Instant::now());
        *self.boot.lock() =
            Some(Boot { id, slot: None, state, device_stamp: None, announced: None, lease_due });
    }

    pub fn power_off(&self) -> Result<()> {
        self.boot.lock().take().map(drop).context("the node is already off")
    }

    /// Sends a heartbeat to the Lease if there is news, or if one is due. The next is due at `next_turn`.
    /// Returns whether the Lease says that the node is armed.
    pub fn write_lease(&self, api: &ApiClient, model: &Model, next_turn: Instant) -> Result<bool> {
        let path = super::lease_path(&self.node);
        if self.boot.lock().as_ref().is_some_and(|boot| boot.slot.is_none()) {
            let slot = read_slot(&api.get(&path)?)?;
            self.boot.lock().iter_mut().for_each(|boot| boot.slot = Some(slot));
        }
        let heartbeat = {
            let boot = self.boot.lock();
            let Some(boot) = boot.as_ref() else { return Ok(false) };
            if boot.announced == Some((boot.state, boot.device_stamp.is_some()))
                && Instant::now() < boot.lease_due
            {
                return Ok(boot.state == State::Armed);
            }
            let promise = self.promise(boot, model).context("the node has no slot")?;
            LeasePromise { promise, device_stamp: boot.device_stamp }
        };
        let (id, state) = (heartbeat.promise.boot, heartbeat.promise.state);
        let announced = Some((state, heartbeat.device_stamp.is_some()));
        api.merge(&path, &lease_patch(heartbeat, model))?;
        if let Some(boot) = self.boot.lock().as_mut().filter(|boot| boot.id == id) {
            (boot.announced, boot.lease_due) = (announced, next_turn);
        }
        Ok(state == State::Armed)
    }

    /// Sends a heartbeat to the device, if it has the node's slot. An unarmed node arms if it finds a greeting.
    pub fn write_slot(&self, file: &File, header: Header, model: &Model) -> Result<()> {
        let mut boot = self.boot.lock();
        let Some(boot) = boot.as_mut() else { return Ok(()) };
        let Some(promise) = self.promise(boot, model).filter(|promise| promise.seat.slot < header.slots)
        else {
            return Ok(());
        };
        file.write_all_at(&device::encode_promise(&promise), header.slot_offset(promise.seat.slot) as u64)?;
        boot.device_stamp = Some(promise.stamp);
        if boot.state == State::Unarmed {
            let mut mailbox = [0; RECORD_BYTES];
            file.read_exact_at(&mut mailbox, header.mailbox_offset(promise.seat.slot) as u64)?;
            if device::decode_mail(&mailbox, header.device) == Some(Mail::Greeting(boot.id)) {
                boot.state = State::Armed;
            }
        }
        Ok(())
    }

    /// Sends a heartbeat to each of the model's peers. Nothing reads their acknowledgements.
    pub fn send_to_peers(&self, socket: &UdpSocket, model: &Model) -> Result<()> {
        let boot = self.boot.lock();
        let Some((boot, key)) = boot.as_ref().zip(model.key.as_ref()) else { return Ok(()) };
        let datagram = key.seal(&Message::Heartbeat(Heartbeat { boot: boot.id, stamp: stamp() }));
        for peer in &model.record.witnesses.peers {
            socket.send_to(&datagram, peer.address)?;
        }
        Ok(())
    }

    /// Returns a promise with a new stamp, or `None` if the node has no slot yet.
    fn promise(&self, boot: &Boot, model: &Model) -> Option<Promise> {
        let Promise { seat, bound, .. } = model.record.promise.promise;
        let seat = Seat { slot: boot.slot?, ..seat };
        Some(Promise {
            node: self.node.clone(),
            boot: boot.id,
            seat,
            stamp: stamp(),
            state: boot.state,
            bound,
        })
    }
}

/// Reads the clock that all the stand-ins share. Like a node's, it has run for a while before the agent starts.
fn stamp() -> Time {
    static BEGUN: LazyLock<Instant> = LazyLock::new(Instant::now);
    Time::default() + Duration::from_hours(1) + BEGUN.elapsed()
}

fn read_slot(lease: &Value) -> Result<u16> {
    let text =
        lease["metadata"]["annotations"][Assignment::KEY].as_str().context("there is no assignment")?;
    Ok(record::decode::<Assignment>(text)?.slot)
}

fn lease_patch(heartbeat: LeasePromise, model: &Model) -> Value {
    let (boot, mut report, mut witnesses) =
        (heartbeat.promise.boot, model.report.clone(), model.record.witnesses.clone());
    if heartbeat.promise.state == State::Unarmed {
        (report["reason"], witnesses) = (AgentReason::AwaitingObserver.as_str().into(), Default::default());
    }
    let promise = LeaseRecord::new(heartbeat, witnesses).encode();
    json!({
        "metadata": {"annotations": {LeasePromise::KEY: promise, Report::KEY: report.to_string()}},
        "spec": {"holderIdentity": boot, "renewTime": now()},
    })
}
