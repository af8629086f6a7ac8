//! [`Agent`], which is the state that the main thread's tasks share.

use crate::boot_note::BootHistory;
use crate::crash_loop::CrashLoopDetector;
use crate::hand_over::Standby;
use crate::metrics::Metrics;
use crate::options::Options;
use crate::peers::Peers;
use crate::watchdog_loop::Input;
use sbd_api::lease::{Finding, ResetNotice, Silences};
use sbd_protocol::BootId;
use sbd_service::Connection;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::{Arc, mpsc::Sender};

/// All of the tasks run on one thread, so the fields that change are cells and need no lock.
pub struct Agent {
    pub options: Options,
    pub boot: BootId,
    pub api: Connection,
    pub metrics: Arc<Metrics>,
    pub crash_loop: CrashLoopDetector,
    pub boot_history: BootHistory,
    pub peers: Peers,
    /// The resourceVersion of this node's Lease, as it was last seen.
    pub lease_version: RefCell<Option<String>>,
    /// Whether the last successful heartbeat to the Lease promised `Armed`.
    pub is_armed: Cell<bool>,
    /// What the next heartbeat to the Lease says about a reset.
    pub reset_notice: Cell<ResetNotice>,
    /// What the observer has found wrong with other nodes, such as a death or a stale slot, by slot.
    /// This is `None` unless this agent is an observer that can read the device.
    pub findings: RefCell<Option<BTreeMap<u16, Finding>>>,
    /// The nodes that the observer hears on no witness. This is `None` unless this agent is an observer.
    pub silences: RefCell<Option<Silences>>,
    /// The other agents on this node that wait for the lock file.
    pub standbys: RefCell<Vec<Standby>>,
    pub watchdog_loop: Sender<Input>,
}

impl Agent {
    /// Sends an input to the watchdog loop, without blocking.
    pub fn send(&self, input: Input) {
        // This fails only if the loop has ended, and then the process is about to exit.
        self.watchdog_loop.send(input).ok();
    }

    /// Stores the observer's findings, for the next heartbeat to write on the Lease. If they have changed,
    /// this asks for that heartbeat to be sent early.
    pub fn publish_findings(&self, findings: Option<BTreeMap<u16, Finding>>) {
        let old = self.findings.replace(findings);
        if old != *self.findings.borrow() {
            self.send(Input::FindingsChanged);
        }
    }

    /// Does the same for the silent nodes. Only a change in which nodes they are asks for an early heartbeat.
    pub fn publish_silences(&self, silences: Option<Silences>) {
        let names = |silences: &Option<Silences>| {
            silences.iter().flat_map(|silences| silences.nodes.keys().cloned()).collect::<Vec<_>>()
        };
        if names(&self.silences.replace(silences)) != names(&self.silences.borrow()) {
            self.send(Input::FindingsChanged);
        }
    }
}
