//! Simulated direct reads and writes of the SBD devices, including writes that land late.

use crate::journal::Event;
use crate::state::disks::Disks;
use crate::state::link::{Health, Outcome};
use crate::world::{Process, World};
use crate::{millis, secs};
use sbd_protocol::device::{self, RECORD_BYTES};
use sbd_protocol::mailbox::Mail;
use sbd_protocol::node::RoundFailed;
use sbd_protocol::{Promise, Seat, Time};
use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

/// A failed write lands within this time of a later write from the same machine, or never.
/// The protocol assumes 5 s, on a clock that may be 1% fast.
const LANDS_WITHIN: Duration = Duration::from_millis(4_940);

/// Flips one bit in the part of the slot that the checksum covers, which follows ClusterLabs' 128 bytes.
pub fn corrupt(world: &World, seat: Seat) {
    let mut slot = world.disks.slot(seat).borrow_mut();
    slot.sector[128 + world.random.below(RECORD_BYTES - 128)] ^= 1 << world.random.below(8);
    slot.promise = device::decode_promise(&slot.sector);
    slot.is_damaged = true;
}

/// A write of one sector.
#[derive(Clone)]
pub enum Write {
    Promise(Promise),
    Mail(Seat, Option<Mail>),
}

impl Write {
    /// Applies the write to the device, through the real encoder and decoder.
    /// `is_late` says that the write had already failed, or its writer had died.
    fn land(&self, world: &World, is_late: bool) {
        match self {
            Self::Promise(promise) => {
                let node = promise.seat.slot.into();
                let mut slot = world.disks.slot(promise.seat).borrow_mut();
                let is_older = |old: &Promise| old.boot == promise.boot && old.stamp < promise.stamp;
                // A write on time repairs the slot. A late one damages it, unless it replaces an older
                // promise.
                slot.is_damaged = is_late && (slot.is_damaged || !slot.promise.as_ref().is_ok_and(is_older));
                slot.sector = device::encode_promise(promise);
                slot.promise = device::decode_promise(&slot.sector);
                slot.changed_at = world.now();
                world.trace(node, || format!("slot: {:?} at {:?}", promise.state, promise.stamp));
                if is_late {
                    world.machines[node].borrow_mut().history.had_late_write = true;
                    world.record(node, Event::LateWrite);
                }
            }
            &Self::Mail(seat, mail) => {
                let sector = device::encode_mail(mail, seat.device, "observer");
                world.disks.slot(seat).borrow_mut().mail = device::decode_mail(&sector, seat.device);
                world.trace(seat.slot.into(), || format!("mailbox: {mail:?}"));
                if let Some(Mail::Order(_)) = mail {
                    world.record(seat.slot.into(), Event::Pill);
                }
            }
        }
    }
}

/// Makes a direct write from the machine `host`. It hangs for as long as that machine's link does.
pub async fn write(process: &Process, host: usize, write: Write) -> Result<(), RoundFailed> {
    let machine = &process.machines[host];
    let link = machine.borrow().storage.clone();
    process.network_delay().await;
    let outcome = link.draw_outcome(&process.random);
    match outcome {
        Outcome::RequestLost => return Err(RoundFailed),
        Outcome::LandsLate => {
            schedule_late_write(process, host, write, outcome);
            return Err(RoundFailed);
        }
        Outcome::Hangs => {
            let late_write_deadline = schedule_late_write(process, host, write.clone(), outcome);
            link.wait_while(&process.executor, &[Health::Hung]).await;
            // The writer has survived the hang and its write lands below, so cancel the late copy.
            late_write_deadline.set(Time(0));
        }
        Outcome::Succeeds | Outcome::ReplyLost => {}
    }
    if !machine.borrow().loses_writes {
        let is_late = false;
        write.land(process, is_late);
    }
    if let (Some(cache), Write::Promise(promise)) = (&machine.borrow().read_cache, write) {
        let mut slot = cache.slot(promise.seat).borrow_mut();
        slot.promise = Ok(promise);
    }
    // This write limits how much longer the machine's earlier failed writes can still land.
    for deadline in machine.borrow_mut().late_write_deadlines.drain(..) {
        deadline.set(deadline.get().min(process.now() + LANDS_WITHIN));
    }
    if outcome == Outcome::ReplyLost { Err(RoundFailed) } else { Ok(()) }
}

/// Lets a write land after it has failed, or after its writer has died.
/// Returns the time after which it no longer can, which the caller may bring forward.
fn schedule_late_write(process: &Process, host: usize, write: Write, outcome: Outcome) -> Rc<Cell<Time>> {
    let deadline = Rc::new(Cell::new(Time::NEVER));
    let mut machine = process.machines[host].borrow_mut();
    machine.late_write_deadlines.push(deadline.clone());
    let (writer, link, lands_before) = (process.clone(), machine.storage.clone(), deadline.clone());
    process.executor.spawn(process.environment_pid, async move {
        link.wait_while(&writer.executor, &[Health::Hung]).await;
        writer.executor.sleep(millis(1) + writer.random.up_to(secs(8))).await;
        let writer_still_waits = outcome == Outcome::Hangs && writer.executor.is_alive(writer.pid);
        if writer.now() < lands_before.get() && !writer_still_waits {
            let is_late = true;
            write.land(&writer, is_late);
        }
    });
    deadline
}

/// Makes a direct read from the machine `host`. It returns what the device held when the read began.
pub async fn read<T>(
    process: &Process,
    host: usize,
    read: impl FnOnce(&Disks) -> T,
) -> Result<T, RoundFailed> {
    let link = process.machines[host].borrow().storage.clone();
    let value = read(process.machines[host].borrow().read_cache.as_ref().unwrap_or(&process.disks));
    process.network_delay().await;
    match link.draw_outcome(&process.random) {
        Outcome::Succeeds => {}
        Outcome::Hangs => link.wait_while(&process.executor, &[Health::Hung]).await,
        Outcome::RequestLost | Outcome::ReplyLost | Outcome::LandsLate => return Err(RoundFailed),
    }
    Ok(value)
}
