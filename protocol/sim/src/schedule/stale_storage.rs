//! A schedule in which the storage hides a live node's writes, in each way that observers must detect (O4).
//!
//! The victim loses the API and stays alive. Its slot seems not to change, except at moments when the storage
//! works. No other node fails, since an observer needs the writes of a third node to trust its own reads.

use super::scenarios::{WARM_UP, inject_after};
use crate::fault::Fault;
use crate::state::link::Health;
use crate::world::World;
use crate::{check, secs};
use sbd_protocol::Time;
use std::rc::Rc;

pub fn schedule(world: &Rc<World>) {
    // Stale storage may rightly delay a proof for ever, so this schedule has no deadlines.
    check::allow_delay_until(world, Time::NEVER);
    let (random, timeout) = (&world.random, world.setup.timeout);
    let victim = random.below(world.setup.nodes);
    let stale_at = WARM_UP + random.up_to(timeout);
    let (fault, faulty_nodes, api_lost_at) = if random.chance(700) {
        let readers: Vec<_> = world.nodes().filter(|_| random.chance(600)).collect();
        (Fault::ServeStaleReads, readers, WARM_UP + random.up_to(2 * timeout))
    } else {
        // Only a heartbeat on the Lease reveals lost writes, so the victim makes one before it loses the API.
        (Fault::LoseWrites, vec![victim], stale_at + timeout + random.up_to(timeout))
    };
    inject_after(world, api_lost_at, victim, Fault::Api(random.pick(&[Health::Hung, Health::Refusing])));
    for node in faulty_nodes {
        inject_after(world, stale_at, node, fault);
        // The storage works again up to twice, for a few seconds each time.
        for _ in 0..random.below(3) {
            let fresh_at = stale_at.max(api_lost_at) + random.up_to(timeout);
            inject_after(world, fresh_at, node, Fault::RepairStorage);
            inject_after(world, fresh_at + random.up_to(secs(3)), node, fault);
        }
    }
}
