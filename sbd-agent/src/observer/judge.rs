//! O2: when a node has been silent for long enough, reads its Lease afresh, and then the device.

use super::{CONCURRENCY, Observer, RETRY};
use futures::StreamExt;
use sbd_protocol::observer::DirectRead;
use sbd_service::clock;

pub async fn run(observer: &Observer<'_>) {
    loop {
        let now = clock::now();
        let (mut overdue, mut next) = (Vec::new(), now + RETRY);
        for (name, peer) in observer.peers.borrow().iter() {
            match peer.monitor.due().filter(|_| *name != observer.agent.options.node_name) {
                Some(due) if due < now => overdue.push(name.clone()),
                Some(due) => next = next.min(due),
                None => {}
            }
        }
        let reads =
            futures::stream::iter(&overdue).map(|name| examine(observer, name)).buffer_unordered(CONCURRENCY);
        match reads.collect::<Vec<_>>().await.contains(&false) {
            true => tokio::time::sleep(RETRY).await,
            false => clock::sleep_until_or_woken(&observer.judge_bell, next).await,
        }
    }
}

/// Returns whether the Lease could be read.
async fn examine(observer: &Observer<'_>, name: &str) -> bool {
    let begun = clock::now();
    let Ok(lease) = observer.read_lease(name).await else { return false };
    let ended = clock::now();
    observer.with_peer(name, |peer| {
        // The watch has brought something newer meanwhile.
        if peer.detector().lease_since() > begun {
            return;
        }
        peer.saw_lease(&lease, ended);
        peer.read_lease(DirectRead { begun, ended, value: lease.promise });
        if peer.monitor.awaits_slot() {
            observer.scan_bell.notify_one();
        } else if peer.proof().is_some() {
            observer.clerk_bell.notify_one();
        }
    });
    true
}
