//! Simulated datagrams between agents. They carry the protocol's messages as they are, without the
//! encoding and the key.

use crate::state::agent::Input;
use crate::state::network::RouteHealth;
use crate::world::World;
use crate::{millis, secs};
use sbd_protocol::peer::Message;
use std::rc::Rc;
use std::time::Duration;

/// Sends a message to whichever agent runs on the node `to` when it arrives.
pub fn send(world: &Rc<World>, from: usize, to: usize, message: Message) {
    let (random, timeout) = (&world.random, world.setup.timeout);
    let in_time = || Duration::from_micros(100) + random.up_to(millis(5));
    let at_any_time = || random.up_to(random.pick(&[millis(5), millis(5), secs(2), timeout * 2]));
    let (delay, repeated_after) = match world.network.health(from, to) {
        RouteHealth::Up => (in_time(), None),
        RouteHealth::Blocked => return,
        RouteHealth::Flaky if random.chance(400) => return,
        RouteHealth::Flaky => (at_any_time(), random.chance(200).then(at_any_time)),
        RouteHealth::Replayed => (in_time(), Some(random.up_to(timeout * 4))),
        RouteHealth::Slow(delay_ms) => (millis(delay_ms.into()), None),
    };
    if let Some(delay) = repeated_after {
        world.count("datagrams repeated");
        // A recording may be sent to any node.
        let (message, to) = (message.clone(), random.pick(&[to, to, random.below(world.setup.nodes)]));
        world.after(delay, move |world| arrive(world, from, to, message));
    }
    world.after(delay, move |world| arrive(world, from, to, message));
}

/// Hands a datagram to the agent on `to`. It is lost if none listens there, and waits while that one is stalled.
fn arrive(world: &Rc<World>, from: usize, to: usize, message: Message) {
    let (agent, clock) = {
        let machine = world.machines[to].borrow();
        (machine.agent.clone().filter(|_| !machine.is_frozen), machine.clock)
    };
    let Some(agent) = agent else { return };
    let Some(listener) = &agent.listener else { return };
    let stalled_for = agent.stalled_until.get().since(world.now());
    if !stalled_for.is_zero() {
        return world.after(stalled_for, move |world| arrive(world, from, to, message));
    }
    match message {
        Message::Ack(ack) => agent.send(&world.executor, Input::Acknowledged(ack)),
        Message::Answer(answer) => {
            world.trace(to, || format!("{answer:?}"));
            agent.answers.borrow_mut().push(answer);
            world.executor.notify(&agent.has_answers);
        }
        Message::Heartbeat(_) | Message::Question(_) => {
            let Some(reply) = listener.borrow_mut().reply(&message, clock.read(world.now())) else { return };
            if let Message::Ack(ack) = &reply {
                world.machines[from].borrow_mut().history.heard_by_peer_at = world.now();
                if ack.is_ordered {
                    world.count("orders passed on by peers");
                }
            }
            send(world, to, from, reply);
        }
    }
}
