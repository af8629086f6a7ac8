//! O2: when a node has been silent for long enough, reads its Lease afresh, and then the device.

use super::peer::Peer;
use super::{CONCURRENCY, Observer, RETRY};
use futures::StreamExt;
use sbd_protocol::Time;
use sbd_protocol::observer::Fresh;
use sbd_service::clock;

pub async fn run(observer: &Observer<'_>) {
    loop {
        let now = clock::now();
        let (mut overdue, mut next) = (Vec::new(), now + RETRY);
        for (name, peer) in observer.peers.borrow().iter() {
            match due(peer).filter(|_| *name != observer.agent.options.node_name) {
                Some(due) if due < now => overdue.push(name.clone()),
                Some(due) => next = next.min(due),
                None => {}
            }
        }
        let reads =
            futures::stream::iter(&overdue).map(|name| examine(observer, name)).buffer_unordered(CONCURRENCY);
        match reads.collect::<Vec<_>>().await.contains(&false) {
            true => tokio::time::sleep(RETRY).await,
            false => clock::doze(&observer.judge_bell, next).await,
        }
    }
}

fn due(peer: &Peer) -> Option<Time> {
    let is_open = peer.proof.is_none() && peer.fresh_lease.is_none();
    is_open.then(|| peer.vigil.prospect().ok()).flatten().map(|prospect| prospect.due)
}

/// Returns whether the Lease could be read.
async fn examine(observer: &Observer<'_>, name: &str) -> bool {
    let begun = clock::now();
    let Ok(lease) = observer.read_lease(name).await else { return false };
    let ended = clock::now();
    observer.with_peer(name, |peer| {
        // The watch has brought something newer meanwhile.
        if peer.vigil.lease_since() > begun {
            return;
        }
        peer.saw_lease(&lease, ended);
        let fresh = Fresh { begun, ended, value: lease.promise };
        match peer.vigil.prospect() {
            Ok(prospect) if begun <= prospect.due => {}
            Ok(prospect) if prospect.needs_slot => {
                peer.fresh_lease = Some(fresh);
                observer.scan_bell.notify_one();
            }
            Ok(_) => {
                peer.prove(fresh, None);
                observer.clerk_bell.notify_one();
            }
            Err(_) => {}
        }
    });
    true
}
