//! An observer, which runs inside an agent: a [`Vigil`] for each node, mail, and evidence.

use crate::check;
use crate::journal::Event;
use crate::millis;
use crate::platform::api::{self, Objects};
use crate::platform::storage::{self, Write};
use crate::world::Process;
use sbd_protocol::mail::{self, Mail};
use sbd_protocol::node::RoundFailed;
use sbd_protocol::observer::{Fresh, Vigil};
use sbd_protocol::remedy::{Case, Origin};
use sbd_protocol::{BootId, Seat, Time};
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

const TICK: Duration = Duration::from_millis(500);

/// What is known of one node.
#[derive(Default)]
struct Ward {
    vigil: Vigil,
    cached: Option<Rc<Objects>>,
    /// The seat that the vigil's slot was read from.
    seat: Option<Seat>,
    proof: Option<BootId>,
    is_proving: bool,
    is_mailing: bool,
    is_reporting: bool,
}

impl Ward {
    fn named_seat(&self) -> Option<Seat> {
        self.vigil.lease().map(|lease| lease.promise.seat)
    }

    fn wanted_mail(&self, observer: &str, objects: &Objects, mailbox: Option<Mail>) -> Option<Option<Mail>> {
        let lease = objects.lease.value.as_ref()?;
        let promise = &lease.promise.as_ref().filter(|it| Some(it.promise.seat) == self.seat)?.promise;
        Some(mail::wanted(observer, promise, lease.order, self.vigil.slot(), mailbox))
            .filter(|it| *it != mailbox)
    }
}

struct Observer {
    process: Process,
    host: usize,
    name: String,
    wards: Vec<RefCell<Ward>>,
    is_scanning: Cell<bool>,
}

pub fn start(process: &Process, host: usize, name: String) {
    let wards = process.nodes().map(|_| RefCell::default()).collect();
    let observer =
        Rc::new(Observer { process: process.clone(), host, name, wards, is_scanning: false.into() });
    for node in process.nodes() {
        let observer = observer.clone();
        api::watch(process, node, move |objects| observer.watched(node, objects));
    }
    process.spawn(observer.run());
}

impl Observer {
    fn watched(self: &Rc<Self>, node: usize, objects: Rc<Objects>) {
        let mut ward = self.wards[node].borrow_mut();
        let promise = objects.promise();
        if ward.vigil.lease() != promise.as_ref() {
            ward.proof = None;
        }
        ward.vigil.saw_lease(promise, self.process.local_now());
        ward.cached = Some(objects);
        self.review(node, &mut ward);
    }

    async fn run(self: Rc<Self>) {
        loop {
            if !self.is_scanning.replace(true) {
                self.process.spawn(self.clone().scan());
            }
            for (node, ward) in self.wards.iter().enumerate() {
                self.review(node, &mut ward.borrow_mut());
            }
            self.process.executor.sleep(TICK).await;
        }
    }

    fn review(self: &Rc<Self>, node: usize, ward: &mut Ward) {
        match ward.proof {
            Some(boot) if !ward.is_reporting => self.report(node, ward, boot),
            None if !ward.is_proving => {
                let soon = self.process.local_now() + TICK;
                if let Some(prospect) = ward.vigil.prospect().ok().filter(|it| it.due < soon) {
                    ward.is_proving = true;
                    let observer = self.clone();
                    self.process.spawn(async move {
                        let _ = observer.prove(node, prospect.due, prospect.needs_slot).await;
                        observer.wards[node].borrow_mut().is_proving = false;
                    });
                }
            }
            _ => {}
        }
    }

    async fn scan(self: Rc<Self>) {
        let seats =
            self.wards.iter().enumerate().filter_map(|(node, it)| Some((node, it.borrow().named_seat()?)));
        let read = storage::read(&self.process, self.host, |disks| {
            let read = |(node, seat)| {
                let slot = disks.slot(seat).borrow();
                (node, seat, slot.promise.clone(), slot.mail)
            };
            seats.map(read).collect::<Vec<_>>()
        });
        for (node, seat, promise, mailbox) in read.await.unwrap_or_default() {
            let mut ward = self.wards[node].borrow_mut();
            if ward.seat.replace(seat) != Some(seat) {
                ward.vigil.forget_slot();
            }
            ward.vigil.saw_slot(promise, self.process.local_now());
            let wanted =
                ward.cached.as_ref().and_then(|cached| ward.wanted_mail(&self.name, cached, mailbox));
            if wanted.is_some() && !std::mem::replace(&mut ward.is_mailing, true) {
                self.process.spawn(self.clone().mail(node, seat, mailbox));
            }
        }
        self.dawdle(self.process.hazards.get().stall / 20).await;
        self.is_scanning.set(false);
    }

    /// R2.
    async fn mail(self: Rc<Self>, node: usize, seat: Seat, mailbox: Option<Mail>) {
        if let Ok(objects) = api::get(&self.process, node).await {
            let wanted = self.wards[node].borrow().wanted_mail(&self.name, &objects, mailbox);
            if let Some(mail) = wanted {
                self.dawdle(self.process.hazards.get().stall).await;
                let _ = storage::write(&self.process, self.host, Write::Mail(seat, mail)).await;
            }
        }
        self.wards[node].borrow_mut().is_mailing = false;
    }

    /// O2.
    async fn prove(self: &Rc<Self>, node: usize, due: Time, needs_slot: bool) -> Result<(), RoundFailed> {
        let process = &self.process;
        process.executor.sleep_until(process.clock.when(due + millis(1))).await;
        let lease = self.fresh(async { Ok(api::get(process, node).await?.promise()) }).await?;
        let slot = match lease.value.as_ref().map(|it| it.promise.seat).filter(|_| needs_slot) {
            Some(seat) => {
                let read =
                    storage::read(process, self.host, |disks| disks.slot(seat).borrow().promise.clone());
                Some(self.fresh(read).await?)
            }
            None => None,
        };
        let mut ward = self.wards[node].borrow_mut();
        match ward.vigil.prove(lease, slot) {
            Ok(proof) => {
                process.record(node, Event::Proved(proof.boot()));
                check::s1::proved(process, node, proof.boot());
                ward.proof = Some(proof.boot());
                self.review(node, &mut ward);
            }
            Err(_) => process.count("proofs refused by a fresh read"),
        }
        Ok(())
    }

    async fn fresh<T>(
        &self,
        read: impl Future<Output = Result<T, RoundFailed>>,
    ) -> Result<Fresh<T>, RoundFailed> {
        let begun = self.process.local_now();
        let value = read.await?;
        self.dawdle(self.process.hazards.get().stall).await;
        Ok(Fresh { begun, ended: self.process.local_now(), value })
    }

    async fn dawdle(&self, risk: u16) {
        if self.process.chance(risk) {
            let until = self.process.now() + self.process.up_to(self.process.setup.timeout * 2);
            check::disturb(&self.process, until);
            self.process.executor.sleep_until(until).await;
        }
    }

    /// Writes the evidence into one remediation of `boot` that lacks it, or opens one.
    fn report(self: &Rc<Self>, node: usize, ward: &mut Ward, boot: BootId) {
        let Some(cached) = &ward.cached else { return };
        let names_boot =
            |case: &Case| case.record.target.map(|target| target.boot).or(case.asked) == Some(boot);
        let mut cases =
            cached.cases.iter().filter(|it| names_boot(&it.value) && !it.value.record.stage.is_final());
        let may_open = self.process.setup.is_automatic
            && cases.clone().next().is_none()
            && cached
                .node
                .value
                .as_ref()
                .is_some_and(|it| it.boot == Some(boot) && !it.is_resting && !it.is_excluded);
        let lacking = cases.find(|case| case.value.proof.is_none()).map(|case| (case.value.id, case.version));
        if lacking.is_none() && !may_open {
            return;
        }
        let id = self.process.new_id();
        let write = move |objects: &mut Objects| match lacking {
            Some((id, version)) => {
                let case = objects.cases.iter_mut().find(|case| case.value.id == id);
                if let Some(case) = case.and_then(|case| case.edit_at(version)) {
                    case.proof = Some(boot);
                }
            }
            None => drop(objects.open(id, Origin::Passive, Some(boot))),
        };
        ward.is_reporting = true;
        let observer = self.clone();
        self.process.spawn(async move {
            let _ = api::call(&observer.process, move |world| world.stores[node].write(world, write)).await;
            observer.process.executor.sleep(millis(20)).await;
            observer.wards[node].borrow_mut().is_reporting = false;
        });
    }
}
