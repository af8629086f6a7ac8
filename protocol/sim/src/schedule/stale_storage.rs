//! Storage that hides a live node's writes, in each way that O4 promises to survive.
//!
//! The victim lives on without the API. Its slot seems to stand still, apart from moments at which the
//! storage works. All other nodes stay well, since O4 needs one of them to be heard.

use super::{WARM_UP, later, pick};
use crate::fault::Fault;
use crate::platform::link::Health;
use crate::world::World;
use crate::{check, secs};
use sbd_protocol::Time;
use std::rc::Rc;

pub fn schedule(world: &Rc<World>) {
    check::disturb(world, Time::NEVER);
    let (victim, timeout) = (world.below(world.setup.nodes), world.setup.timeout);
    let stale_at = WARM_UP + world.up_to(timeout);
    let (fault, faulty, cut_at) = if world.chance(700) {
        let observers: Vec<_> = world.nodes().filter(|_| world.chance(600)).collect();
        (Fault::CacheReads, observers, WARM_UP + world.up_to(2 * timeout))
    } else {
        // Lost writes show only in a Lease round, so the victim makes one before it loses the API.
        (Fault::UnshareStorage, vec![victim], stale_at + timeout + world.up_to(timeout))
    };
    later(world, cut_at, victim, Fault::Api(pick(world, &[Health::Hung, Health::Refusing])));
    for node in faulty {
        later(world, stale_at, node, fault);
        for _ in 0..world.below(3) {
            let fresh_at = stale_at.max(cut_at) + world.up_to(timeout);
            later(world, fresh_at, node, Fault::ShareStorage);
            later(world, fresh_at + world.up_to(secs(3)), node, fault);
        }
    }
}
