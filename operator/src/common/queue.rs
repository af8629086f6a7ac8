//! A work queue of node names, each with the time at which it is due. No node is reconciled twice at once.

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use sbd_protocol::Time;
use sbd_service::clock;
use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashMap};
use std::time::Duration;
use tokio::sync::Notify;

const CONCURRENCY: usize = 32;

/// A reconcile that finds nothing to do makes no request, and so never waits. Thousands of those in a row would
/// hold up the watches and the leader's Lease, which run on the same thread. They get a turn at least this often.
const YIELD_INTERVAL: Duration = Duration::from_millis(5);

#[derive(Default)]
pub struct Queue {
    due: RefCell<HashMap<String, Time>>,
    /// The same entries, the earliest first, so that no node waits for ever while others keep coming due.
    in_order: RefCell<BTreeSet<(Time, String)>>,
    wakeup: Notify,
    /// How many reconciles have stepped aside.
    aside: Cell<usize>,
}

impl Queue {
    /// Queues a node to be reconciled now.
    pub fn add(&self, node: &str) {
        self.add_at(node, clock::now());
    }

    /// Queues a node for `time`, unless it is already due earlier.
    fn add_at(&self, node: &str, time: Time) {
        let (mut due, mut in_order) = (self.due.borrow_mut(), self.in_order.borrow_mut());
        if time < due.get(node).copied().unwrap_or(Time::NEVER) {
            if let Some(later) = due.insert(node.into(), time) {
                in_order.remove(&(later, node.into()));
            }
            in_order.insert((time, node.into()));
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
        let mut awake_since = clock::now();
        loop {
            if clock::now() > awake_since + YIELD_INTERVAL {
                tokio::task::yield_now().await;
                awake_since = clock::now();
            }
            let mut wake_at = Time::NEVER;
            while busy.len() < CONCURRENCY + self.aside.get() {
                match self.take_next(&busy) {
                    Ok(node) => {
                        busy.insert(node.clone());
                        running.push(async { (reconcile(&node).await, node) });
                    }
                    Err(next_due) => {
                        wake_at = next_due;
                        break;
                    }
                }
            }
            tokio::select! {
                Some((next_due, node)) = running.next() => {
                    busy.remove(&node);
                    // A time that has passed must not put the node ahead of those that have been waiting.
                    self.add_at(&node, next_due.max(clock::now()));
                }
                () = clock::sleep_until_or_woken(&self.wakeup, wake_at) => {}
            }
        }
    }

    /// Takes the node that has been due for the longest, and is not busy. If none is due, returns when one will be.
    fn take_next(&self, busy: &BTreeSet<String>) -> Result<String, Time> {
        let mut in_order = self.in_order.borrow_mut();
        let next = in_order.iter().find(|(_, node)| !busy.contains(node)).ok_or(Time::NEVER)?;
        if next.0 > clock::now() {
            return Err(next.0);
        }
        let next = next.clone();
        in_order.remove(&next);
        self.due.borrow_mut().remove(&next.1);
        Ok(next.1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Gives up after this many reconciles, since a queue that never yields cannot be timed out.
    const LIMIT: usize = 10_000_000;

    #[tokio::test]
    async fn nodes_that_are_always_due_hold_up_neither_other_nodes_nor_other_tasks() {
        let (queue, counts, total) = (Queue::default(), RefCell::new(HashMap::new()), Cell::new(0));
        (0..5000).for_each(|node| queue.add(&node.to_string()));
        let reconcile = async |node: &str| {
            *counts.borrow_mut().entry(node.to_owned()).or_insert(0) += 1;
            assert!(total.replace(total.get() + 1) < LIMIT, "the queue has not let the other task finish");
            Time::default()
        };
        let other_task = async {
            while total.get() < 20_000 {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        };
        tokio::select! {
            () = queue.run(reconcile) => panic!("the queue has ended"),
            () = other_task => {}
        }
        let counts = counts.borrow();
        assert!(counts.len() == 5000 && counts.values().all(|count| *count >= 3), "some nodes were left out");
    }

    #[tokio::test]
    async fn a_node_that_is_added_during_its_reconcile_is_reconciled_again_afterwards() {
        let (queue, steps, done) = (Queue::default(), RefCell::new(Vec::new()), Notify::new());
        queue.add("a");
        let reconcile = async |node: &str| {
            steps.borrow_mut().push("begun");
            if steps.borrow().len() > 1 {
                done.notify_one();
                return std::future::pending().await;
            }
            queue.add(node);
            tokio::time::sleep(Duration::from_millis(10)).await;
            steps.borrow_mut().push("ended");
            Time::NEVER
        };
        tokio::select! {
            () = queue.run(reconcile) => panic!("the queue has ended"),
            () = done.notified() => assert_eq!(*steps.borrow(), ["begun", "ended", "begun"]),
        }
    }
}
