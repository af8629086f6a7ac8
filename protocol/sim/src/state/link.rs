//! A simulated network link from one machine to the storage or to the API, and how it fails.

use crate::executor::{Executor, Notify};
use crate::random::Random;
use sbd_protocol::Time;
use std::cell::{Cell, RefCell};
use std::rc::Rc;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Health {
    #[default]
    Up,
    /// Every call fails at once, and changes nothing.
    Refusing,
    /// The API answers every call with 429 Too Many Requests. Watches continue.
    Overloaded,
    /// No call gets an answer. A write may land later.
    Hung,
    /// Each call has a random [`Outcome`], other than hanging.
    Flaky,
}

/// What happens to one call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Succeeds,
    /// The call fails, and has no effect.
    RequestLost,
    /// The call takes effect, but reports failure.
    ReplyLost,
    /// The call reports failure, and takes effect later.
    LandsLate,
    Hangs,
}

#[derive(Default)]
pub struct Link {
    health: Cell<Health>,
    changed_at: Cell<Time>,
    /// The tasks that wait for the health to change.
    waiters: RefCell<Vec<Rc<Notify>>>,
}

impl Link {
    pub fn is_up(&self) -> bool {
        self.health.get() == Health::Up
    }

    pub fn is_hung(&self) -> bool {
        self.health.get() == Health::Hung
    }

    pub fn is_overloaded(&self) -> bool {
        self.health.get() == Health::Overloaded
    }

    /// Returns [`Time::NEVER`] if the link is not up.
    pub fn up_since(&self) -> Time {
        if self.is_up() { self.changed_at.get() } else { Time::NEVER }
    }

    pub fn set(&self, executor: &Executor, health: Health) {
        if self.health.replace(health) != health {
            self.changed_at.set(executor.now());
            self.waiters.take().iter().for_each(|waiter| executor.notify(waiter));
        }
    }

    /// Decides what happens to a call that is made now.
    pub fn draw_outcome(&self, random: &Random) -> Outcome {
        use Outcome::*;
        match self.health.get() {
            Health::Up => Succeeds,
            Health::Refusing | Health::Overloaded => RequestLost,
            Health::Hung => Hangs,
            Health::Flaky => random.pick(&[Succeeds, Succeeds, RequestLost, ReplyLost, LandsLate]),
        }
    }

    /// Waits for as long as the link's health is one of `states`.
    pub async fn wait_while(&self, executor: &Executor, states: &[Health]) {
        while states.contains(&self.health.get()) {
            let changed = Rc::new(Notify::default());
            self.waiters.borrow_mut().push(changed.clone());
            executor.wait(&changed, Time::NEVER).await;
        }
    }
}
