//! Names a node's witnesses in the messages that users read.

use sbd_protocol::{Seat, WitnessSet};

/// Lists the witnesses that a node relies on, with `conjunction` before the last one.
pub fn list(seat: Seat, witnesses: &WitnessSet, conjunction: &str) -> String {
    match (seat.has_device() && !witnesses.drops_device, !witnesses.peers.is_empty()) {
        (false, false) => "the API".into(),
        (true, false) => format!("the SBD device {conjunction} the API"),
        (false, true) => format!("the API {conjunction} a majority of its peers"),
        (true, true) => format!("the SBD device, the API {conjunction} a majority of its peers"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use sbd_protocol::{BootId, DeviceId, Peer};

    #[test]
    fn only_the_witnesses_that_a_node_relies_on_are_named() {
        let peer = Peer { node: "n1".into(), boot: BootId::max(), address: ([10, 0, 0, 1], 8082).into() };
        let named = |device, peers, drops_device| {
            list(Seat { device, slot: 0 }, &WitnessSet::new(vec![peer.clone(); peers], drops_device), "or")
        };
        assert_eq!(named(Seat::NO_DEVICE, 0, false), "the API");
        assert_eq!(named(DeviceId::max(), 0, false), "the SBD device or the API");
        assert_eq!(named(DeviceId::max(), 3, false), "the SBD device, the API or a majority of its peers");
        assert_eq!(named(DeviceId::max(), 3, true), "the API or a majority of its peers");
        assert_eq!(named(Seat::NO_DEVICE, 3, false), "the API or a majority of its peers");
    }
}
