//! Gives the deletions of all nodes their turns at the API server, in the order of their [`Rank`]s.

use super::release_order::{Purpose, Rank};
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::task::{Poll, Waker};

/// The most deletions at once, for all nodes. More would queue in the API server, ahead of the heartbeats.
const CONCURRENCY: usize = 16;
/// This many deletions may run however many other steps do, so that steps that hang cannot stop them.
const MIN_CONCURRENCY: usize = 2;

/// A deletion's rank, and the number of its batch. Among equal ranks, one node is finished before the next.
type Place = (Rank, u64);

#[derive(Default)]
pub struct DeletionQueue {
    waiting: RefCell<BTreeMap<Place, Waker>>,
    deletions: Cell<usize>,
    other_steps: Cell<usize>,
    batches: Cell<u64>,
}

/// Counts a deletion or another step as running, until it is dropped.
pub struct Running<'a> {
    queue: &'a DeletionQueue,
    count: &'a Cell<usize>,
}

/// Gives up a place in the queue when it is dropped.
struct Waiting<'a>(&'a DeletionQueue, Place);

impl DeletionQueue {
    /// Returns the number for a new batch. A batch may wait for only one turn at a time.
    pub fn new_batch(&self) -> u64 {
        self.batches.replace(self.batches.get() + 1)
    }

    /// Waits until there is room for a deletion, and none with a lesser rank waits.
    pub async fn turn(&self, rank: Rank, batch: u64) -> Running<'_> {
        let place = (rank, batch);
        let _waiting = Waiting(self, place);
        std::future::poll_fn(|task| {
            let mut waiting = self.waiting.borrow_mut();
            waiting.insert(place, task.waker().clone());
            let is_first = waiting.keys().next() == Some(&place);
            if is_first && self.has_room_for(rank) { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
        self.start(&self.deletions)
    }

    /// Runs any other step of a remediation, at once. It may lead to the deletion of a stateful pod, so it takes
    /// the room of one less urgent deletion.
    pub async fn run_other_step<T>(&self, step: impl Future<Output = T>) -> T {
        let _running = self.start(&self.other_steps);
        step.await
    }

    pub fn has_waiting(&self) -> bool {
        !self.waiting.borrow().is_empty()
    }

    fn has_room_for(&self, rank: Rank) -> bool {
        let others = if rank.purpose == Purpose::FreeStatefulPod { 0 } else { self.other_steps.get() };
        self.deletions.get() < CONCURRENCY.saturating_sub(others).max(MIN_CONCURRENCY)
    }

    fn start<'a>(&'a self, count: &'a Cell<usize>) -> Running<'a> {
        count.update(|count| count + 1);
        Running { queue: self, count }
    }

    fn wake_first(&self) {
        if let Some(((rank, _), waker)) = self.waiting.borrow().first_key_value()
            && self.has_room_for(*rank)
        {
            waker.wake_by_ref();
        }
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.count.update(|count| count - 1);
        self.queue.wake_first();
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.waiting.borrow_mut().remove(&self.1);
        self.0.wake_first();
    }
}

#[cfg(test)]
mod tests {
    use super::super::release_order::tests::pod;
    use super::*;
    use futures::stream::FuturesUnordered;
    use futures::{FutureExt, StreamExt};
    use sbd_protocol::remediation::Pods;
    use serde_json::json;

    fn rank(kind: &str) -> Rank {
        pod(kind, 0, json!([])).rank(Pods::Bound, None)
    }

    /// Takes turns for as long as they come at once.
    fn fill<'a>(queue: &'a DeletionQueue, kind: &str) -> Vec<Running<'a>> {
        std::iter::from_fn(|| queue.turn(rank(kind), queue.new_batch()).now_or_never()).collect()
    }

    #[tokio::test]
    async fn a_stateful_pod_goes_before_the_pods_of_other_nodes_that_have_waited_longer() {
        let queue = &DeletionQueue::default();
        let mut running = fill(queue, "ReplicaSet");
        let wait = |kind| queue.turn(rank(kind), queue.new_batch()).map(move |_| kind);
        let mut waiting: FuturesUnordered<_> =
            ["ReplicaSet", "Job", "StatefulSet"].map(wait).into_iter().collect();
        assert!(waiting.next().now_or_never().is_none() && queue.has_waiting());
        running.pop();
        let order = waiting.collect::<Vec<_>>().await;
        assert_eq!((order, queue.has_waiting()), (vec!["StatefulSet", "ReplicaSet", "Job"], false));
    }

    #[test]
    fn steps_that_hang_slow_the_less_urgent_deletions_but_do_not_stop_them() {
        let queue = DeletionQueue::default();
        let mut steps: FuturesUnordered<_> =
            (0..32).map(|_| queue.run_other_step(std::future::pending::<()>())).collect();
        assert!(steps.next().now_or_never().is_none());
        assert_eq!(fill(&queue, "ReplicaSet").len(), MIN_CONCURRENCY);
        assert_eq!(fill(&queue, "StatefulSet").len(), CONCURRENCY);
        drop(steps);
        assert_eq!(fill(&queue, "ReplicaSet").len(), CONCURRENCY);
    }
}
