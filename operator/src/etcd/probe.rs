//! Lists the members of an etcd cluster, and probes each to see whether it is healthy or at least reachable.

use super::client::{self, Client, Credentials, Member, MemberList, TIMEOUT};
use super::problem::{Problem, Result};
use crate::reasons::Reason;
use futures::future::join_all;
use tokio::net::TcpStream;

/// A longer member list is refused. etcd advises at most seven members.
const MAX_MEMBERS: usize = 32;

/// The result of probing one member.
pub struct Probed {
    pub member: Member,
    /// A connection to the member, if it is healthy.
    pub client: Option<Client>,
    /// The member is healthy, or something accepts connections on one of its ports.
    pub is_reachable: bool,
}

/// Probes every member. The result is sorted by name.
pub async fn probe_all(endpoints: &[String], credentials: &Credentials) -> Result<Vec<Probed>> {
    let list = list_from_endpoints(endpoints, credentials).await?;
    let probes = list.members.iter().map(|member| probe(member, list.header.cluster_id, credentials));
    let (mut probes, lists): (Vec<_>, Vec<_>) = join_all(probes).await.into_iter().unzip();
    let sorted = |list: &MemberList| {
        let mut members = list.members.clone();
        members.sort_by_key(|member| member.id);
        members
    };
    // The first list may have been stale. Those of the healthy members cannot be.
    if lists.iter().flatten().any(|own| sorted(own) != sorted(&list)) {
        return Err(Problem(Reason::Changing, "etcd's members do not agree on the member list yet".into()));
    }
    probes.sort_by_key(|probe| (probe.member.name.clone(), probe.member.id));
    Ok(probes)
}

/// Gets the member list from an endpoint that has a leader, if any has. An endpoint that is cut off from
/// the others may have an older list.
async fn list_from_endpoints(endpoints: &[String], credentials: &Credentials) -> Result<MemberList> {
    let ask = async |url: &String| {
        let client = Client::new(url, credentials)?;
        tokio::try_join!(client.status(), client.local_members())
    };
    let answers = join_all(endpoints.iter().map(ask)).await;
    let lists = || answers.iter().flatten();
    let Some((_, list)) = lists().min_by_key(|(status, _)| status.leader == 0) else {
        let first_error = endpoints.iter().zip(answers).find_map(|(url, answer)| Some((url, answer.err()?)));
        let cause = first_error.map(|(url, error)| format!("{url}: {error}")).unwrap_or_default();
        let is_any_open = join_all(endpoints.iter().map(|url| is_port_open(url))).await.contains(&true);
        return Err(if is_any_open {
            Problem(Reason::Refused, format!("TLS fails with every endpoint: check the Secret ({cause})"))
        } else {
            Problem(Reason::Unreachable, format!("no endpoint answers: check spec.endpoints ({cause})"))
        });
    };
    if lists().any(|(_, other)| other.header.cluster_id != list.header.cluster_id) {
        let message = "spec.endpoints names members of different clusters: give each its own EtcdMembership";
        return Err(Problem(Reason::TwoClusters, message.into()));
    }
    if list.members.len() > MAX_MEMBERS {
        return Err(Problem(Reason::TooLarge, format!("etcd has more than {MAX_MEMBERS} members")));
    }
    Ok(list.clone())
}

/// Probes one member of the etcd whose id is `cluster`. If the member is healthy, this also returns the
/// member list that it serves.
async fn probe(member: &Member, cluster: u64, credentials: &Credentials) -> (Probed, Option<MemberList>) {
    let connect_if_healthy = async |url: &String| {
        let client = Client::new(url, credentials).ok().filter(|_| url.starts_with("https://"))?;
        let (status, list) = tokio::try_join!(client.status(), client.quorum_members()).ok()?;
        // A loopback URL, or an address that was reused, leads to another member.
        let is_itself = (list.header.cluster_id, list.header.member_id) == (cluster, member.id);
        (is_itself && status.leader != 0 && status.errors.is_empty()).then_some((client, list))
    };
    let ports = join_all(member.client_urls.iter().chain(&member.peer_urls).map(|url| is_port_open(url)));
    let (answers, ports) = tokio::join!(join_all(member.client_urls.iter().map(connect_if_healthy)), ports);
    let (client, list) = answers.into_iter().flatten().next().unzip();
    let is_reachable = client.is_some() || ports.contains(&true);
    (Probed { member: member.clone(), client, is_reachable }, list)
}

/// Whether anything accepts a TCP connection at this URL. It may be the member, with an expired certificate.
async fn is_port_open(url: &str) -> bool {
    let Some(address) = client::host_and_port(url) else { return false };
    tokio::time::timeout(TIMEOUT, TcpStream::connect(address)).await.is_ok_and(|stream| stream.is_ok())
}
