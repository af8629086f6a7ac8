//! What each of the operator's steps does to the API.

use crate::check;
use crate::journal::Event;
use crate::platform::api::Objects;
use crate::world::World;
use sbd_protocol::record;
use sbd_protocol::remediation::{NodeFacts, Origin, RemediationId, Step};

/// `read` is what the step was planned from. Returns false on a conflict.
pub fn apply(world: &World, node: usize, read: &Objects, step: Step) -> bool {
    if step == Step::Taint {
        check::l1::check(world, node);
    }
    let mut objects = Objects::clone(&world.stores[node].read());
    if edit(world, &mut objects, read, &step).is_none() {
        return false;
    }
    world.operators.borrow_mut().writes += 1;
    world.record(node, Event::Wrote(step.clone()));
    check::wrote(world, node, read, &step);
    world.stores[node].write(world, |stored| *stored = objects);
    true
}

fn edit(world: &World, objects: &mut Objects, read: &Objects, step: &Step) -> Option<()> {
    let find_unchanged = |objects: &Objects, id: RemediationId| {
        let version = read.cases.iter().find(|case| case.value.id == id)?.version;
        objects.cases.iter().position(|case| (case.value.id, case.version) == (id, version))
    };
    let is_listed = |uid| read.pods.iter().any(|pod| pod.uid == uid);
    match *step {
        Step::Record(id, record) => {
            let index = find_unchanged(objects, id)?;
            objects.cases[index].edit().record = record;
        }
        Step::Withdraw(id) => drop(objects.cases.remove(find_unchanged(objects, id)?)),
        Step::Open(boot) => objects.open(world.new_id(), Origin::Unhealthy, Some(boot)).then_some(())?,
        Step::Order(order, strikes) => {
            let lease = objects.lease.edit_at(read.lease.version)?.as_mut()?;
            (lease.order, lease.strikes) = (order, record::decode(&record::encode(&strikes)).ok()?);
        }
        Step::DeleteGracefully => {
            objects.pods.iter_mut().for_each(|pod| pod.is_condemned |= is_listed(pod.uid))
        }
        Step::ForceDelete => objects.pods.retain(|pod| !is_listed(pod.uid)),
        Step::DeleteNode => *objects.node.edit_at(read.node.version)? = None,
        _ => mark(objects.node.edit_at(read.node.version)?.as_mut()?, step),
    }
    Some(())
}

fn mark(node: &mut NodeFacts, step: &Step) {
    match *step {
        Step::Cordon => (node.is_cordoned, node.is_our_cordon) = (true, true),
        Step::Uncordon => (node.is_cordoned, node.is_our_cordon) = (false, false),
        Step::MarkFenced(boot) => node.fenced = Some(boot),
        Step::Taint => node.is_tainted = true,
        Step::Untaint => (node.is_tainted, node.fenced) = (false, None),
        _ => panic!("{step:?} is no write"),
    }
}
