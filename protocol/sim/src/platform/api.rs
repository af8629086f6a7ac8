//! The Kubernetes API: one node's objects, calls on them, and watches.

use super::link::{Fate, Health};
use crate::executor::Signal;
use crate::secs;
use crate::setup::Setup;
use crate::world::{Process, World};
use sbd_protocol::node::{DesiredState, LEASE_DEADLINE, RoundFailed};
use sbd_protocol::observer::LeaseReading;
use sbd_protocol::remediation::{Facts, LeaseFacts, NodeFacts, Origin, RemediationFacts, Strikes, Target};
use sbd_protocol::{BootId, Time};
use std::cell::RefCell;
use std::rc::{Rc, Weak};
use uuid::Uuid;

/// An object and its `resourceVersion`.
#[derive(Clone, Debug, Default)]
pub struct Versioned<T> {
    pub value: T,
    pub version: u64,
}

impl<T> Versioned<T> {
    pub fn edit(&mut self) -> &mut T {
        self.version += 1;
        &mut self.value
    }

    /// Compare-and-swap.
    pub fn edit_at(&mut self, version: u64) -> Option<&mut T> {
        (self.version == version).then(|| self.edit())
    }
}

#[derive(Clone, Debug, Default)]
pub struct Lease {
    pub promise: LeaseReading,
    pub order: Option<BootId>,
    pub strikes: Strikes,
}

#[derive(Clone, Copy, Debug)]
pub struct Pod {
    pub uid: Uuid,
    pub is_condemned: bool,
}

#[derive(Clone, Debug)]
pub struct Objects {
    pub goal: DesiredState,
    pub cases: Vec<Versioned<RemediationFacts>>,
    pub pods: Vec<Pod>,
    pub node: Versioned<Option<NodeFacts>>,
    /// The type of the Node's unhealthy condition, while it has one.
    pub condition: &'static str,
    /// The remediations that Node Health Check has made.
    pub health_check_requests: Vec<Uuid>,
    /// Counts the renewals of the kubelet's Lease.
    pub renewal: u64,
    pub lease: Versioned<Option<Lease>>,
}

impl Objects {
    pub fn promise(&self) -> LeaseReading {
        self.lease.value.as_ref()?.promise.clone()
    }

    pub fn order(&self) -> Option<BootId> {
        self.lease.value.as_ref()?.order
    }

    pub fn target(&self) -> Option<Target> {
        let node = self.node.value.as_ref()?;
        Some(Target { node: node.uid, boot: node.boot? })
    }

    pub fn edit_node(&mut self, edit: impl FnOnce(&mut NodeFacts)) {
        if let Some(node) = self.node.edit() {
            edit(node);
        }
    }

    /// Creates a remediation. Both triggers name theirs after the Node and its boot.
    pub fn open(&mut self, id: Uuid, origin: Origin, asked: Option<BootId>) -> bool {
        let node = self.target().map(|target| target.node);
        let has_the_name = |case: &RemediationFacts| {
            case.origin != Origin::Request
                && case.asked == asked
                && case.record.target.is_none_or(|target| Some(target.node) == node)
        };
        let is_free = origin == Origin::Request || !self.cases.iter().any(|case| has_the_name(&case.value));
        if is_free {
            let case =
                RemediationFacts { id, origin, asked, timeout: secs(60), ..RemediationFacts::default() };
            self.cases.push(Versioned { value: case, version: 0 });
        }
        is_free
    }

    /// The facts as a cache gives them.
    pub fn facts(&self, begun: Time) -> Facts {
        Facts {
            is_fresh: false,
            begun,
            cases: self.cases.iter().map(|case| case.value.clone()).collect(),
            pods: None,
            node: self.node.value.clone(),
            renewal: Some(self.renewal),
            lease: self.lease.value.as_ref().map(|lease| LeaseFacts {
                promise: lease.promise.as_ref().map(|it| it.promise.clone()),
                order: lease.order,
                strikes: lease.strikes,
            }),
        }
    }
}

pub struct Store {
    objects: RefCell<Rc<Objects>>,
    watchers: RefCell<Vec<Weak<Signal>>>,
}

impl Store {
    pub fn new(setup: &Setup, node: usize) -> Self {
        let objects = Objects {
            goal: DesiredState::Join {
                seat: setup.seat(0, node),
                settings: setup.settings(setup.timeout),
                arm: true,
            },
            cases: Vec::new(),
            pods: Vec::new(),
            node: Versioned::default(),
            condition: "Ready",
            health_check_requests: Vec::new(),
            renewal: 0,
            lease: Versioned { value: Some(Lease::default()), version: 0 },
        };
        Self { objects: Rc::new(objects).into(), watchers: RefCell::default() }
    }

    pub fn read(&self) -> Rc<Objects> {
        self.objects.borrow().clone()
    }

    pub fn write<T>(&self, world: &World, write: impl FnOnce(&mut Objects) -> T) -> T {
        let result = write(Rc::make_mut(&mut self.objects.borrow_mut()));
        self.wake_watchers(world);
        result
    }

    pub fn wake_watchers(&self, world: &World) {
        let wake = |watcher: &Weak<Signal>| watcher.upgrade().map(|it| world.executor.notify(&it)).is_some();
        self.watchers.borrow_mut().retain(wake);
    }
}

/// One request. It may take effect although it fails, even after its caller has died.
pub async fn call<T>(
    process: &Process,
    request: impl FnOnce(&Rc<World>) -> T + 'static,
) -> Result<T, RoundFailed> {
    process.travel().await;
    match process.api.fate(process) {
        Fate::Works => {
            let answer = request(process);
            process.travel().await;
            return Ok(answer);
        }
        Fate::Lost => {}
        Fate::Unanswered => drop(request(process)),
        fate @ (Fate::Late | Fate::Hangs) => {
            if fate == Fate::Late {
                process.after(process.up_to(secs(10)), |world| drop(request(world)));
            }
            process.executor.sleep(LEASE_DEADLINE).await;
        }
    }
    Err(RoundFailed)
}

/// A request that admission webhooks see.
pub async fn write<T>(
    process: &Process,
    request: impl FnOnce(&Rc<World>) -> T + 'static,
) -> Result<T, RoundFailed> {
    if !process.write_delay.get().is_zero() {
        process.count("slow writes");
        process.executor.sleep(process.write_delay.get()).await;
    }
    call(process, request).await
}

/// A quorum read.
pub async fn get(process: &Process, node: usize) -> Result<Rc<Objects>, RoundFailed> {
    call(process, move |world| world.stores[node].read()).await
}

/// Calls `deliver` with the node's objects after they change. They may be old when they arrive.
pub fn watch(process: &Process, node: usize, mut deliver: impl FnMut(Rc<Objects>) + 'static) {
    let (process, changed) = (process.clone(), Rc::new(Signal::default()));
    process.stores[node].watchers.borrow_mut().push(Rc::downgrade(&changed));
    process.clone().spawn(async move {
        loop {
            process.api.outlast(&process, &[Health::Refusing, Health::Hung]).await;
            let objects = process.stores[node].read();
            process.travel().await;
            if process.chance(process.hazards.get().stale_watch) {
                let lag = process.up_to(process.setup.timeout * 2);
                crate::check::disturb(&process, process.now() + lag);
                process.executor.sleep(lag).await;
            }
            deliver(objects);
            process.executor.wait(&changed, Time::NEVER).await;
        }
    });
}
