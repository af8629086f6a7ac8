//! Says why a brake blocks an order, with the nodes and the numbers that it counts.
//!
//! No message counts a time down, because each change of a message is a write to the API.

use crate::cluster::{Cluster, FleetHealth, Group, list_names, list_names_with, unhealthy_conditions};
use sbd_api::{format_duration, names};
use sbd_protocol::remediation::{Brake, Brakes, Storm};

/// What the brakes of one node have seen.
pub struct BrakeInputs<'a> {
    pub cluster: &'a Cluster,
    pub health: &'a FleetHealth,
    pub node: &'a str,
    pub brakes: Brakes,
    /// The node's count of recent orders.
    pub orders: u32,
}

impl BrakeInputs<'_> {
    pub fn describe(&self, brake: Brake) -> String {
        let Self { node, brakes, orders, .. } = self;
        let had = format!("{node} has had {orders} recent {}", if *orders == 1 { "order" } else { "orders" });
        match brake {
            Brake::Excluded => {
                format!("{node} has the label {}=true: remove it to allow the reset", names::EXCLUDE)
            }
            Brake::SwitchedOff => format!(
                "automaticRemediation.enabled is false in the SBDConfig {}. `sbdctl fence {node}` still resets {node}",
                self.config_name()
            ),
            Brake::Cap => format!(
                "{had}, and brakes.maxOrdersPerHour allows {}. The count ends an hour after the last one, or with `sbdctl clear {node}`",
                brakes.max_orders
            ),
            Brake::Backoff => format!(
                "{had}, so the next must wait {} after the last (brakes.backoff is {}, and doubles with each order). `sbdctl clear {node}` ends the wait",
                format_duration(
                    brakes.backoff.saturating_mul(2_u32.saturating_pow(orders.saturating_sub(1)))
                ),
                format_duration(brakes.backoff)
            ),
            Brake::ControlPlane => format!(
                "brakes.protectControlPlane allows 1 of the {} control-plane nodes to be out, and {}",
                self.health.control_plane.len(),
                self.already_out(self.health.control_plane_out(node))
            ),
            Brake::Quorum => format!("{} (brakes.protectControlPlane)", self.describe_quorum()),
            Brake::LastSurvivor if self.size() <= 1 => {
                format!("{node} is the only node of the SBDConfig {}", self.config_name())
            }
            Brake::LastSurvivor => format!(
                "{node} is the last of the {} nodes of the SBDConfig {}: {}",
                self.size(),
                self.config_name(),
                self.already_out(self.others_out())
            ),
            Brake::Budget => match brakes.budget.of(self.size()) {
                0 => format!("brakes.maxUnhealthy allows 0 of {} nodes to be out", self.size()),
                budget => format!(
                    "{}, and brakes.maxUnhealthy allows {budget} of {}",
                    self.already_out(self.others_out()),
                    self.size()
                ),
            },
            Brake::Cooldown => self.describe_cooldown(),
        }
    }

    fn group(&self) -> Option<&Group> {
        self.health.group_of(self.node)
    }

    /// How many nodes the node's config has.
    fn size(&self) -> usize {
        self.group().map_or(0, |group| group.members.len())
    }

    fn config_name(&self) -> &str {
        let node = self.cluster.nodes.get(self.node);
        node.and_then(|node| self.cluster.config_name_of(node)).unwrap_or_default()
    }

    fn others_out(&self) -> impl Iterator<Item = &String> {
        self.group().into_iter().flat_map(|group| &group.out).filter(|&other| other != self.node)
    }

    /// A clause that names the nodes, each with why it is out.
    fn already_out<'a>(&self, nodes: impl Iterator<Item = &'a String>) -> String {
        let nodes: Vec<_> = nodes.collect();
        let names = list_names_with(&nodes, |node| format!("{node} ({})", self.why_out(node)));
        match nodes.len() {
            // An admission reads the API server, which can be ahead of the cache. The next write has the name.
            0 => "another node has just passed the brakes".into(),
            1 => format!("{names} is already out"),
            _ => format!("{names} are already out"),
        }
    }

    fn why_out(&self, name: &str) -> String {
        let Some(node) = self.cluster.nodes.get(name) else { return "deleted".into() };
        let is_ordered = self.cluster.lease(name).is_some_and(|lease| lease.order.is_some());
        if node.is_fenced() {
            "dead".into()
        } else if node.is_our_cordon && !is_ordered && !self.has_remediation_of_this_boot(name) {
            "not back in service yet".into()
        } else if self.health.being_remediated.contains(name) {
            "being fenced".into()
        } else if node.is_ready()
            && let Some((condition, _)) = unhealthy_conditions(self.cluster, node).first()
        {
            (*condition).into()
        } else {
            "not Ready".into()
        }
    }

    fn has_remediation_of_this_boot(&self, name: &str) -> bool {
        let boot = self.cluster.nodes.get(name).and_then(|node| node.boot);
        self.cluster.served(name).iter().any(|remediation| remediation.boot() == boot)
    }

    fn describe_quorum(&self) -> String {
        let Self { cluster, health, node, .. } = self;
        let all: Vec<_> = health.control_plane.iter().collect();
        let mut ours = cluster.memberships.keys().filter(|key| key.namespace == cluster.namespace).peekable();
        if ours.peek().is_none() {
            return format!(
                "etcd needs 3 control-plane nodes to keep its quorum without {node}, and the cluster has {}: {}",
                all.len(),
                list_names(&all)
            );
        }
        for name in ours.map(|key| &key.name) {
            let Some(etcd) = cluster.etcd.get(name).filter(|etcd| etcd.is_known(health.assessed_at)) else {
                return format!(
                    "the EtcdMembership {name} cannot read etcd, so etcd might lose its quorum without {node}: see `sbdctl etcd`"
                );
            };
            if etcd.can_spare(node, health.assessed_at) {
                continue;
            }
            let voters = etcd.members.iter().zip(&etcd.nodes).filter(|(member, _)| !member.is_learner);
            let unhealthy = voters.clone().filter(|(member, _)| !member.is_healthy);
            let unhealthy: Vec<_> = unhealthy
                .map(|(member, nodes)| nodes.first().cloned().unwrap_or(format!("{:x}", member.id)))
                .collect();
            let which = if unhealthy.is_empty() {
                String::new()
            } else {
                format!(" (not {})", list_names(&unhealthy))
            };
            let voters = voters.count();
            return format!(
                "etcd would lose its quorum without {node}: it needs {} of its {voters} voting members, and has {} that are healthy{which}",
                voters / 2 + 1,
                voters - unhealthy.len()
            );
        }
        let others: Vec<_> = all.into_iter().filter(|other| other != node).collect();
        if others.is_empty() {
            return format!("{node} is the only control-plane node, so no other could serve the API");
        }
        format!("no other control-plane node could serve the API: {}", self.already_out(others.into_iter()))
    }

    fn describe_cooldown(&self) -> String {
        let (size, cooldown) = (self.size(), format_duration(self.brakes.cooldown));
        let budget = self.brakes.budget.of(size);
        let is_active = self.group().is_some_and(|group| group.storm == Storm::Active);
        let (verb, end) = if is_active { ("are", "ends") } else { ("were", "ended") };
        let nodes = match self.group().map(|group| &group.storm_nodes).filter(|nodes| !nodes.is_empty()) {
            Some(nodes) => {
                format!("{} of {size} nodes {verb} unhealthy at once ({})", nodes.len(), list_names(nodes))
            }
            None => format!(
                "more than {} of {size} nodes were unhealthy before this operator started",
                budget.max(1)
            ),
        };
        format!(
            "{nodes}, and brakes.maxUnhealthy allows {budget}. No live node is reset until {cooldown} after that {end} (brakes.cooldown)"
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::EtcdHealth;
    use crate::cluster::fixture::at;
    use sbd_api::EtcdMembership;
    use sbd_protocol::membership::Member;
    use sbd_service::ObjectKey;
    use serde_json::json;

    fn describe(cluster: &Cluster, brake: Brake) -> String {
        let health = &cluster.health(at(1));
        BrakeInputs { cluster, health, node: "a", brakes: Brakes::default(), orders: 0 }.describe(brake)
    }

    fn set_not_ready(cluster: &mut Cluster, name: &str) {
        cluster.nodes.get_mut(name).unwrap().conditions.insert("Ready".into(), "Unknown".into());
    }

    fn control_plane(nodes: &[&str]) -> Cluster {
        let mut cluster = Cluster::of(nodes.iter().copied());
        for node in cluster.nodes.values_mut() {
            node.labels.insert("node-role.kubernetes.io/control-plane".into(), String::new());
        }
        cluster
    }

    #[test]
    fn the_quorum_brake_counts_the_control_plane_nodes_or_etcds_own_members() {
        let message = describe(&control_plane(&["a", "b"]), Brake::Quorum);
        assert!(
            message.contains("needs 3 control-plane nodes") && message.contains("has 2: a, b"),
            "{message}"
        );

        let mut cluster = control_plane(&["a", "b", "c"]);
        let mut membership =
            EtcdMembership::new("main", serde_json::from_value(json!({"endpoints": []})).unwrap());
        membership.metadata.namespace = Some("ns".into());
        cluster.memberships.insert(ObjectKey::of(&membership), membership);
        assert!(describe(&cluster, Brake::Quorum).contains("the EtcdMembership main cannot read etcd"));

        let etcd = |healthy: u64| EtcdHealth {
            seen_at: at(0),
            members: (0..3).map(|id| Member { id, is_healthy: id < healthy, ..Member::default() }).collect(),
            nodes: ["a", "b", "c"].map(|node| vec![node.into()]).into(),
        };
        cluster.etcd.insert("main".into(), etcd(2));
        let message = describe(&cluster, Brake::Quorum);
        assert!(
            message.contains("needs 2 of its 3 voting members, and has 2 that are healthy (not c)"),
            "{message}"
        );

        cluster.etcd.insert("main".into(), etcd(3));
        ["b", "c"].into_iter().for_each(|node| set_not_ready(&mut cluster, node));
        let message = describe(&cluster, Brake::Quorum);
        assert!(message.contains("serve the API: b (not Ready), c (not Ready) are already out"), "{message}");
    }

    #[test]
    fn many_nodes_with_long_names_leave_room_for_the_numbers() {
        let others: Vec<_> = (0..99).map(|number| format!("{number}{}", "x".repeat(250))).collect();
        let mut cluster = Cluster::of(others.iter().map(String::as_str).chain(["a"]));
        others.iter().for_each(|node| set_not_ready(&mut cluster, node));
        let message = describe(&cluster, Brake::Budget);
        assert!(
            message.ends_with("and 94 more are already out, and brakes.maxUnhealthy allows 33 of 100"),
            "{message}"
        );
        assert!(message.len() < 600, "{message}");
        assert!(
            describe(&cluster, Brake::LastSurvivor)
                .starts_with("a is the last of the 100 nodes of the SBDConfig default")
        );
    }

    #[test]
    fn the_other_brakes_name_the_config_and_what_a_new_operator_knows() {
        let cluster = Cluster::of(["a", "b", "c"]);
        assert!(describe(&cluster, Brake::SwitchedOff).contains("false in the SBDConfig default"));
        assert!(
            describe(&cluster, Brake::Cooldown).starts_with("more than 1 of 3 nodes were unhealthy before")
        );
        assert_eq!(
            describe(&Cluster::of(["a"]), Brake::LastSurvivor),
            "a is the only node of the SBDConfig default"
        );
    }
}
