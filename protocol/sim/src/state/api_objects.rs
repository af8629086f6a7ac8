//! One node's objects in the simulated API server: its Node, Leases, pods and remediations.

use crate::executor::{Executor, Notify};
use crate::secs;
use crate::setup::Setup;
use sbd_protocol::node::{DesiredState, PeerOffer};
use sbd_protocol::observer::{Finding, LeaseReading};
use sbd_protocol::remediation::{
    Facts, LeaseFacts, NodeFacts, Origin, Pods, RemediationFacts, Strikes, Target,
};
use sbd_protocol::{BootId, Time, WitnessSet};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};
use uuid::Uuid;

/// An object and its `resourceVersion`.
#[derive(Clone, Debug, Default)]
pub struct Versioned<T> {
    pub value: T,
    pub version: u64,
}

impl<T> Versioned<T> {
    /// Advances the version, and returns the object to be changed.
    pub fn edit(&mut self) -> &mut T {
        self.version += 1;
        &mut self.value
    }

    /// Edits by compare-and-swap. Returns `None` if the object is no longer at `version`.
    pub fn edit_at(&mut self, version: u64) -> Option<&mut T> {
        (self.version == version).then(|| self.edit())
    }
}

/// The annotations on the agent's Lease.
#[derive(Clone, Debug, Default)]
pub struct Lease {
    pub promise: LeaseReading,
    /// The witnesses that the promise names.
    pub witnesses: Rc<WitnessSet>,
    /// Whether the first release's decoder refuses the promise.
    pub is_refused_by_first_release: bool,
    /// The boot that has been ordered to end.
    pub order: Option<BootId>,
    /// How many orders the node has had lately.
    pub strikes: Strikes,
    pub findings: Findings,
    /// Whether the agent announces that it is resetting the node.
    pub is_resetting: bool,
}

/// What an observer has found wrong with other nodes, by slot. This is `None` if the agent is no observer, or
/// cannot read the device.
pub type Findings = Option<BTreeMap<u16, Finding>>;

#[derive(Clone, Copy, Debug)]
pub struct Pod {
    pub uid: Uuid,
    /// Whether the pod has a deletion timestamp.
    pub is_terminating: bool,
}

impl Pod {
    pub fn deletion_progress(&self) -> Pods {
        if self.is_terminating { Pods::Terminating } else { Pods::Bound }
    }
}

/// Everything that the API server stores about one node.
#[derive(Clone, Debug)]
pub struct ApiObjects {
    /// What the config and the slot assignment ask of the agent.
    pub desired_state: DesiredState,
    /// The peers that the config's status offers.
    pub peer_offer: Option<Rc<PeerOffer>>,
    pub remediations: Vec<Versioned<RemediationFacts>>,
    pub pods: Vec<Pod>,
    pub node: Versioned<Option<NodeFacts>>,
    /// The type of the Node's unhealthy condition, while it has one. A Node that is NotReady has "Ready"
    /// here.
    pub condition: &'static str,
    /// The ids of the remediations that Node Health Check has created.
    pub health_check_requests: Vec<Uuid>,
    /// The boot whose reports all say `ShuttingDown`, because its shutdown gets no further.
    pub stuck_in_shutdown: Option<BootId>,
    /// Whether a fence agent cuts the node's power, and not a user's script.
    pub has_fence_agent: bool,
    /// How many times the kubelet has renewed its own Lease.
    pub kubelet_renewals: u64,
    /// The agent's Lease.
    pub lease: Versioned<Option<Lease>>,
    /// Whether the agent's last report has the reason `ShuttingDown`.
    pub is_shutting_down: bool,
}

impl ApiObjects {
    /// Returns the objects of a node that has an empty Lease, and no Node yet.
    pub fn new(setup: &Setup, node: usize) -> Self {
        Self {
            desired_state: DesiredState::Join {
                seat: setup.seat(0, node),
                settings: setup.settings(setup.timeout),
                arm: true,
            },
            peer_offer: None,
            remediations: Vec::new(),
            pods: Vec::new(),
            node: Versioned::default(),
            condition: "Ready",
            health_check_requests: Vec::new(),
            stuck_in_shutdown: None,
            has_fence_agent: false,
            kubelet_renewals: 0,
            lease: Versioned { value: Some(Lease::default()), version: 0 },
            is_shutting_down: false,
        }
    }

    /// Returns the promise on the agent's Lease.
    pub fn promise(&self) -> LeaseReading {
        self.lease.value.as_ref()?.promise.clone()
    }

    /// Returns the witnesses that the promise on the agent's Lease names.
    pub fn witnesses(&self) -> Rc<WitnessSet> {
        self.lease.value.as_ref().map_or_else(Rc::default, |lease| lease.witnesses.clone())
    }

    /// Returns the boot that the order on the agent's Lease names.
    pub fn order(&self) -> Option<BootId> {
        self.lease.value.as_ref()?.order
    }

    /// Returns the Node's UID and the boot id in its status.
    pub fn target(&self) -> Option<Target> {
        let node = self.node.value.as_ref()?;
        Some(Target { node: node.uid, boot: node.boot? })
    }

    /// Returns whether the boot that the Node shows has reported a shutdown.
    pub fn reports_shutdown(&self) -> bool {
        let boot = self.promise().map(|on_lease| on_lease.promise.boot);
        boot.is_some()
            && boot == self.target().map(|target| target.boot)
            && (self.is_shutting_down || self.stuck_in_shutdown == boot)
    }

    pub fn remediation(&self, id: Uuid) -> Option<&Versioned<RemediationFacts>> {
        self.remediations.iter().find(|remediation| remediation.value.id == id)
    }

    /// Changes the Node, if it exists.
    pub fn edit_node(&mut self, edit: impl FnOnce(&mut NodeFacts)) {
        if let Some(node) = self.node.edit() {
            edit(node);
        }
    }

    /// Creates a remediation of `boot`, and returns false if its name is taken. Observers and the operator
    /// name their remediations after the Node and its boot, so those can clash. A request has a unique name.
    pub fn create_remediation(&mut self, id: Uuid, origin: Origin, boot: Option<BootId>) -> bool {
        let node = self.target().map(|target| target.node);
        let has_same_name = |other: &Versioned<RemediationFacts>| {
            other.value.origin != Origin::Request
                && other.value.asked == boot
                && other.value.record.target.is_none_or(|target| Some(target.node) == node)
        };
        if origin != Origin::Request && self.remediations.iter().any(has_same_name) {
            return false;
        }
        let value = RemediationFacts { id, origin, asked: boot, timeout: secs(60), ..Default::default() };
        self.remediations.push(Versioned { value, version: 0 });
        true
    }

    /// Returns the facts as a read from the API server gives them.
    pub fn fresh_facts(&self, begun: Time) -> Facts {
        let pods = Some(self.pods.iter().map(Pod::deletion_progress).min().unwrap_or(Pods::Gone));
        Facts { is_fresh: true, pods, ..self.cached_facts(begun) }
    }

    /// Returns the facts as the operator's cache has them: not fresh, and without the pods.
    pub fn cached_facts(&self, begun: Time) -> Facts {
        Facts {
            is_fresh: false,
            begun,
            cases: self.remediations.iter().map(|remediation| remediation.value.clone()).collect(),
            pods: None,
            node: self.node.value.clone(),
            renewal: Some(self.kubelet_renewals),
            lease: self.lease.value.as_ref().map(|lease| LeaseFacts {
                promise: lease.promise.as_ref().map(|on_lease| on_lease.promise.clone()),
                order: lease.order,
                strikes: lease.strikes,
            }),
        }
    }
}

/// One node's objects and their watchers. A read returns a snapshot that later writes do not change.
pub struct Store {
    objects: RefCell<Rc<ApiObjects>>,
    watchers: RefCell<Vec<Weak<Notify>>>,
}

impl Store {
    pub fn new(setup: &Setup, node: usize) -> Self {
        Self { objects: Rc::new(ApiObjects::new(setup, node)).into(), watchers: RefCell::default() }
    }

    pub fn read(&self) -> Rc<ApiObjects> {
        self.objects.borrow().clone()
    }

    pub fn write<T>(&self, executor: &Executor, edit: impl FnOnce(&mut ApiObjects) -> T) -> T {
        let result = edit(Rc::make_mut(&mut self.objects.borrow_mut()));
        self.wake_watchers(executor);
        result
    }

    /// Returns a [`Notify`] that is notified after each write, until it is dropped.
    pub fn subscribe(&self) -> Rc<Notify> {
        let changed = Rc::default();
        self.watchers.borrow_mut().push(Rc::downgrade(&changed));
        changed
    }

    pub fn wake_watchers(&self, executor: &Executor) {
        self.watchers.borrow_mut().retain(|watcher| {
            let Some(changed) = watcher.upgrade() else { return false };
            executor.notify(&changed);
            true
        });
    }
}
