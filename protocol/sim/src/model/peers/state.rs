//! A state of the model, which is one boot with its witnesses and an observer, and how each move changes it.

use super::agent::Agent;
use super::limits::{Limits, MoveBudget, tick_of};
use super::moves::Move;
use super::observer::Observer;
use super::peer::PeerMachine;
use super::witnesses::{Round, Witnesses};
use sbd_protocol::node::{PeerOffer, Witness};
use sbd_protocol::peer::Message;
use sbd_protocol::{Promise, State::Armed};
use std::fmt;

/// This many rounds on every witness take a new agent to being armed, with its peers on its Lease.
const ROUNDS_TO_ARM: usize = 8;

#[derive(Clone, Hash)]
pub struct State {
    pub tick: u8,
    /// This is `None` once the boot has ended.
    pub agent: Option<Agent>,
    pub witnesses: Witnesses,
    /// Every machine, by its number. The node's own is the first.
    pub peers: Vec<PeerMachine>,
    pub observer: Observer,
    /// The datagram that the network keeps.
    pub kept: Option<Message>,
    pub budget: MoveBudget,
    /// Which of the offers is the current one.
    offer: usize,
}

impl State {
    /// Returns the state after arming without faults.
    pub fn new(limits: &Limits) -> Self {
        let peers: Vec<_> = (0..limits.machine_count()).map(PeerMachine::new).collect();
        let mut state = Self {
            tick: 0,
            agent: Some(Agent::new(&peers[0], limits.has_device)),
            witnesses: Witnesses::default(),
            peers,
            observer: Observer::default(),
            kept: None,
            budget: MoveBudget { device_writes: u8::MAX, lease_writes: u8::MAX, ..MoveBudget::default() },
            offer: 0,
        };
        state.offer_peers(limits);
        state.run_agent();
        let writes =
            [Witness::Lease, Witness::Device].map(|witness| [Move::Land(witness), Move::Succeed(witness)]);
        let exchanges = limits.offers[0].machines.iter().map(|&machine| Move::Exchange(machine));
        let round: Vec<_> = writes.into_iter().flatten().chain(exchanges).collect();
        let limits = &Limits { is_observer_slow: false, ..*limits };
        for step in round.repeat(ROUNDS_TO_ARM) {
            if state.allows(step, limits) {
                state.apply(step, limits);
            }
        }
        assert_eq!(state.witnesses.lease().promise.promise.state, Armed);
        assert_eq!(state.named_machines(), limits.offers[0].machines);
        assert_eq!(state.witnesses.named().drops_device, limits.offers[0].is_hyperconverged);
        Self { budget: limits.budget, ..state }
    }

    /// The machines of the peers that the Lease names.
    pub fn named_machines(&self) -> Vec<u8> {
        self.witnesses.named().peers.iter().map(PeerMachine::number_of).collect()
    }

    /// Returns whether `step` is possible in this state, and within the limits.
    pub fn allows(&self, step: Move, limits: &Limits) -> bool {
        // What follows the boot's end cannot make a proof false, so only time passes then.
        let Some(agent) = &self.agent else { return step == Move::Tick && self.tick < limits.last_tick };
        let (budget, is_active) = (&self.budget, self.tick < limits.last_tick);
        let round = |witness| &self.witnesses.of(witness).round;
        let writes_left = |witness| match witness {
            Witness::Device => budget.device_writes,
            Witness::Lease => budget.lease_writes,
        };
        let is_peer = |machine: u8| is_active && machine > 0 && self.peers[usize::from(machine)].is_running();
        let has_heartbeat = agent.heartbeat.is_some();
        let can_keep_question = || budget.kept_datagrams > 0 && self.observer.has_question(self.tick);
        match step {
            Move::Tick => is_active,
            Move::Land(witness) => {
                is_active && writes_left(witness) > 0 && matches!(round(witness), Round::Sent(_))
            }
            Move::Succeed(witness) => is_active && matches!(round(witness), Round::Landed),
            Move::Fail(witness) => {
                is_active && budget.failed_heartbeats > 0 && !matches!(round(witness), Round::Idle)
            }
            Move::LandLate(witness) => is_active && self.witnesses.of(witness).late_write.is_some(),
            Move::Exchange(machine) => is_peer(machine) && has_heartbeat,
            Move::Order(machine) => is_peer(machine) && has_heartbeat && budget.orders > 0,
            Move::KeepHeartbeat => is_active && has_heartbeat && budget.kept_datagrams > 0,
            Move::KeepAck(machine) => is_peer(machine) && has_heartbeat && budget.kept_datagrams > 0,
            Move::KeepQuestion => is_active && can_keep_question(),
            Move::KeepAnswer(machine) => is_peer(machine) && can_keep_question(),
            Move::ReplayRequest(machine) => {
                machine > 0 && matches!(self.kept, Some(Message::Heartbeat(_) | Message::Question(_)))
            }
            Move::ReplayReply => matches!(self.kept, Some(Message::Ack(_) | Message::Answer(_))),
            Move::Restart(machine) | Move::Reboot(machine) | Move::Die(machine) => {
                is_peer(machine) && budget.peer_faults > 0
            }
            Move::ChangeOffer => is_active && self.offer + 1 < limits.offers.len(),
            Move::Kill => is_active && budget.kills > 0,
            Move::ChangeRelease => is_active && budget.release_changes > 0,
            Move::BreakLockFile(_) => is_active && budget.lock_file_faults > 0,
            Move::ToggleMaintenance => is_active && budget.maintenance_toggles > 0,
            Move::ChangeSettings => is_active && budget.settings_changes > 0,
            Move::See(witness) => limits.is_observer_slow && (limits.has_device || witness == Witness::Lease),
            Move::Ask(machine) => {
                is_peer(machine) && budget.early_reads > 0 && self.observer.has_question(self.tick)
            }
            Move::ReadLease => {
                is_active && budget.early_reads > 0 && self.observer.is_lease_silent(self.tick)
            }
        }
    }

    /// Makes a move, which must be allowed. The agent then acts on what has happened.
    pub fn apply(&mut self, step: Move, limits: &Limits) {
        let tick = self.tick;
        self.spend(step);
        match step {
            Move::Tick => self.pass_tick(),
            Move::Land(witness) | Move::LandLate(witness) => {
                let land = if step == Move::Land(witness) { Witnesses::land } else { Witnesses::land_late };
                land(&mut self.witnesses, witness);
                if !limits.is_observer_slow {
                    self.observer.see(witness, &self.witnesses, tick);
                }
            }
            Move::Succeed(witness) | Move::Fail(witness) => {
                self.witnesses.abandon(witness);
                self.agent().end_round(witness, step == Move::Succeed(witness), tick);
            }
            Move::Exchange(machine) | Move::Order(machine) => {
                if let Some(Message::Ack(mut ack)) = self.send_heartbeat(machine) {
                    ack.is_ordered = step == Move::Order(machine);
                    self.deliver_reply(Some(Message::Ack(ack)));
                }
            }
            Move::KeepHeartbeat => self.kept = self.agent().heartbeat.map(Message::Heartbeat),
            Move::KeepAck(machine) => self.kept = self.send_heartbeat(machine),
            Move::KeepQuestion => {
                self.kept = self.observer.ask(&self.peers, tick).map(|(question, _)| question)
            }
            Move::KeepAnswer(machine) => self.kept = self.send_question(machine),
            Move::ReplayRequest(machine) => {
                let reply = self.kept.clone().and_then(|request| self.deliver_request(&request, machine));
                self.deliver_reply(reply);
            }
            Move::ReplayReply => self.deliver_reply(self.kept.clone()),
            Move::Restart(machine) => self.peers[usize::from(machine)].restart(tick),
            Move::Reboot(machine) => self.peers[usize::from(machine)].reboot(tick),
            Move::Die(machine) => self.peers[usize::from(machine)].die(tick),
            Move::ChangeOffer => {
                self.offer += 1;
                self.offer_peers(limits);
            }
            Move::Kill | Move::ChangeRelease => {
                Witness::ALL.into_iter().for_each(|witness| self.witnesses.abandon(witness));
                let agent = self.agent.as_mut().expect("the move was allowed");
                agent.is_first_release ^= step == Move::ChangeRelease;
                agent.restart(&self.peers[0], tick);
                self.offer_peers(limits);
            }
            Move::BreakLockFile(fault) => self.agent().lock_file_fault = Some(fault),
            Move::ToggleMaintenance | Move::ChangeSettings => {
                let agent = self.agent();
                agent.is_in_maintenance ^= step == Move::ToggleMaintenance;
                agent.has_longer_timeout ^= step == Move::ChangeSettings;
                agent.update_desired_state();
            }
            Move::See(witness) => self.observer.see(witness, &self.witnesses, tick),
            Move::Ask(machine) => {
                let answer = self.send_question(machine);
                self.deliver_reply(answer);
            }
            Move::ReadLease => self.observer.read_lease(&self.witnesses, tick),
        }
        self.run_agent();
    }

    fn spend(&mut self, step: Move) {
        let budget = &mut self.budget;
        let left = match step {
            Move::Land(Witness::Device) => &mut budget.device_writes,
            Move::Land(Witness::Lease) => &mut budget.lease_writes,
            Move::Fail(_) => &mut budget.failed_heartbeats,
            Move::Order(_) => &mut budget.orders,
            Move::KeepHeartbeat | Move::KeepAck(_) | Move::KeepQuestion | Move::KeepAnswer(_) => {
                &mut budget.kept_datagrams
            }
            Move::Restart(_) | Move::Reboot(_) | Move::Die(_) => &mut budget.peer_faults,
            Move::Kill => &mut budget.kills,
            Move::ChangeRelease => &mut budget.release_changes,
            Move::BreakLockFile(_) => &mut budget.lock_file_faults,
            Move::ToggleMaintenance => &mut budget.maintenance_toggles,
            Move::ChangeSettings => &mut budget.settings_changes,
            Move::Ask(_) | Move::ReadLease => &mut budget.early_reads,
            Move::Tick | Move::Succeed(_) | Move::LandLate(_) | Move::Exchange(_) | Move::See(_) => return,
            Move::ReplayRequest(_) | Move::ReplayReply | Move::ChangeOffer => return,
        };
        *left -= 1;
    }

    fn agent(&mut self) -> &mut Agent {
        self.agent.as_mut().expect("the move was allowed")
    }

    fn run_agent(&mut self) {
        if let Some(agent) = &mut self.agent {
            agent.run(&mut self.witnesses, self.tick);
        }
    }

    fn pass_tick(&mut self) {
        self.tick += 1;
        self.witnesses.pass_tick();
        if self.agent.take_if(|agent| agent.last_tick < self.tick).is_some() {
            // Clear all that no observer can see, so that the states of dead boots merge.
            (self.kept, self.budget, self.offer) = Default::default();
            self.witnesses.drop_writes();
        }
    }

    /// Offers the node the current boots of the current offer's machines.
    fn offer_peers(&mut self, limits: &Limits) {
        let (offer, tick) = (limits.offers[self.offer], self.tick);
        let peers = offer.machines.iter().map(|&machine| self.peers[usize::from(machine)].as_peer());
        let offer = PeerOffer::new(peers, offer.is_hyperconverged);
        self.agent().offer_peers(offer, tick);
    }

    /// Delivers the newest heartbeat, and returns the reply. Even a peer that it was not sent to may get it.
    fn send_heartbeat(&mut self, machine: u8) -> Option<Message> {
        let heartbeat = Message::Heartbeat(self.agent().heartbeat?);
        self.deliver_request(&heartbeat, machine)
    }

    /// Has the observer ask, and returns the reply of this peer.
    fn send_question(&mut self, machine: u8) -> Option<Message> {
        let (question, _) = self.observer.ask(&self.peers, self.tick)?;
        self.deliver_request(&question, machine)
    }

    fn deliver_request(&mut self, request: &Message, machine: u8) -> Option<Message> {
        let mut reply = self.peers[usize::from(machine)].reply(request, self.tick)?;
        // A peer tells the node what it has read in the slot. That matters only for taking the device back.
        if let (Message::Ack(ack), true) = (&mut reply, self.witnesses.named().drops_device) {
            ack.slot_stamp = self.witnesses.slot().map(|slot| slot.stamp);
        }
        Some(reply)
    }

    fn deliver_reply(&mut self, reply: Option<Message>) {
        match reply {
            Some(Message::Ack(ack)) => {
                let tick = self.tick;
                let agent = self.agent();
                agent.node.peer_acknowledged(&ack, agent.now(tick));
            }
            Some(Message::Answer(answer)) => self.observer.receive(&answer, self.tick),
            Some(Message::Heartbeat(_) | Message::Question(_)) | None => {}
        }
    }
}

impl fmt::Display for State {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let summarize = |promise: &Promise| (promise.state, tick_of(promise.stamp), promise.bound);
        write!(
            out,
            "tick {}, may run until tick {:?}, Lease {:?} with peers {:?}{}, slot {:?}",
            self.tick,
            self.agent.as_ref().map(|agent| agent.last_tick),
            summarize(&self.witnesses.lease().promise.promise),
            self.named_machines(),
            if self.witnesses.named().drops_device { " and no device" } else { "" },
            self.witnesses.slot().map(summarize),
        )
    }
}
