//! The way from one machine to the storage or to the API.

use crate::executor::Signal;
use crate::world::World;
use sbd_protocol::Time;
use std::cell::{Cell, RefCell};
use std::rc::Rc;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Health {
    #[default]
    Up,
    /// Every call fails at once, and changes nothing.
    Refusing,
    /// The API answers every call with "too many". Watches go on.
    Overloaded,
    /// No call gets an answer. A write may land later.
    Hung,
    /// Each call meets any fate.
    Flaky,
}

/// What becomes of one call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Works,
    Lost,
    /// It takes effect, and reports failure.
    Unanswered,
    /// It reports failure, and takes effect later.
    Late,
    Hangs,
}

#[derive(Default)]
pub struct Link {
    health: Cell<Health>,
    changed_at: Cell<Time>,
    waiters: RefCell<Vec<Rc<Signal>>>,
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

    /// [`Time::NEVER`] if it is not up.
    pub fn up_since(&self) -> Time {
        if self.is_up() { self.changed_at.get() } else { Time::NEVER }
    }

    pub fn set(&self, world: &World, health: Health) {
        if self.health.replace(health) != health {
            self.changed_at.set(world.now());
            self.waiters.take().iter().for_each(|waiter| world.executor.notify(waiter));
        }
    }

    pub fn fate(&self, world: &World) -> Fate {
        match self.health.get() {
            Health::Up => Fate::Works,
            Health::Refusing | Health::Overloaded => Fate::Lost,
            Health::Hung => Fate::Hangs,
            Health::Flaky => {
                [Fate::Works, Fate::Works, Fate::Lost, Fate::Unanswered, Fate::Late][world.below(5)]
            }
        }
    }

    /// Waits while the link is in one of the states `bad`.
    pub async fn outlast(&self, world: &World, bad: &[Health]) {
        while bad.contains(&self.health.get()) {
            let signal = Rc::new(Signal::default());
            self.waiters.borrow_mut().push(signal.clone());
            world.executor.wait(&signal, Time::NEVER).await;
        }
    }
}
