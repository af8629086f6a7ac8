//! Two SBD devices, so that a node can move from one to the other. Node `n` has slot `n` on both.

use super::link::{Fate, Health};
use crate::journal::Event;
use crate::world::{Process, World};
use crate::{millis, secs};
use sbd_protocol::device::{self, RECORD_BYTES, Record};
use sbd_protocol::mailbox::Mail;
use sbd_protocol::node::RoundFailed;
use sbd_protocol::observer::SlotReading;
use sbd_protocol::{Promise, Seat, Time};
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;
use uuid::Uuid;

/// The assumption allows 5 s, on a clock that may be 1% fast.
const LANDS_WITHIN: Duration = Duration::from_millis(4_940);

pub fn seat(device: u8, node: usize) -> Seat {
    Seat { device: Uuid::from_u128(u128::from(device) + 1), slot: node as u16 }
}

/// A slot's two sectors. Each is decoded once, when it lands, and not at every read.
#[derive(Clone)]
pub struct Slot {
    sector: Record,
    pub promise: SlotReading,
    pub mail: Option<Mail>,
    /// It was damaged, or a late write has put an older promise over a newer.
    pub is_spoiled: bool,
    pub changed_at: Time,
}

/// The first stands for no device, and stays blank.
#[derive(Clone)]
pub struct Disks([Vec<RefCell<Slot>>; 3]);

impl Disks {
    pub fn new(nodes: usize) -> Self {
        let sector = [0; RECORD_BYTES];
        let blank = |_| {
            let promise = device::decode_promise(&sector);
            Slot { sector, promise, mail: None, is_spoiled: false, changed_at: Time(0) }.into()
        };
        Self([(); 3].map(|()| (0..nodes).map(blank).collect()))
    }

    pub fn slot(&self, seat: Seat) -> &RefCell<Slot> {
        &self.0[seat.device.as_u128() as usize][usize::from(seat.slot)]
    }
}

pub fn corrupt(world: &World, seat: Seat) {
    let mut slot = world.disks.slot(seat).borrow_mut();
    slot.sector[128 + world.below(RECORD_BYTES - 128)] ^= 1 << world.below(8);
    slot.promise = device::decode_promise(&slot.sector);
    slot.is_spoiled = true;
}

#[derive(Clone)]
pub enum Write {
    Promise(Promise),
    Mail(Seat, Option<Mail>),
}

impl Write {
    fn land(&self, world: &World, is_late: bool) {
        match self {
            Self::Promise(promise) => {
                let node = promise.seat.slot.into();
                let mut slot = world.disks.slot(promise.seat).borrow_mut();
                let is_newest = |old: &Promise| old.boot == promise.boot && old.stamp < promise.stamp;
                slot.is_spoiled = is_late && (slot.is_spoiled || !slot.promise.as_ref().is_ok_and(is_newest));
                slot.sector = device::encode_promise(promise);
                slot.promise = device::decode_promise(&slot.sector);
                slot.changed_at = world.now();
                world.detail(node, || format!("slot: {:?} at {:?}", promise.state, promise.stamp));
                if is_late {
                    world.machines[node].borrow_mut().history.had_late_write = true;
                    world.record(node, Event::LateWrite);
                }
            }
            &Self::Mail(seat, mail) => {
                let sector = device::encode_mail(mail, seat.device, "observer");
                world.disks.slot(seat).borrow_mut().mail = device::decode_mail(&sector, seat.device);
                world.detail(seat.slot.into(), || format!("mailbox: {mail:?}"));
                if let Some(Mail::Order(_)) = mail {
                    world.record(seat.slot.into(), Event::Pill);
                }
            }
        }
    }
}

/// A direct write by a process on machine `from`. It hangs for as long as the link does.
pub async fn write(process: &Process, from: usize, write: Write) -> Result<(), RoundFailed> {
    let link = process.machines[from].borrow().storage.clone();
    process.travel().await;
    let fate = link.fate(process);
    match fate {
        Fate::Lost => return Err(RoundFailed),
        Fate::Late => {
            stray(process, from, write, fate);
            return Err(RoundFailed);
        }
        Fate::Hangs => {
            let own = stray(process, from, write.clone(), fate);
            link.outlast(process, &[Health::Hung]).await;
            own.set(Time(0));
        }
        Fate::Works | Fate::Unanswered => {}
    }
    if !process.machines[from].borrow().has_own_copy {
        write.land(process, false);
    }
    if let (Some(cache), Write::Promise(promise)) = (&process.machines[from].borrow().read_cache, write) {
        let mut slot = cache.slot(promise.seat).borrow_mut();
        slot.promise = Ok(promise);
    }
    for limit in process.machines[from].borrow_mut().strays.drain(..) {
        limit.set(limit.get().min(process.now() + LANDS_WITHIN));
    }
    if fate == Fate::Unanswered { Err(RoundFailed) } else { Ok(()) }
}

/// Lets a write land after it has failed, or after its writer has died.
fn stray(process: &Process, from: usize, write: Write, fate: Fate) -> Rc<Cell<Time>> {
    let limit = Rc::new(Cell::new(Time::NEVER));
    let mut machine = process.machines[from].borrow_mut();
    machine.strays.push(limit.clone());
    let (world, writer, link, own) =
        (process.world.clone(), process.pid, machine.storage.clone(), limit.clone());
    process.executor.spawn(process.nature, async move {
        link.outlast(&world, &[Health::Hung]).await;
        world.executor.sleep(millis(1) + world.up_to(secs(8))).await;
        let is_still_waited_for = fate == Fate::Hangs && world.executor.is_alive(writer);
        if world.now() < own.get() && !is_still_waited_for {
            write.land(&world, true);
        }
    });
    limit
}

/// A direct read by a process on machine `from`.
pub async fn read<T>(
    process: &Process,
    from: usize,
    read: impl FnOnce(&Disks) -> T,
) -> Result<T, RoundFailed> {
    let link = process.machines[from].borrow().storage.clone();
    let value = read(process.machines[from].borrow().read_cache.as_ref().unwrap_or(&process.disks));
    process.travel().await;
    match link.fate(process) {
        Fate::Works => {}
        // The answer that arrives is as old as the request.
        Fate::Hangs => link.outlast(process, &[Health::Hung]).await,
        _ => return Err(RoundFailed),
    }
    Ok(value)
}
