//! The part of the simulated operator that tells each node which peers it may rely on.

use crate::secs;
use crate::state::network::address_of;
use crate::world::World;
use sbd_protocol::Peer;
use sbd_protocol::node::PeerOffer;
use std::rc::Rc;

/// Every second, offers each chosen node with the boot that its Lease shows. Unlike the real operator, it does
/// not replace a peer that is down, and does not wait until every agent can read a promise with peers.
pub async fn run(world: Rc<World>) {
    loop {
        world.executor.sleep(secs(1)).await;
        if !world.operator.borrow().api.is_up() {
            continue;
        }
        let offer = Rc::new(PeerOffer::new(offered_peers(&world), world.peer_config.get().is_hyperconverged));
        for node in world.nodes().filter(|&node| world.objects(node).peer_offer.as_ref() != Some(&offer)) {
            world.edit_objects(node, |objects| objects.peer_offer = Some(offer.clone()));
            world.operator.borrow_mut().offered_peers_at = world.now();
        }
    }
}

fn offered_peers(world: &World) -> impl Iterator<Item = Peer> {
    let config = world.peer_config.get();
    world.nodes().filter(move |&node| config.peers.contains(node)).filter_map(|node| {
        let promise = world.objects(node).promise()?.promise;
        Some(Peer { node: promise.node, boot: promise.boot, address: address_of(node) })
    })
}
