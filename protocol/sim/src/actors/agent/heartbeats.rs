//! The simulated agent's heartbeats. Each is a task that sends its result to the main loop.

use super::Agent;
use crate::io::api;
use crate::io::storage::{self, Write};
use crate::journal::Event;
use crate::state::agent::Input;
use crate::state::api_objects::Findings;
use crate::world::World;
use sbd_protocol::mailbox::Mail;
use sbd_protocol::node::{RESET_NOTICE, RoundFailed, Witness};
use sbd_protocol::remediation::MIN_KUBELET_WAIT;
use sbd_protocol::{BootId, LeasePromise, LeaseRecord, Promise, Time, record};
use std::time::Duration;

impl Agent {
    /// Writes the promise to the slot, reads the mailbox, and sends the result to the main loop.
    pub(super) async fn device_heartbeat(self, promise: Promise) {
        let (process, seat, stamp) = (&self.process, promise.seat, promise.stamp);
        let heartbeat = async {
            storage::write(process, self.node, Write::Promise(promise)).await?;
            storage::read(process, self.node, |disks| disks.slot(seat).borrow().mail).await
        };
        self.send(Input::HeartbeatEnded(Witness::Device, stamp, heartbeat.await));
    }

    /// Writes the promise to the Lease, and sends the result to the main loop.
    pub(super) async fn lease_heartbeat(self, record: LeaseRecord, limit: Duration) {
        let (process, node) = (&self.process, self.node);
        let result = self.write_lease(record.encode(), process.now() + limit).await;
        if result.is_err() && process.api.is_overloaded() {
            process.record(node, Event::Throttled);
            process.machines[node].borrow_mut().history.reachability.note_overload(process.now());
            self.send(Input::Overload);
        }
        self.send(Input::HeartbeatEnded(Witness::Lease, record.promise.promise.stamp, result));
    }

    /// Announces a reset with the heartbeat that is about to be sent, and withdraws that if the agent runs on.
    pub(super) fn announce_reset(&self, record: &LeaseRecord) {
        let (agent, promise) = (self.clone(), record.encode());
        self.state.is_resetting.set(true);
        self.process.spawn(async move {
            let process = &agent.process;
            process.executor.sleep(RESET_NOTICE).await;
            agent.state.is_resetting.set(false);
            let deadline = process.now() + MIN_KUBELET_WAIT;
            while process.now() < deadline && agent.write_lease(promise.clone(), deadline).await.is_err() {
                process.executor.sleep(Duration::from_millis(200)).await;
            }
        });
    }

    /// Retries the compare-and-swap after a conflict or a hang, until `deadline`. Returns the Lease's order.
    async fn write_lease(&self, promise: String, deadline: Time) -> Result<Option<Mail>, RoundFailed> {
        let (process, node) = (&self.process, self.node);
        while process.now() < deadline {
            let (promise, version) = (promise.clone(), self.state.lease_version.get());
            let findings = self.state.findings.borrow().clone();
            let is_shutting_down =
                !self.state.is_first_release && process.machines[node].borrow().shutdown.response.is_some();
            let is_resetting = self.state.is_resetting.get();
            let reply = api::write(process, move |world| {
                swap_promise(world, node, version, &promise, findings, is_shutting_down, is_resetting)
            })
            .await;
            // The real agent repeats a request that has no answer over another connection.
            if reply.is_err() && process.api.is_hung() {
                continue;
            }
            if let Some(order) = reply?.filter(|_| process.now() < deadline) {
                self.state.lease_version.set(version + 1);
                return Ok(order.map(Mail::Order));
            }
            // There was a conflict, or the reply came too late. Read the Lease's version, and try again.
            let objects = api::get(process, node).await?;
            objects.lease.value.as_ref().ok_or(RoundFailed)?;
            self.state.lease_version.set(objects.lease.version);
        }
        Err(RoundFailed)
    }
}

/// Puts the encoded promise on the Lease if that is still at `version`, and returns the Lease's order.
/// Returns `None` on a conflict, or if the Lease was deleted.
fn swap_promise(
    world: &World,
    node: usize,
    version: u64,
    promise: &str,
    findings: Findings,
    is_shutting_down: bool,
    is_resetting: bool,
) -> Option<Option<BootId>> {
    let current = world.objects(node);
    if current.lease.version != version || current.lease.value.is_none() {
        return None;
    }
    drop(current);
    world.machines[node].borrow_mut().history.objects_changed_at = world.now();
    world.trace(node, || format!("Lease: {promise}"));
    world.edit_objects(node, |objects| {
        objects.is_shutting_down = is_shutting_down;
        let lease = objects.lease.edit().as_mut()?;
        let decoded = LeaseRecord::decode(promise).ok();
        let (on_lease, witnesses) = decoded.map(|record| (record.promise, record.witnesses)).unzip();
        (lease.promise, lease.findings) = (on_lease, findings);
        lease.witnesses = witnesses.unwrap_or_default().into();
        lease.is_refused_by_first_release =
            world.setup.peers.is_some() && record::decode::<LeasePromise>(promise).is_err();
        lease.is_resetting = is_resetting;
        Some(lease.order)
    })
}
