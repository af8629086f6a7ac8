//! The simulated agent's system calls on the watchdog and the lock file, which fail at random.

use super::Agent;
use crate::actors::machine;
use crate::journal::{EndCause, Event};
use sbd_protocol::node::{Call, Checkpoint, Node, Reply};
use sbd_protocol::{Terms, Time};

impl Agent {
    /// Replaces the lock file's contents. That fails at random, which excuses no reset.
    pub(super) fn store_checkpoint(&self, checkpoint: Checkpoint) {
        let is_failing = self.process.machines[self.node].borrow().is_lock_file_failing;
        if !is_failing && !self.process.random.chance(self.process.fault_rates.get().failed_call) {
            self.process.machines[self.node].borrow_mut().lock_file = Some(checkpoint);
            self.state.is_checkpoint_behind.set(false);
        }
    }

    /// Stops a watchdog that an earlier agent left running for a shutdown, if there is one.
    pub(super) fn stop_leftover_watchdog(&self) {
        if self.process.machines[self.node].borrow().history.shutdown_allowed_until.is_some() {
            self.process.with_watchdog(self.node, |watchdog, _| watchdog.magic_close());
        }
    }

    /// Makes a system call that fails at random. A call that fails may still have taken effect.
    pub(super) fn call_or_fail(&self, protocol: &Node, call: &Call) -> Reply {
        let (world, node) = (&self.process.world, self.node);
        let is_ping = matches!(call, Call::Ping { .. });
        let rate = world.fault_rates.get().failed_call;
        let reply = if world.random.chance(if is_ping { rate.div_ceil(20) } else { rate }) {
            world.machines[node].borrow_mut().history.impair_until(world.now());
            let may_take_effect = matches!(call, Call::WriteTerms(_) | Call::EraseTerms | Call::Close);
            if (may_take_effect || is_ping) && world.random.chance(500) {
                self.apply_call(protocol, call);
            } else if matches!(call, Call::Reopen(_)) && world.random.chance(500) {
                // The watchdog was opened, and closed again when a later check failed.
                self.apply_call(protocol, call);
                self.apply_call(protocol, &Call::Close);
            }
            Reply::Failed
        } else if matches!(call, Call::WriteTerms(_)) && world.machines[node].borrow().is_lock_file_failing {
            world.machines[node].borrow_mut().history.impair_until(world.now());
            Reply::Failed
        } else if *call == Call::Reset && !world.setup.has_sysrq {
            Reply::Failed
        } else if self.cannot_find_watchdog(call) {
            world.machines[node].borrow_mut().history.impair_until(Time::NEVER);
            Reply::Failed
        } else {
            self.apply_call(protocol, call)
        };
        match (call, reply) {
            (Call::WriteTerms(terms), _) => self.record_terms(protocol.terms(), terms, reply),
            (Call::Reopen(_), Reply::Done) if self.state.is_first_release => {
                world.count("resumes by the first release")
            }
            (Call::Close, _) => world.machines[node].borrow_mut().history.closed_by = Some(self.process.pid),
            (_, Reply::Armed(_)) => {
                self.state.may_disarm.set(false);
                world.machines[node].borrow_mut().history.shutdown_allowed_until = None;
            }
            _ => {}
        }
        if is_ping && reply == Reply::Done {
            world.trace(node, || format!("{call:?}"));
        } else {
            world.record(node, Event::Called(call.clone(), reply));
        }
        if (call, reply) == (&Call::Reset, Reply::Done) {
            machine::reset(world, node, EndCause::Sysrq);
        }
        reply
    }

    /// Whether this is the first release, and it tries to open a device file that a later one has hidden.
    fn cannot_find_watchdog(&self, call: &Call) -> bool {
        self.state.is_first_release
            && matches!(call, Call::Arm(_) | Call::Reopen(_))
            && self.process.machines[self.node].borrow().shutdown.is_watchdog_hidden
    }

    /// Tells the checkers which terms the node is held to after this write.
    fn record_terms(&self, old: Option<&Terms>, new: &Terms, reply: Reply) {
        let old = old.unwrap_or(new);
        if reply == Reply::Done && new.bound() != old.bound() {
            self.process.count(if new.bound() > old.bound() {
                "bounds lengthened"
            } else {
                "bounds shortened"
            });
        }
        let keeps_old = reply == Reply::Failed && old.settings.timeout < new.settings.timeout;
        let terms = if keeps_old { old } else { new };
        self.process.machines[self.node].borrow_mut().history.terms = Some(terms.clone());
    }

    /// Applies a system call to the lock file or the watchdog. The caller carries out a reset.
    fn apply_call(&self, protocol: &Node, call: &Call) -> Reply {
        let (world, node) = (&self.process.world, self.node);
        if let Call::WriteTerms(terms) = call.clone() {
            let stored =
                if self.state.is_first_release { terms.into() } else { protocol.checkpoint_of(terms) };
            world.machines[node].borrow_mut().lock_file = Some(stored);
        } else if *call == Call::EraseTerms {
            world.machines[node].borrow_mut().lock_file = None;
        }
        world.with_watchdog(node, |watchdog, now| {
            match call {
                Call::Arm(settings) => return Reply::Armed(watchdog.arm(settings.long, now)),
                Call::Reopen(_) => watchdog.open(now),
                Call::WriteTerms(_) | Call::EraseTerms | Call::Reset => {}
                Call::Ping { .. } | Call::ReadTimeout | Call::Disarm | Call::Close if !watchdog.is_open => {
                    return Reply::Failed;
                }
                &Call::Ping { seconds, set: true } => {
                    return watchdog.set_timeout(seconds, now).map_or(Reply::Failed, |_| Reply::Done);
                }
                Call::Ping { .. } => watchdog.ping(now),
                Call::ReadTimeout => return Reply::Seconds(watchdog.seconds),
                Call::Disarm => watchdog.magic_close(),
                Call::Close => watchdog.close(now),
            }
            Reply::Done
        })
    }
}
