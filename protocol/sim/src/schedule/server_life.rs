//! The scenarios of a server's ordinary life: upgrades, rollbacks, new timeouts, crashes and shutdowns.

use super::scenarios::inject_after;
use crate::fault::Fault;
use crate::inject::inject;
use crate::state::shutdown::{ShutdownEnd, ShutdownPlan};
use crate::world::World;
use crate::{millis, secs};
use sbd_protocol::node::Shutdown;
use std::rc::Rc;
use std::time::Duration;

/// The agent is replaced, gets new timeouts, or crashes again and again.
pub fn change_agent(world: &Rc<World>, node: usize) {
    let random = &world.random;
    match random.below(7) {
        0 | 1 => hand_over(world, node),
        2 => change_release(world, node),
        3 | 4 => (0..=random.below(3)).for_each(|_| change_timeout(world, node)),
        _ => {
            let period = random.pick(&[secs(2), secs(60)]);
            for _ in 0..5 {
                let kill = Fault::KillAgent { restart_after: random.up_to(millis(100)) };
                inject_after(world, random.up_to(period), node, kill);
            }
        }
    }
}

/// The new agent starts at once. One time in four it fails to, and the old one's standby takes its place.
fn hand_over(world: &Rc<World>, node: usize) {
    let failure = if world.random.chance(250) { millis(300) } else { Duration::ZERO };
    inject(world, node, Fault::HandOver { replaced_after: failure + world.random.up_to(millis(50)) });
}

/// The node is rolled back to the first release, and later upgraded again. Each agent is stopped or killed.
pub fn change_release(world: &Rc<World>, node: usize) {
    for (delay, is_first) in [(Duration::ZERO, true), (world.random.up_to(world.setup.timeout * 2), false)] {
        let gap = world.random.up_to(millis(100));
        let ends = [Fault::HandOver { replaced_after: gap }, Fault::KillAgent { restart_after: gap }];
        inject_after(world, delay, node, Fault::UseFirstRelease(is_first));
        inject_after(world, delay, node, world.random.pick(&ends));
    }
}

fn change_timeout(world: &Rc<World>, node: usize) {
    let delay = world.random.up_to(world.random.pick(&[millis(20), secs(10)]));
    world.after(delay, move |world| {
        let timeout = secs(world.random.pick(&[5, 10, 14, 30, 60]));
        inject(world, node, Fault::Configure { timeout, device: world.device.get() });
    });
}

/// The machine shuts down, or begins to. Its bound is often shorter than the default, so that the run sees it
/// pass.
pub fn shut_down(world: &Rc<World>, node: usize) {
    let random = &world.random;
    let bound = random.pick(&[world.setup.timeout * 2, world.setup.timeout * 3, secs(60), secs(285)]);
    let soon = || random.up_to(random.pick(&[millis(50), secs(3), bound / 4]));
    let ends = [
        ShutdownEnd::Off(world.setup.reboot_duration),
        ShutdownEnd::Off(bound * 2),
        ShutdownEnd::Hang { is_reboot: false },
        ShutdownEnd::Hang { is_reboot: true },
    ];
    let plan = ShutdownPlan {
        response: if random.chance(200) { Shutdown::Disarm } else { Shutdown::StayArmed(bound) },
        loses_api_after: random.chance(600).then(soon),
        loses_storage_too: random.chance(500),
        stops_agent_after: soon(),
        restarts_agent_after: random.chance(300).then(soon),
        pods_run_for: random.up_to(bound * 2 / 3),
        end: random.pick(&ends),
    };
    inject(world, node, Fault::ShutDown(plan));
    if random.chance(250) {
        inject_after(world, random.up_to(plan.stops_agent_after), node, Fault::CancelShutdown);
    }
}
