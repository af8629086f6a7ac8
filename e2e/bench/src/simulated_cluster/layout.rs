//! Says how large a simulated cluster is, and which of its parts are real.

use std::time::Duration;

/// How many nodes of a bare cluster can be timed as they fail. They are the last ones.
const VICTIMS: usize = 6;

const KUBELET_INTERVAL: Duration = Duration::from_secs(10);

/// About how many times a second all the kubelets of a bare cluster renew their Leases, at most.
const MAX_RENEWAL_RATE: f64 = 100.0;

#[derive(Clone, Copy)]
pub struct Layout {
    pub nodes: usize,
    /// The first this many nodes run the real agent, and the others have [stand-ins](super::stand_in).
    pub real_agents: usize,
    /// A bare cluster starts fast, and fits two cores with 5,000 nodes. It has no controller manager and no
    /// scheduler. Only its [complete](Self::is_complete) nodes have pods.
    pub is_bare: bool,
}

impl Layout {
    /// Returns a cluster in which every node runs the real agent, and has pods.
    pub fn real(nodes: usize) -> Self {
        Self { nodes, real_agents: nodes, is_bare: false }
    }

    pub fn has_stand_ins(self) -> bool {
        self.real_agents < self.nodes
    }

    /// Whether the node with this number has pods, and a kubelet that renews its Lease as often as a real one.
    pub fn is_complete(self, number: usize) -> bool {
        !self.is_bare || number + VICTIMS >= self.nodes
    }

    pub fn kubelet_interval(self, number: usize) -> Duration {
        let slowed = Duration::from_secs_f64(self.nodes as f64 / MAX_RENEWAL_RATE);
        if self.is_complete(number) { KUBELET_INTERVAL } else { KUBELET_INTERVAL.max(slowed) }
    }

    /// Returns how long after the start of each `interval` it is this node's turn. The nodes are spread evenly.
    pub fn turn(self, number: usize, interval: Duration) -> Duration {
        interval.mul_f64(number as f64 / self.nodes as f64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_bare_cluster_of_over_a_thousand_nodes_slows_its_kubelets_and_never_a_victims() {
        let bare = |nodes| Layout { nodes, real_agents: 10, is_bare: true };
        let cases = [(Layout::real(5000), 0), (bare(1000), 0), (bare(5000), 0), (bare(5000), 4994)];
        assert_eq!(cases.map(|(layout, number)| layout.kubelet_interval(number).as_secs()), [10, 10, 50, 10]);
    }
}
