//! An observer, which runs inside an agent: a [`Monitor`] for each node, mail, and evidence.

use crate::check;
use crate::io::api;
use crate::io::storage::{self, Write};
use crate::journal::Event;
use crate::millis;
use crate::state::api_objects::ApiObjects;
use crate::world::Process;
use sbd_protocol::mailbox::{self, Mail};
use sbd_protocol::observer::{DirectRead, Freshness, Monitor, Proof};
use sbd_protocol::remediation::{Origin, RemediationFacts};
use sbd_protocol::{BootId, Seat, Time};
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

const TICK: Duration = Duration::from_millis(500);

/// What is known of one node.
#[derive(Default)]
struct Ward {
    monitor: Monitor,
    cached: Option<Rc<ApiObjects>>,
    /// The seat that the monitor's slot was read from.
    seat: Option<Seat>,
    /// The proof that the checkers have been told of.
    proof: Option<BootId>,
    is_reading_lease: bool,
    is_mailing: bool,
    is_reporting: bool,
}

impl Ward {
    fn named_seat(&self) -> Option<Seat> {
        self.monitor.detector().lease().map(|lease| lease.promise.seat)
    }

    fn wanted_mail(
        &self,
        observer: &str,
        objects: &ApiObjects,
        mailbox: Option<Mail>,
    ) -> Option<Option<Mail>> {
        let lease = objects.lease.value.as_ref()?;
        let promise = &lease.promise.as_ref().filter(|it| Some(it.promise.seat) == self.seat)?.promise;
        let slot = self.monitor.detector().slot().filter(|_| !self.monitor.is_slot_distrusted());
        Some(mailbox::desired_content(observer, promise, lease.order, slot, mailbox))
            .filter(|wanted| *wanted != mailbox)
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
    fn watched(self: &Rc<Self>, node: usize, objects: Rc<ApiObjects>) {
        let mut ward = self.wards[node].borrow_mut();
        ward.monitor.saw_lease(objects.promise(), self.process.local_now());
        ward.cached = Some(objects);
        self.review(node, &mut ward);
    }

    async fn run(self: Rc<Self>) {
        loop {
            self.start_scan();
            for (node, ward) in self.wards.iter().enumerate() {
                self.review(node, &mut ward.borrow_mut());
            }
            self.process.executor.sleep(TICK).await;
        }
    }

    fn review(self: &Rc<Self>, node: usize, ward: &mut Ward) {
        let proof = ward.monitor.proof().map(Proof::boot);
        if let Some(boot) = proof.filter(|_| ward.proof != proof) {
            self.process.record(node, Event::Proved(boot));
            check::fenced_boot_ended::on_proof(&self.process, node, boot);
        }
        ward.proof = proof;
        if let Some(boot) = proof.filter(|_| !ward.is_reporting) {
            self.report(node, ward, boot);
        }
        let soon = self.process.local_now() + TICK;
        if let Some(due) = ward.monitor.due().filter(|&due| due < soon && !ward.is_reading_lease) {
            ward.is_reading_lease = true;
            self.process.spawn(self.clone().read_lease(node, due));
        }
    }

    fn start_scan(self: &Rc<Self>) {
        if !self.is_scanning.replace(true) {
            self.process.spawn(self.clone().scan());
        }
    }

    async fn scan(self: Rc<Self>) {
        let begun = self.process.local_now();
        let may_prove = self.wards.iter().any(|ward| ward.borrow().monitor.awaits_slot());
        let seats =
            self.wards.iter().enumerate().filter_map(|(node, it)| Some((node, it.borrow().named_seat()?)));
        let read = storage::read(&self.process, self.host, |disks| {
            let read = |(node, seat)| {
                let slot = disks.slot(seat).borrow();
                (node, seat, slot.promise.clone(), slot.mail)
            };
            seats.map(read).collect::<Vec<_>>()
        });
        let slots = read.await.unwrap_or_default();
        self.dawdle(self.process.fault_rates.get().stall / if may_prove { 1 } else { 20 }).await;
        for (node, seat, value, mailbox) in slots {
            let mut ward = self.wards[node].borrow_mut();
            if ward.seat.replace(seat) != Some(seat) {
                ward.monitor.forget_slot();
            }
            ward.monitor.saw_slot(DirectRead { begun, ended: self.process.local_now(), value });
            let wanted =
                ward.cached.as_ref().and_then(|cached| ward.wanted_mail(&self.name, cached, mailbox));
            if wanted.is_some() && !std::mem::replace(&mut ward.is_mailing, true) {
                self.process.spawn(self.clone().mail(node, seat, mailbox));
            }
        }
        self.conclude();
        self.is_scanning.set(false);
    }

    /// O4.
    fn conclude(self: &Rc<Self>) {
        let mut wards: Vec<_> = self.wards.iter().map(RefCell::borrow_mut).collect();
        let freshness =
            Freshness::of(wards.iter().enumerate().map(|(node, ward)| (&ward.monitor, node == self.host)));
        for (node, ward) in wards.iter_mut().enumerate() {
            ward.monitor.conclude(&freshness);
            self.review(node, ward);
        }
    }

    /// R2.
    async fn mail(self: Rc<Self>, node: usize, seat: Seat, mailbox: Option<Mail>) {
        if let Ok(objects) = api::get(&self.process, node).await {
            let wanted = self.wards[node].borrow().wanted_mail(&self.name, &objects, mailbox);
            if let Some(mail) = wanted {
                self.dawdle(self.process.fault_rates.get().stall).await;
                let _ = storage::write(&self.process, self.host, Write::Mail(seat, mail)).await;
            }
        }
        self.wards[node].borrow_mut().is_mailing = false;
    }

    /// O2.
    async fn read_lease(self: Rc<Self>, node: usize, due: Time) {
        let process = &self.process;
        process.executor.sleep_until(process.clock.true_time(due + millis(1))).await;
        let begun = process.local_now();
        let read = api::get(process, node).await;
        self.dawdle(process.fault_rates.get().stall).await;
        let mut ward = self.wards[node].borrow_mut();
        ward.is_reading_lease = false;
        let Ok(objects) = read else { return };
        ward.monitor.read_lease(DirectRead { begun, ended: process.local_now(), value: objects.promise() });
        if ward.monitor.awaits_slot() {
            self.start_scan();
        } else if ward.monitor.proof().is_some() {
            self.review(node, &mut ward);
        } else {
            process.count("proofs refused by a fresh read");
        }
    }

    async fn dawdle(&self, risk: u16) {
        if self.process.random.chance(risk) {
            let until = self.process.now() + self.process.random.up_to(self.process.setup.timeout * 2);
            check::allow_delay_until(&self.process, until);
            self.process.executor.sleep_until(until).await;
        }
    }

    /// Writes the evidence into one remediation of `boot` that lacks it, or opens one.
    fn report(self: &Rc<Self>, node: usize, ward: &mut Ward, boot: BootId) {
        let Some(cached) = &ward.cached else { return };
        let names_boot = |case: &RemediationFacts| {
            case.record.target.map(|target| target.boot).or(case.asked) == Some(boot)
        };
        let mut cases = cached
            .remediations
            .iter()
            .filter(|it| names_boot(&it.value) && !it.value.record.stage.is_final());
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
        let write = move |objects: &mut ApiObjects| match lacking {
            Some((id, version)) => {
                let case = objects.remediations.iter_mut().find(|case| case.value.id == id);
                if let Some(case) = case.and_then(|case| case.edit_at(version)) {
                    case.proof = Some(boot);
                }
            }
            None => drop(objects.create_remediation(id, Origin::Passive, Some(boot))),
        };
        ward.is_reporting = true;
        let observer = self.clone();
        self.process.spawn(async move {
            let _ = api::write(&observer.process, move |world| world.edit_objects(node, write)).await;
            observer.process.executor.sleep(millis(20)).await;
            observer.wards[node].borrow_mut().is_reporting = false;
        });
    }
}
