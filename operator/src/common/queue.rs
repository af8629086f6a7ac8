//! A work queue of node names, each with the time at which it is due. No node is reconciled twice at once.

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use sbd_protocol::Time;
use sbd_service::clock;
use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use tokio::sync::Notify;

const CONCURRENCY: usize = 32;

#[derive(Default)]
pub struct Queue {
    due: RefCell<BTreeMap<String, Time>>,
    wakeup: Notify,
    /// How many reconciles have stepped aside.
    aside: Cell<usize>,
}

impl Queue {
    /// Queues a node to be reconciled now. It is due at time zero, which has always passed.
    pub fn add(&self, node: &str) {
        self.add_at(node.into(), Time::default());
    }

    /// Queues a node for `time`, unless it is already due earlier.
    fn add_at(&self, node: String, time: Time) {
        if time != Time::NEVER {
            self.due.borrow_mut().entry(node).and_modify(|due| *due = time.min(*due)).or_insert(time);
            self.wakeup.notify_one();
        }
    }

    /// Runs a part of a reconcile that has a limit of its own, and lets another node be reconciled meanwhile.
    pub async fn step_aside<T>(&self, work: impl Future<Output = T>) -> T {
        self.aside.update(|count| count + 1);
        self.wakeup.notify_one();
        let result = work.await;
        self.aside.update(|count| count - 1);
        result
    }

    /// Reconciles queued nodes until the process exits. `reconcile` returns when its node is next due.
    pub async fn run(&self, reconcile: impl AsyncFn(&str) -> Time) {
        let (mut busy, mut running) = (BTreeSet::new(), FuturesUnordered::new());
        loop {
            let now = clock::now();
            let room = (CONCURRENCY + self.aside.get()).saturating_sub(busy.len());
            let is_ready = |node: &String, due: &mut Time| *due <= now && !busy.contains(node);
            let ready: Vec<_> = self.due.borrow_mut().extract_if(.., is_ready).take(room).collect();
            // Without room no timer is needed, and to search a long queue at each step would take quadratic time.
            let next = if ready.len() == room { Time::NEVER } else { self.next_due_after(now) };
            for (node, _) in ready {
                busy.insert(node.clone());
                running.push(async { (reconcile(&node).await, node) });
            }
            tokio::select! {
                Some((next_due, node)) = running.next() => {
                    busy.remove(&node);
                    self.add_at(node, next_due);
                }
                () = clock::sleep_until_or_woken(&self.wakeup, next) => {}
            }
        }
    }

    fn next_due_after(&self, now: Time) -> Time {
        self.due.borrow().values().copied().filter(|&due| due > now).min().unwrap_or(Time::NEVER)
    }
}
