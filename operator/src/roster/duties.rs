//! Who observes, and who formats the device.

use crate::cluster::{Cluster, Gap, Group};
use sbd_api::lease::{Assignment, DeviceState};

const OBSERVERS: usize = 3;

fn has_duty(cluster: &Cluster, node: &str, duty: impl Fn(&Assignment) -> bool) -> bool {
    cluster.lease(node).and_then(|lease| lease.assignment.as_ref()).is_some_and(duty)
}

/// An observer is replaced only by a better one, since its successor's timers start from nothing.
pub fn observers<'a>(cluster: &Cluster, group: &'a Group) -> Vec<&'a String> {
    let mut candidates: Vec<_> = (group.members.iter())
        .map(|(name, member)| {
            let is_dead =
                member.gap.as_ref().is_some_and(|gap| [Gap::DEAD, Gap::RESETTING].contains(&&*gap.reason));
            let is_fit =
                !is_dead && matches!(member.device, Some((DeviceState::Ok | DeviceState::Unused, _)));
            let zone = cluster.nodes.get(name).and_then(|node| node.zone());
            (name, zone, is_fit, has_duty(cluster, name, |it| it.observer))
        })
        .filter(|&(.., is_fit, is_observer)| is_fit || is_observer)
        .collect();
    let (mut chosen, mut zones) = (Vec::new(), Vec::new());
    while chosen.len() < OBSERVERS {
        // A new zone comes before seniority, or the first three agents to start would stay for good.
        let best = candidates.iter().enumerate().min_by_key(|(_, (_, zone, is_fit, is_observer))| {
            (!is_fit, zones.iter().filter(|used| *used == zone).count(), !is_observer)
        });
        let Some((index, _)) = best else { break };
        let (name, zone, ..) = candidates.remove(index);
        chosen.push(name);
        zones.push(zone);
    }
    chosen
}

/// Nobody formats while anyone has a working device: the others are looking at the wrong storage.
pub fn formatter<'a>(cluster: &Cluster, group: &'a Group) -> Option<&'a String> {
    let finding =
        |state| group.members.iter().filter(move |(_, it)| it.device.is_some_and(|it| it.0 == state));
    let first = finding(DeviceState::Blank)
        .min_by_key(|(name, _)| !has_duty(cluster, name, |it| it.format.is_some()));
    first.map(|(name, _)| name).filter(|_| finding(DeviceState::Ok).next().is_none())
}
