//! Shorthand for driving a cluster and reading its journal.

pub use sbd_protocol::node::ArmingStatus;
pub use sbd_protocol::remediation::{Brake, Brakes, Budget, Stage, Step};
pub use sbd_sim::{Cause, Cluster, Event, Fault, Hardware, Health, Rule, Setup, millis, secs};
pub use std::time::Duration;

use sbd_protocol::Time;
use sbd_protocol::remediation::{NodeFacts, Progress};

pub const DIE: Fault = Fault::PowerOff { off_for: secs(100_000) };

/// A cluster whose nodes have all armed, and run pods.
pub fn armed(setup: Setup) -> Cluster {
    armed_with_seed(setup, 1)
}

pub fn armed_with_seed(setup: Setup, seed: u64) -> Cluster {
    let cluster = Cluster::new(setup, seed);
    cluster.pass(10);
    assert!(cluster.nodes().all(|node| cluster.is_armed(node) && !cluster.objects(node).pods.is_empty()));
    cluster
}

pub fn is_order(event: &Event) -> bool {
    matches!(event, Event::Wrote(Step::Order(Some(_), _)))
}

pub fn is_proof(event: &Event) -> bool {
    matches!(event, Event::Proved(_))
}

pub fn is_reset(event: &Event) -> bool {
    matches!(event, Event::Ended(Cause::Watchdog | Cause::Sysrq))
}

pub fn is_taint(event: &Event) -> bool {
    *event == Event::Wrote(Step::Taint)
}

pub fn touches_pods(event: &Event) -> bool {
    matches!(event, Event::Wrote(Step::DeleteGracefully | Step::ForceDelete | Step::Taint))
}

pub trait Probe {
    fn cluster(&self) -> &Cluster;

    fn nodes(&self) -> std::ops::Range<usize> {
        0..self.cluster().setup().nodes
    }

    #[track_caller]
    fn pass(&self, seconds: u64) {
        self.cluster().run(secs(seconds)).unwrap();
    }

    /// Returns how long it took.
    #[track_caller]
    fn within(&self, seconds: u64, is_done: impl Fn(&Cluster) -> bool) -> Duration {
        let (cluster, start) = (self.cluster(), self.cluster().now());
        cluster.run_until(secs(seconds), &is_done).unwrap();
        assert!(is_done(cluster), "not within {seconds} s");
        cluster.now().since(start)
    }

    fn everywhere(&self, fault: Fault) {
        self.nodes().for_each(|node| self.cluster().inflict(node, fault));
    }

    fn set_both_witnesses(&self, node: usize, health: Health) {
        self.cluster().inflict(node, Fault::Storage(health));
        self.cluster().inflict(node, Fault::Api(health));
    }

    fn times(&self, node: usize, is_it: impl Fn(&Event) -> bool) -> Vec<Time> {
        let journal = self.cluster().journal();
        journal.iter().filter(|it| it.node == node && is_it(&it.event)).map(|it| it.time).collect()
    }

    fn count(&self, node: usize, is_it: impl Fn(&Event) -> bool) -> usize {
        self.times(node, is_it).len()
    }

    fn total(&self, is_it: impl Fn(&Event) -> bool) -> usize {
        self.nodes().map(|node| self.count(node, &is_it)).sum()
    }

    fn records(&self, node: usize) -> Vec<Progress> {
        self.cluster().objects(node).cases.iter().map(|case| case.value.record).collect()
    }

    fn stages(&self, node: usize) -> Vec<Stage> {
        self.records(node).iter().map(|record| record.stage).collect()
    }

    fn is_at(&self, node: usize, stage: Stage) -> bool {
        self.cluster().objects(node).cases.iter().any(|case| case.value.record.stage == stage)
    }

    fn node(&self, node: usize) -> NodeFacts {
        self.cluster().objects(node).node.value.clone().unwrap_or_default()
    }

    fn is_armed(&self, node: usize) -> bool {
        self.cluster().status(node) == Some(ArmingStatus::Armed)
    }

    /// It is armed and Ready, and bears no mark or order.
    fn is_in_service(&self, node: usize) -> bool {
        let facts = self.node(node);
        self.is_armed(node)
            && facts.is_ready
            && facts.boot == self.cluster().boot(node)
            && !(facts.is_cordoned || facts.is_our_cordon || facts.is_tainted || facts.fenced.is_some())
            && self.cluster().objects(node).order().is_none()
    }
}

impl Probe for Cluster {
    fn cluster(&self) -> &Cluster {
        self
    }
}
