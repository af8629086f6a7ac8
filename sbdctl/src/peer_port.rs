//! Works out whether a node's heartbeats reach the peers that the operator lists for its SBDConfig.

use crate::fleet::{Fleet, Member};
use sbd_api::SBDConfig;
use sbd_api::conditions::{self, PEERS_READY};
use sbd_api::config::PeerStatus;
use sbd_api::peers::PeerProblem;
use sbd_api::protection::UnprotectedReason;

/// What is known of the UDP port between one node and the peers. Each text is a sentence.
pub enum PeerPort {
    /// Every peer has answered the node.
    Open,
    /// Some peers are working, and do not answer the node.
    Blocked(String),
    /// The port cannot be tried until someone fixes this.
    Unusable(String),
    /// The agent lacks the current key. Its kubelet can take 90 s to deliver one.
    NoKey(String),
    /// There is no result, and waiting may bring one.
    Pending(String),
}

impl PeerPort {
    /// Returns `None` if the node's SBDConfig has no `peerWitness`.
    pub fn of(fleet: &Fleet, member: &Member) -> Option<Self> {
        let config = fleet.config_of(member).filter(|config| config.spec.peer_witness)?;
        let node = &member.name;
        if !member.has_live_agent() {
            return Some(Self::Unusable(format!(
                "the agent on {node} is not running, or does not reach the API"
            )));
        }
        let listed = config.status.iter().flat_map(|status| &status.peers);
        let peers: Vec<_> = listed.filter(|peer| peer.node != *node).collect();
        let problem = find_problem(config, member);
        Some(match problem.and_then(|problem| Some((PeerProblem::parse(&problem.code)?, problem.message))) {
            Some((PeerProblem::NoKey, message)) => Self::NoKey(message),
            Some((PeerProblem::Unanswered, message)) => {
                let unanswered = peers.iter().filter(|peer| member.peers.lacks_answer_from(&peer.node));
                let (working, broken): (Vec<&PeerStatus>, Vec<_>) =
                    unanswered.copied().partition(|peer| is_working(fleet, config, peer));
                if working.is_empty() {
                    Self::Pending(format!(
                        "the agent on {} does not work as a peer: fix that first",
                        list(&broken)
                    ))
                } else {
                    Self::Blocked(message)
                }
            }
            Some((PeerProblem::Connecting, _)) | None if peers.is_empty() => {
                Self::without_peers(fleet, config, member)
            }
            Some((PeerProblem::Connecting, _)) | None => {
                // That no peer is reported as unanswered shows nothing, since the agent may have only just begun.
                let answered = &member.peer_report()?.answered;
                let untried: Vec<_> =
                    peers.into_iter().filter(|peer| !answered.contains(&peer.node)).collect();
                if untried.is_empty() {
                    Self::Open
                } else {
                    Self::Pending(format!("{node} has had no answer from {} yet", list(&untried)))
                }
            }
            Some((_, message)) => Self::Unusable(message),
        })
    }

    /// Says why the operator lists no other node as a peer.
    fn without_peers(fleet: &Fleet, config: &SBDConfig, member: &Member) -> Self {
        let is_other =
            |other: &&Member| other.config_name() == member.config_name() && other.name != member.name;
        if !fleet.members.iter().filter(is_other).any(Member::has_live_agent) {
            return Self::Unusable("no other node has an agent that could be a peer".into());
        }
        let ready =
            config.status.as_ref().and_then(|status| conditions::find(&status.conditions, PEERS_READY));
        match ready {
            Some(ready) if ready.reason == PeerProblem::OldAgent.as_str() => {
                Self::Unusable(ready.message.clone())
            }
            Some(ready) => {
                Self::Pending(format!("the operator lists no other node as a peer: {}", ready.message))
            }
            None => Self::Pending("the operator lists no peers. If that lasts, upgrade it".into()),
        }
    }

    /// Why the port is not known to be open.
    pub fn problem(&self) -> Option<&str> {
        match self {
            Self::Open => None,
            Self::Blocked(text) | Self::Unusable(text) | Self::NoKey(text) | Self::Pending(text) => {
                Some(text)
            }
        }
    }

    pub fn may_pass_by_itself(&self) -> bool {
        matches!(self, Self::NoKey(_) | Self::Pending(_))
    }

    /// The word that `preflight` shows.
    pub fn verdict(&self) -> &'static str {
        match self {
            Self::Open => "Open",
            Self::Blocked(_) => "Blocked",
            Self::Unusable(_) | Self::NoKey(_) | Self::Pending(_) => "Unknown",
        }
    }
}

/// Only the operator can tell that an agent's key is outdated, because only it reads the Secret.
fn find_problem(config: &SBDConfig, member: &Member) -> Option<UnprotectedReason> {
    let mut listed = config.status.iter().flat_map(|status| &status.peer_problems);
    match listed.find(|entry| entry.node == member.name && entry.reason == PeerProblem::NoKey.as_str()) {
        Some(entry) => Some(PeerProblem::NoKey.because(&entry.message)),
        None => member.peers.problem(config, member.promise()?),
    }
}

/// Whether the peer runs, listens and has the key, so that only the network can keep it from answering.
fn is_working(fleet: &Fleet, config: &SBDConfig, peer: &PeerStatus) -> bool {
    let Some(host) = fleet.member(&peer.node).filter(|host| host.has_live_agent()) else { return false };
    let problem = find_problem(config, host).and_then(|problem| PeerProblem::parse(&problem.code));
    host.boot() == peer.boot_id.parse().ok()
        && matches!(problem, None | Some(PeerProblem::Unanswered | PeerProblem::Connecting))
}

fn list(peers: &[&PeerStatus]) -> String {
    peers.iter().map(|peer| &*peer.node).collect::<Vec<_>>().join(", ")
}
