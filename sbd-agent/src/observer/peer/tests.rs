use super::*;
use sbd_protocol::{DeviceId, Promise, Seat};

const BOOT: BootId = BootId::from_u128(1);
const BOUND: Duration = Duration::from_secs(32);

fn at(millis: u64) -> Time {
    Time::default() + Duration::from_millis(millis)
}

fn promise(state: State, millis: u64) -> Promise {
    let seat = Seat { device: DeviceId::from_u128(2), slot: 0 };
    Promise { node: "n1".into(), boot: BOOT, seat, stamp: at(millis), state, bound: BOUND }
}

/// A node writes its slot each second and its Lease every `lease_ms`, for a minute. The observer
/// scans twice a second, and sees each write `lag_ms` late. Returns whether it ever greeted the
/// node, and at how many scans it held the storage to be stale.
fn watch(state: State, lease_ms: u64, lag_ms: u64) -> (bool, usize) {
    let (mut peer, mut has_greeted, mut stale) = (Peer::default(), false, 0);
    for now in (60_000..120_000).step_by(500) {
        if now % lease_ms == 0 {
            let promise = LeasePromise { promise: promise(state, now), device_stamp: Some(at(now - 1000)) };
            peer.saw_lease(&NodeLease { promise: Some(promise), ..NodeLease::default() }, at(now));
        }
        let slot = promise(state, (now - lag_ms) / 1000 * 1000);
        peer.saw_slot(DirectRead { begun: at(now), ended: at(now), value: Ok(slot) }, None);
        has_greeted |= peer.mail_to_post("n2", None) == Some(Some(Mail::Greeting(BOOT)));
        stale +=
            usize::from(peer.finding(BOUND, at(now)) == Some(Finding::Unprovable(NoProofReason::SlotStale)));
    }
    (has_greeted, stale)
}

#[test]
fn a_node_is_greeted_only_where_reads_are_not_cached() {
    assert_eq!(watch(State::Unarmed, 1000, 0), (true, 0));
    assert_eq!(watch(State::Unarmed, 1000, 3000), (false, 120));
    assert_eq!(watch(State::Unarmed, 20_000, 3000), (false, 120));
}

#[test]
fn cached_reads_stay_reported_between_lease_rounds() {
    assert_eq!(watch(State::Armed, 20_000, 0), (false, 0));
    assert_eq!(watch(State::Armed, 20_000, 3000), (false, 120));
}
