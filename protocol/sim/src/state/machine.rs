//! The state of one simulated machine: its boot, hardware, processes and active faults.

use super::agent::AgentState;
use super::clock::Clock;
use super::disks::Disks;
use super::history::History;
use super::link::Link;
use super::shutdown::ShutdownState;
use super::watchdog::Watchdog;
use crate::executor::{Notify, Pid};
use crate::setup::Setup;
use sbd_protocol::node::Checkpoint;
use sbd_protocol::remediation::WriteTarget;
use sbd_protocol::{BootId, Time};
use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;
use uuid::Uuid;

pub struct Machine {
    pub name: String,
    /// This is `None` while the machine is off.
    pub boot: Option<BootId>,
    pub clock: Clock,
    pub watchdog: Watchdog,
    /// Wakes the task that resets the machine when the watchdog fires.
    pub watchdog_fires_sooner: Rc<Notify>,
    /// What the agent's lock file holds. It passes through the encoder and decoder when an agent starts.
    pub lock_file: Option<Checkpoint>,
    pub is_lock_file_failing: bool,
    /// Whether the next agent to start is of the first release.
    pub uses_first_release: bool,
    pub shutdown: ShutdownState,
    /// The processes that are killed when the boot ends.
    pub processes: Vec<Pid>,
    pub agent: Option<Rc<AgentState>>,
    /// This is `None` until the kubelet has started and [`Setup::boot_id_lag`] has passed.
    pub kubelet: Option<Pid>,
    pub running_pods: Vec<Uuid>,
    /// Whether its kernel hangs.
    pub is_frozen: bool,
    /// Whether its writes to the storage report success without landing.
    pub loses_writes: bool,
    /// A stale copy of the storage that its reads return. Its own promises are written to the copy too.
    pub read_cache: Option<Disks>,
    /// Until when the API server refuses the operator's writes to each of this node's objects.
    pub operator_refused_until: BTreeMap<WriteTarget, Time>,
    pub kubelet_refused_until: Time,
    /// Its link to the storage.
    pub storage: Rc<Link>,
    /// Its link to the API.
    pub api: Rc<Link>,
    /// For each of its storage writes that may still land late, the time after which it cannot.
    pub late_write_deadlines: Vec<Rc<Cell<Time>>>,
    pub history: History,
}

impl Machine {
    /// Returns a machine that is powered off.
    pub fn new(setup: &Setup, node: usize) -> Self {
        Self {
            name: setup.node_name(node),
            boot: None,
            clock: Clock::TRUE,
            watchdog: Watchdog::new(setup.watchdog, Clock::TRUE),
            watchdog_fires_sooner: Rc::default(),
            lock_file: None,
            is_lock_file_failing: false,
            uses_first_release: false,
            shutdown: ShutdownState::default(),
            processes: Vec::new(),
            agent: None,
            kubelet: None,
            running_pods: Vec::new(),
            is_frozen: false,
            loses_writes: false,
            read_cache: None,
            operator_refused_until: BTreeMap::new(),
            kubelet_refused_until: Time(0),
            storage: Rc::default(),
            api: Rc::default(),
            late_write_deadlines: Vec::new(),
            history: History::default(),
        }
    }
}
