//! Tests of slots, roles and the storage condition, on a cached cluster without an API server.

use super::*;
use crate::cluster::fixture::{BOOT, DEVICE, at};
use sbd_api::lease::DeviceState;
use sbd_protocol::Time;

/// Makes the planned writes on Leases, and returns the others.
fn apply_plan(cluster: &mut Cluster, now: Time) -> Vec<(String, Write)> {
    let mut others = Vec::new();
    for (name, write) in plan(cluster, &cluster.health(now)) {
        match write {
            Write::CreateLease(assignment) | Write::UpdateLease(assignment, _) => {
                cluster.edit_lease(&name, now, |lease| lease.assignment = Some(assignment));
            }
            Write::DeleteLease(_) => drop(cluster.leases.remove(&name)),
            other => others.push((name, other)),
        }
    }
    others
}

/// A cluster whose nodes all have their assignments, are armed, and reach the device.
fn armed(nodes: &[&str]) -> Cluster {
    let mut cluster = Cluster::of(nodes.iter().copied());
    apply_plan(&mut cluster, at(0));
    nodes.iter().for_each(|node| cluster.heartbeat(node, State::Armed, DeviceState::Ok, at(0)));
    apply_plan(&mut cluster, at(0));
    cluster
}

fn with_role(cluster: &Cluster, role: fn(&Assignment) -> bool) -> Vec<&str> {
    cluster.leases.keys().map(String::as_str).filter(|node| role(cluster.assigned(node))).collect()
}

#[test]
fn nodes_that_arrive_at_once_get_unique_slots_and_an_overflow_is_reported_for_its_node() {
    let name = |number| format!("{}{number:04}", "n".repeat(249));
    let mut cluster = Cluster::of((0..=MAX_SLOTS).map(name));
    apply_plan(&mut cluster, at(0));
    let slots: BTreeSet<_> = cluster.leases.keys().map(|node| cluster.assigned(node).slot).collect();
    assert_eq!(slots, (0..MAX_SLOTS).collect());
    let members = &cluster.health(at(0)).groups["default"].members;
    let without = members.iter().filter(|(_, member)| member.unprotected.as_ref().unwrap().code == "NoSlot");
    assert_eq!(without.map(|(node, _)| node.clone()).collect::<Vec<_>>(), [name(MAX_SLOTS)]);
}

#[test]
fn of_two_leases_that_name_one_slot_the_armed_one_keeps_it() {
    let mut cluster = armed(&["a", "b"]);
    cluster.edit_lease("a", at(1), |lease| lease.assignment.as_mut().unwrap().slot = 1);
    cluster.heartbeat("a", State::Unarmed, DeviceState::Ok, at(1));
    apply_plan(&mut cluster, at(1));
    assert_eq!((cluster.assigned("a").slot, cluster.assigned("b").slot), (0, 1));
}

#[test]
fn the_slot_of_a_deleted_node_is_freed_only_when_it_is_stale_and_proven_dead() {
    let mut cluster = armed(&["a", "b"]);
    cluster.nodes.remove("b");
    let survives = |cluster: &mut Cluster, seconds, is_proven: bool| {
        cluster.heartbeat("a", State::Armed, DeviceState::Ok, at(seconds));
        let findings = is_proven.then_some((1, Finding::Dead(BOOT))).into_iter().collect();
        cluster
            .edit_lease("a", at(seconds), |lease| lease.report.as_mut().unwrap().findings = Some(findings));
        apply_plan(cluster, at(seconds));
        cluster.leases.contains_key("b")
    };
    assert!(survives(&mut cluster, 1, true));
    assert_eq!(cluster.assigned("b").config, None);
    assert!(survives(&mut cluster, 3599, true));
    assert!(survives(&mut cluster, 9000, false));
    assert!(!survives(&mut cluster, 9001, true));
}

#[test]
fn leases_outlive_their_config_until_the_agents_have_disarmed() {
    let mut cluster = armed(&["a", "b"]);
    cluster.configs.clear();
    apply_plan(&mut cluster, at(1));
    cluster.heartbeat("a", State::Unarmed, DeviceState::Ok, at(2));
    apply_plan(&mut cluster, at(9000));
    assert_eq!(cluster.leases.keys().collect::<Vec<_>>(), ["b"]);
}

#[test]
fn observers_are_spread_over_zones_and_one_that_fails_is_replaced() {
    let nodes = ["a1", "a2", "a3", "b1", "b2", "c1"];
    let mut cluster = armed(&nodes);
    for (name, node) in cluster.nodes.iter_mut() {
        node.labels.insert("topology.kubernetes.io/zone".into(), name.chars().take(1).collect());
    }
    apply_plan(&mut cluster, at(1));
    assert_eq!(with_role(&cluster, |assignment| assignment.observer), ["a1", "b1", "c1"]);
    for node in nodes.into_iter().filter(|node| *node != "b1") {
        cluster.heartbeat(node, State::Armed, DeviceState::Ok, at(20));
    }
    apply_plan(&mut cluster, at(30));
    assert_eq!(with_role(&cluster, |assignment| assignment.observer), ["a1", "b2", "c1"]);
}

#[test]
fn observers_stay_through_an_outage_of_all() {
    let mut cluster = armed(&["a", "b", "c", "d"]);
    ["a", "b", "c", "d"]
        .iter()
        .for_each(|node| cluster.heartbeat(node, State::Armed, DeviceState::Failing, at(5)));
    let writes = apply_plan(&mut cluster, at(20));
    assert_eq!(with_role(&cluster, |assignment| assignment.observer), ["a", "b", "c"]);
    assert!(!writes.iter().any(|(_, write)| matches!(write, Write::StorageUnhealthy(..))));
}

#[test]
fn observers_stay_when_the_nodes_notice_an_outage_and_its_end_at_different_times() {
    let mut cluster = armed(&["a", "b", "c", "d"]);
    let (failing, ok) = (DeviceState::Failing, DeviceState::Ok);
    for (second, node, device) in [(5, "a", failing), (6, "d", failing), (15, "d", ok), (16, "a", ok)] {
        cluster.heartbeat(node, State::Armed, device, at(second));
        apply_plan(&mut cluster, at(second));
        assert_eq!(
            with_role(&cluster, |assignment| assignment.observer),
            ["a", "b", "c"],
            "at second {second}"
        );
    }
    for (second, node, device) in [(17, "a", failing), (20, "d", ok), (22, "a", failing)] {
        cluster.heartbeat(node, State::Armed, device, at(second));
    }
    apply_plan(&mut cluster, at(22));
    assert_eq!(with_role(&cluster, |assignment| assignment.observer), ["b", "c", "d"]);
}

#[test]
fn a_node_that_lost_the_storage_keeps_its_condition_while_it_is_down() {
    let mut cluster = armed(&["a", "b"]);
    cluster.heartbeat("b", State::Armed, DeviceState::Failing, at(1));
    cluster.nodes.get_mut("b").unwrap().conditions.insert("SBRStorageUnhealthy".into(), "True".into());
    let clears_it = |cluster: &mut Cluster| {
        cluster.heartbeat("a", State::Armed, DeviceState::Ok, at(100));
        let cleared = Write::StorageUnhealthy(false, "The SBD device is reachable".into());
        let writes = apply_plan(cluster, at(100));
        let mut of_b = writes
            .into_iter()
            .filter(|(node, write)| node == "b" && matches!(write, Write::StorageUnhealthy(..)));
        of_b.next().inspect(|(_, write)| assert_eq!(*write, cleared)).is_some()
    };
    assert!(!clears_it(&mut cluster));
    cluster.heartbeat("b", State::Unarmed, DeviceState::Ok, at(100));
    assert!(clears_it(&mut cluster));
}

/// Who formats at `second`, after these reports from three nodes that all had the device at second 0.
fn formatters(reports: &[(u64, &str, DeviceState)], second: u64) -> Vec<String> {
    let mut cluster = armed(&["a", "b", "c"]);
    for &(second, node, device) in reports {
        cluster.heartbeat(node, State::Armed, device, at(second));
    }
    apply_plan(&mut cluster, at(second));
    with_role(&cluster, |assignment| assignment.format == Some(DEVICE)).into_iter().map(Into::into).collect()
}

#[test]
fn one_agent_formats_and_none_while_another_has_the_device() {
    use DeviceState::{Blank, Ok};
    assert_eq!(formatters(&[(1, "a", Blank), (1, "b", Blank), (1, "c", Blank)], 1), ["a"]);
    assert!(formatters(&[(1, "b", Blank)], 1).is_empty());
    assert!(formatters(&[(1, "b", Blank), (1, "c", Blank), (4, "a", Ok)], 4).is_empty());
}

#[test]
fn the_last_report_of_a_node_that_has_lost_the_api_does_not_hold_up_a_format() {
    use DeviceState::Blank;
    assert_eq!(formatters(&[(1, "b", Blank), (1, "c", Blank)], 1), ["b"]);
    assert_eq!(formatters(&[(1, "b", Blank), (21, "b", Blank)], 22), ["b"]);
}
