//! The simulated agent's main loop, which drives the protocol's [`Node`] as the real agent does.

use super::Agent;
use crate::check::{routine_resets, stays_armed};
use crate::state::agent::Input;
use crate::violation::Rule;
use crate::{millis, secs};
use sbd_protocol::Time;
use sbd_protocol::node::{Action, Call, DesiredState, Node, PeerOffer, Reply, Shutdown, Witness};
use std::time::Duration;

impl Agent {
    /// The main loop. It returns only if the protocol would make it spin, which is a violation.
    pub(super) async fn run(self, mut protocol: Node) {
        let (process, node) = (&self.process, self.node);
        loop {
            self.read_inbox(&mut protocol, process.local_now());
            if self.state.is_first_release {
                self.disarm_for_new_settings(&mut protocol);
            } else if let Some(checkpoint) = protocol.checkpoint()
                && process.machines[node].borrow().lock_file.as_ref() != Some(&checkpoint)
            {
                self.state.is_checkpoint_behind.set(true);
                let is_frequent = true;
                self.maybe_stall_or_die(is_frequent).await;
                self.store_checkpoint(checkpoint);
            }
            if !self.state.is_first_release && protocol.may_stop_leftover_watchdog() {
                self.stop_leftover_watchdog();
            }
            let now = process.local_now();
            stays_armed::note_reasons(process, node, &self.state);
            self.send_to_peers(&mut protocol, now);
            let action = protocol.poll(now);
            self.note_witnesses(&protocol);
            self.state.arming_status.set(protocol.status(now));
            let knows_of_shutdown = process.machines[node].borrow().shutdown.response.is_some();
            self.state.is_ready_for_shutdown.set(knows_of_shutdown && protocol.is_ready_for_shutdown());
            match action {
                Action::Call(call) => self.make_call(&mut protocol, &call).await,
                Action::DeviceRound(promise) => {
                    stays_armed::on_promise(process, node, &self.state, promise.state);
                    process.spawn(self.clone().device_heartbeat(promise))
                }
                Action::LeaseRound(promise) => {
                    stays_armed::on_promise(process, node, &self.state, promise.promise.state);
                    let record = protocol.lease_record(promise);
                    if protocol.may_announce_reset() && !self.state.is_first_release {
                        self.announce_reset(&record);
                    }
                    process.spawn(self.clone().lease_heartbeat(record, protocol.lease_round_limit()))
                }
                // The poll itself has made a heartbeat to the peers due.
                Action::Sleep(until) if until <= now && self.send_to_peers(&mut protocol, now) => {}
                Action::Sleep(until) if until <= now => {
                    let message = "the agent asks to sleep until a time that has passed";
                    return process.report_violation(Rule::Progress, self.node, message);
                }
                Action::Sleep(until) => {
                    process.executor.wait(&self.state.has_input, process.clock.true_time(until)).await
                }
                Action::Exit => {
                    routine_resets::on_agent_exit(process, node, &self.state);
                    self.exit(self.state.replaced_after.get().unwrap_or_default());
                    // The process is dead, so this task is never polled again.
                    process.executor.sleep_until(Time::NEVER).await;
                }
            }
        }
    }

    async fn make_call(&self, protocol: &mut Node, call: &Call) {
        let (process, is_frequent) = (&self.process, matches!(call, Call::Ping { set: false, .. }));
        self.maybe_stall_or_die(is_frequent).await;
        let reply = self.call_or_fail(protocol, call);
        let longest = match reply {
            Reply::Armed(timeouts) if !self.state.is_first_release => Some(
                process
                    .with_watchdog(self.node, |watchdog, now| watchdog.longest_exact_timeout(timeouts, now)),
            ),
            _ => None,
        };
        process.executor.sleep(Duration::from_micros(20)).await;
        self.maybe_stall_or_die(is_frequent).await;
        protocol.finish(call, reply, process.local_now());
        longest.into_iter().for_each(|seconds| protocol.set_longest_timeout(seconds));
    }

    fn read_inbox(&self, protocol: &mut Node, now: Time) {
        for input in self.state.inbox.borrow_mut().drain(..) {
            match input {
                Input::Watched(desired_state, order) => {
                    if matches!(desired_state, DesiredState::Join { .. }) {
                        protocol.obey_orders_while_unarmed(true);
                    }
                    self.state.desired_state.replace(desired_state.clone());
                    protocol.set_desired_state(desired_state);
                    if let Some(boot) = order {
                        protocol.read_order(boot);
                    }
                }
                Input::HeartbeatEnded(witness, stamp, result) => {
                    let history = &self.process.machines[self.node].borrow().history;
                    if result.is_ok() && (witness == Witness::Lease || history.relies_on_device()) {
                        self.state.heartbeat_stamp.update(|newest| newest.max(Some(stamp)));
                    }
                    protocol.round_ended(witness, result, now)
                }
                Input::PeersOffered(offer) => protocol.offer_peers(PeerOffer::clone(&offer), now),
                Input::Acknowledged(ack) => self.take_ack(protocol, &ack, now),
                Input::Overload => protocol.note_overload(now),
                Input::FindingsChanged => protocol.announce(),
                Input::Stop => protocol.stop(),
                Input::HandOver => protocol.hand_over(now),
                Input::Shutdown(response) => self.set_shutdown(protocol, response),
            }
        }
    }

    /// Hides the watchdog's device file for as long as the machine is shutting down, and tells the protocol.
    fn set_shutdown(&self, protocol: &mut Node, response: Option<Shutdown>) {
        self.process.trace(self.node, || format!("the agent's response to a shutdown is {response:?}"));
        let shutdown = &mut self.process.machines[self.node].borrow_mut().shutdown;
        shutdown.is_watchdog_hidden = response.is_some();
        (shutdown.response, shutdown.changed_at) = (response, self.process.now());
        if let Some(Shutdown::StayArmed(bound)) = response {
            self.state.shutdown_bound.set(Some(bound));
        }
        protocol.set_shutdown(response);
        protocol.announce();
    }

    /// Makes today's rules behave as those of the first release, which cannot change their terms while armed.
    fn disarm_for_new_settings(&self, protocol: &mut Node) {
        let mut desired_state = self.state.desired_state.borrow().clone();
        if let DesiredState::Join { settings, arm, .. } = &mut desired_state {
            *arm &= protocol.terms().is_none_or(|terms| terms.settings == *settings);
        }
        protocol.set_desired_state(desired_state);
    }

    /// At random, stalls the main loop or kills the process. One stall in three ends just before the watchdog
    /// fires, since that is the worst time. Checkpoints, and pings that set no timeout, are so frequent that
    /// they get a twentieth of the probability.
    async fn maybe_stall_or_die(&self, is_frequent: bool) {
        let (process, random) = (&self.process, &self.process.random);
        let rates = process.fault_rates.get();
        let happens = |rate: u16| random.chance(if is_frequent { rate.div_ceil(20) } else { rate });
        if happens(rates.stall) {
            let time_left = process.machines[self.node].borrow().watchdog.fires_at.since(process.now());
            let stall = match random.below(3) {
                0 => random.up_to(secs(1)),
                1 => random.up_to(process.setup.timeout * 3),
                _ => time_left.saturating_sub(millis(1)).min(process.setup.timeout),
            };
            self.record_stall(process.now() + stall);
            process.executor.sleep(stall).await;
        }
        if happens(rates.kill) {
            self.kill(random.up_to(random.pick(&[millis(300), secs(3), secs(40)])));
            process.executor.sleep_until(Time::NEVER).await;
        }
    }
}
