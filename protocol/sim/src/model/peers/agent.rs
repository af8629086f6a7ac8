//! The boot under test: its agent, its lock file, and how long it may still run.

use super::limits::{TICK, TIMEOUTS, tick_of, time_of};
use super::peer::PeerMachine;
use super::witnesses::Witnesses;
use crate::setup::seat_on_device;
use crate::{millis, secs};
use sbd_protocol::mailbox::Mail;
use sbd_protocol::node::{
    Action, Call, Checkpoint, DesiredState, Node, PeerOffer, Reply, RoundFailed, Witness,
};
use sbd_protocol::peer::Heartbeat;
use sbd_protocol::{
    BootId, Intervals, LeasePromise, LeaseRecord, Seat, Settings, Time, Timeouts, WitnessSet, record,
};
use std::rc::Rc;
use std::time::Duration;

/// The value of [`Agent::last_tick`] while the watchdog is stopped.
pub const FOR_EVER: u8 = u8::MAX;

/// What is wrong with the lock file. With any of these no checkpoint is stored, since one would repair the file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LockFileFault {
    /// Writes of the terms still work.
    SkipsCheckpoints,
    /// Writes of the terms fail, and have no effect.
    LosesWrites,
    /// Writes of the terms take effect, but are reported to have failed.
    ReportsFalseFailures,
}

#[derive(Clone, Hash)]
pub struct Agent {
    pub node: Node,
    /// The last tick at which the boot may still run.
    pub last_tick: u8,
    /// The newest heartbeat that was sent to the peers.
    pub heartbeat: Option<Heartbeat>,
    pub has_restarted: bool,
    /// An agent of the first release knows no peers, and stores and reads only the terms.
    pub is_first_release: bool,
    pub lock_file_fault: Option<LockFileFault>,
    pub is_in_maintenance: bool,
    pub has_longer_timeout: bool,
    /// The stamp of the boot's last heartbeat to any witness.
    last_stamp: Time,
    lock_file: Option<Rc<Checkpoint>>,
    boot: BootId,
    seat: Seat,
}

impl Agent {
    pub fn new(own: &PeerMachine, has_device: bool) -> Self {
        let seat = if has_device { seat_on_device(0, 0) } else { Seat { device: Seat::NO_DEVICE, slot: 0 } };
        let mut agent = Self {
            node: Node::new(own.as_peer().node, own.boot(), None, time_of(0)),
            last_tick: FOR_EVER,
            heartbeat: None,
            has_restarted: false,
            is_first_release: false,
            lock_file_fault: None,
            is_in_maintenance: false,
            has_longer_timeout: false,
            last_stamp: Time::default(),
            lock_file: None,
            boot: own.boot(),
            seat,
        };
        agent.update_desired_state();
        agent
    }

    /// Within a tick, the clock advances by a nanosecond with each heartbeat.
    pub fn now(&self, tick: u8) -> Time {
        time_of(tick).max(self.last_stamp + Duration::from_nanos(1))
    }

    /// Replaces the agent with a new one, which reads the lock file as its release does.
    pub fn restart(&mut self, own: &PeerMachine, tick: u8) {
        self.has_restarted = true;
        let (name, now) = (own.as_peer().node, self.now(tick));
        let text = self.lock_file.as_ref().map(|stored| stored.encode()).unwrap_or_default();
        self.node = if self.is_first_release {
            Node::new(name, self.boot, record::decode(&text).ok(), now)
        } else {
            Node::from_checkpoint(name, self.boot, Checkpoint::decode(&text).ok(), now)
        };
        self.update_desired_state();
    }

    pub fn update_desired_state(&mut self) {
        // The node sends one heartbeat to the device and the peers in each tick. Each heartbeat on the Lease
        // follows the last at once, so that a whole change of the witness set fits into one tick.
        let pace = Intervals { device: TICK - millis(1), late: secs(1), lease_alone: Duration::ZERO };
        let settings = Settings {
            timeout: TIMEOUTS[usize::from(self.has_longer_timeout)],
            long: secs(1),
            pings_per_timeout: 2,
            pace,
            watchdog_path: String::new(),
            allow_softdog: false,
            reset_at_once: false,
        };
        self.node.set_desired_state(DesiredState::Join {
            seat: self.seat,
            settings,
            arm: !self.is_in_maintenance,
        });
    }

    pub fn offer_peers(&mut self, offer: PeerOffer, tick: u8) {
        if !self.is_first_release {
            self.node.offer_peers(offer, self.now(tick));
        }
    }

    pub fn end_round(&mut self, witness: Witness, has_succeeded: bool, tick: u8) {
        // The mailbox always holds a greeting, so that the node may arm.
        let mail = (witness == Witness::Device).then_some(Mail::Greeting(self.boot));
        let result = if has_succeeded { Ok(mail) } else { Err(RoundFailed) };
        self.node.round_ended(witness, result, self.now(tick));
    }

    /// Does all that the protocol asks for, until it has to wait.
    pub fn run(&mut self, witnesses: &mut Witnesses, tick: u8) {
        loop {
            if let Some(deadline) = self.node.deadline() {
                self.last_tick = self.last_tick.max(tick_of(deadline));
            }
            if let Some(round) = self.node.begin_peer_round(self.now(tick)) {
                (self.heartbeat, self.last_stamp) = (Some(round.heartbeat), round.heartbeat.stamp);
            }
            let now = self.now(tick);
            match self.node.poll(now) {
                Action::Call(call) => {
                    let reply = self.make_call(&call, tick);
                    self.node.finish(&call, reply, now);
                }
                Action::DeviceRound(promise) => {
                    self.last_stamp = promise.stamp;
                    let write = LeasePromise { promise, device_stamp: None };
                    witnesses.send(Witness::Device, LeaseRecord::new(write, WitnessSet::default()));
                }
                Action::LeaseRound(write) => {
                    self.last_stamp = write.promise.stamp;
                    witnesses.send(Witness::Lease, self.node.lease_record(write));
                }
                Action::Sleep(_) | Action::Exit => break,
            }
        }
        if !self.is_first_release
            && self.lock_file_fault.is_none()
            && let Some(checkpoint) = self.node.checkpoint()
        {
            self.lock_file = Some(Rc::new(checkpoint));
        }
    }

    fn make_call(&mut self, call: &Call, tick: u8) -> Reply {
        match call {
            Call::Arm(settings) => {
                self.last_tick = tick;
                return Reply::Armed(Timeouts::ideal(settings));
            }
            Call::WriteTerms(terms) => {
                if self.lock_file_fault != Some(LockFileFault::LosesWrites) {
                    let terms = terms.clone();
                    let stored =
                        if self.is_first_release { terms.into() } else { self.node.checkpoint_of(terms) };
                    self.lock_file = Some(Rc::new(stored));
                }
                if self.lock_file_fault.is_some_and(|fault| fault != LockFileFault::SkipsCheckpoints) {
                    return Reply::Failed;
                }
            }
            Call::EraseTerms => self.lock_file = None,
            Call::Disarm => self.last_tick = FOR_EVER,
            // Only a node that obeys an order closes its watchdog here, which then fires within a second.
            Call::Close => self.last_tick = tick,
            Call::Reopen(_) | Call::Ping { .. } | Call::ReadTimeout | Call::Reset => {}
        }
        Reply::Done
    }
}
