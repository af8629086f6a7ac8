//! A simulated network link from one machine to the storage or to the API, and how it fails.

use crate::executor::{Executor, Notify};
use crate::random::Random;
use sbd_protocol::Time;
use std::cell::{Cell, RefCell};
use std::rc::Rc;

/// How a link treats the calls that are made over it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Health {
    #[default]
    Up,
    /// Every call fails at once, and changes nothing.
    Refusing,
    /// The API answers every call with 429 Too Many Requests. Watches continue.
    Overloaded,
    /// Every call has the outcome [`Outcome::Hangs`].
    Hung,
    /// Every call has the outcome [`Outcome::ReplyLost`].
    LosesReplies,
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
    /// A call to the storage waits until the link is no longer `Hung`, and then succeeds. Its write may land
    /// even if the caller has died by then. A call to the API fails after 2 s, and has no effect.
    Hangs,
}

#[derive(Default)]
pub struct Link {
    health: Cell<Health>,
    /// When the health last changed.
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

    /// Returns when the link last came up. While it is not up, returns [`Time::NEVER`], which is later than
    /// every real time, so that a deadline that counts from it never comes.
    pub fn up_since(&self) -> Time {
        if self.is_up() { self.changed_at.get() } else { Time::NEVER }
    }

    /// Changes the health, and wakes the tasks that wait for that.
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
            Health::LosesReplies => ReplyLost,
            Health::Flaky => random.pick(&[Succeeds, Succeeds, RequestLost, ReplyLost, LandsLate]),
        }
    }

    /// Waits for as long as the link's health is one of `states`.
    pub async fn wait_while(&self, executor: &Executor, states: &[Health]) {
        while states.contains(&self.health.get()) {
            let changed = Rc::new(Notify::default());
            self.waiters.borrow_mut().push(changed.clone());
            // This wait has no timeout.
            executor.wait(&changed, Time::NEVER).await;
        }
    }
}
