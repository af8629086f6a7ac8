//! Says which witnesses a node uses, and what is wrong with its peers. The operator and `sbdctl` both ask here,
//! so that they agree.

use crate::lease::{Annotation, Report};
use crate::peers::{PeerReport, PeerReportField, Unproven, read_promise};
use crate::protection::{Cause, UnprotectedReason};
use crate::{SBDConfig, string_enum};
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use sbd_protocol::{LeasePromise, Promise, State, WitnessSet};
use std::net::SocketAddr;

string_enum! {
    /// Why a node does not have all the peers that it is offered.
    #[non_exhaustive]
    pub enum PeerProblem {
        /// Its agent is of a release that has no peers.
        OldAgent = "OldAgent",
        /// Its agent cannot read the current keys.
        NoKey = "NoPeerKey",
        /// Its agent has a key, but cannot listen on its UDP port.
        PortUnavailable = "PeerPortUnavailable",
        Unanswered = "PeersUnanswered",
        /// Nothing is known to be wrong, and the node is about to name its peers.
        Connecting = "ConnectingToPeers",
    }
}

impl PeerProblem {
    /// Pairs this problem with its message, which is a sentence that names the node.
    pub fn because(self, message: impl AsRef<str>) -> UnprotectedReason {
        UnprotectedReason::new(self.as_str(), message.as_ref())
    }
}

/// What a node's Lease says about peers. An earlier boot may have written it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct NodePeers {
    /// The witnesses that the promise names.
    pub witnesses: WitnessSet,
    /// `None` if there is no report, or if an agent of the first release wrote it.
    pub report: Option<PeerReport>,
}

impl NodePeers {
    /// Decodes nothing for a node that has nothing to say about peers, since the operator calls this for each
    /// heartbeat of each node.
    pub fn read(lease: &Lease) -> Self {
        let has = |key, text| lease.annotations().get(key).is_some_and(|record| record.contains(text));
        let record = has(LeasePromise::KEY, r#""witnesses""#).then(|| read_promise(lease)).flatten();
        let report = if has(Report::KEY, r#""peers":{}"#) {
            Some(PeerReport::default())
        } else {
            PeerReportField::read(lease).and_then(|field| field.peers)
        };
        Self { witnesses: record.map(|record| record.witnesses).unwrap_or_default(), report }
    }

    /// Whether a majority of its peers keeps the node running.
    pub fn relies_on_peers(&self) -> bool {
        !self.witnesses.peers.is_empty()
    }

    /// Whether the SBD device keeps the node that made this promise running.
    pub fn relies_on_device(&self, promise: &Promise) -> bool {
        promise.seat.has_device() && !self.witnesses.drops_device
    }

    /// Where the node's agent listens for other agents, if it does.
    pub fn address(&self) -> Option<SocketAddr> {
        self.report.as_ref()?.address
    }

    /// Whether the agent reports that the peer on this node does not answer it.
    pub fn lacks_answer_from(&self, peer: &str) -> bool {
        self.report.as_ref().is_some_and(|report| report.unanswered.iter().any(|node| node == peer))
    }

    /// What is wrong with the peers of a live node whose config has `peerWitness`. `promise` is that of its current
    /// boot. The code is a [`PeerProblem`]. None of these leaves the node unprotected.
    pub fn problem(&self, config: &SBDConfig, promise: &Promise) -> Option<UnprotectedReason> {
        let node = &promise.node;
        let Some(report) = &self.report else {
            let message = format!("the agent on {node} is of a release that has no peers: upgrade it");
            return Some(PeerProblem::OldAgent.because(message));
        };
        if let Some(problem) = &report.problem {
            // An agent that has lost only the file with its keys goes on listening.
            let lacks_port = report.key_generation.is_some() && report.address.is_none();
            let kind = if lacks_port { PeerProblem::PortUnavailable } else { PeerProblem::NoKey };
            return Some(kind.because(format!("on {node}, {problem}")));
        }
        let offered = || config.status.iter().flat_map(|status| &status.peers);
        let unanswered: Vec<_> = offered().filter(|peer| self.lacks_answer_from(&peer.node)).collect();
        if let Some(first) = unanswered.first() {
            let names: Vec<_> = unanswered.iter().map(|peer| &*peer.node).collect();
            let port = first.address.rsplit(':').next().unwrap_or_default();
            return Some(PeerProblem::Unanswered.because(format!(
                "{node} gets no answer from {} on UDP port {port}: open it between the nodes in both directions, or check that the agents there run",
                names.join(", ")
            )));
        }
        let is_named = |name: &str| self.witnesses.peers.iter().any(|peer| peer.node == name);
        let is_behind = offered().count() > 1 && !offered().all(|peer| is_named(&peer.node));
        (promise.state == State::Armed && is_behind)
            .then(|| PeerProblem::Connecting.because(format!("{node} does not rely on all of its peers yet")))
    }

    /// Returns `PeersUnreachable` if this node relies on peers that no observer could ask about its death. That
    /// happens if the node reaches them, and they do not reach each other. `observers` are the working ones.
    pub fn why_unprovable(&self, node: &str, observers: &[(&str, &Self)]) -> Option<UnprotectedReason> {
        let others = || self.witnesses.peers.iter().map(|peer| &*peer.node).filter(|peer| *peer != node);
        let mut first = None;
        for (observer, state) in observers.iter().filter(|(observer, _)| *observer != node) {
            let missing: Vec<_> = others().filter(|peer| state.lacks_answer_from(peer)).collect();
            if missing.is_empty() || others().count() - missing.len() >= self.witnesses.silent_peers_needed()
            {
                return None;
            }
            first = first.or(Some((observer, missing)));
        }
        let (observer, missing) = first?;
        Some(Cause::PeersUnreachable.because(format!(
            "no observer reaches enough of its peers, and {observer} gets no answer from {}: open the agents' UDP port between those nodes",
            missing.join(", ")
        )))
    }
}

impl Unproven {
    /// Whether the node's peers still hear it, so that it is alive.
    pub fn is_heard(&self) -> bool {
        self.unanswered.is_empty()
    }

    /// Says why the node is not proven dead, without the way out.
    pub fn describe(&self, node: &str) -> String {
        match self.unanswered.as_slice() {
            [] => format!("{node} is cut off from the API, but its peers still hear it"),
            [peer] => format!("{node} cannot be proven dead because its peer {peer} does not answer"),
            [first @ .., last] => format!(
                "{node} cannot be proven dead because its peers {} and {last} do not answer",
                first.join(", ")
            ),
        }
    }
}
