//! One look at every member of an etcd.

use super::client::{self, Client, DEADLINE, Member, MemberList};
use super::{Credentials, Problem};
use futures::future::join_all;
use tokio::net::TcpStream;

/// etcd advises seven at most.
const MAX_MEMBERS: usize = 32;

pub struct Surveyed {
    pub member: Member,
    /// A connection to it, if it is healthy.
    pub client: Option<Client>,
    pub is_reachable: bool,
}

pub async fn take(endpoints: &[String], credentials: &Credentials) -> Result<Vec<Surveyed>, Problem> {
    let list = first_list(endpoints, credentials).await?;
    let looks =
        join_all(list.members.iter().map(|member| look(member, list.header.cluster_id, credentials))).await;
    let sorted = |list: &MemberList| {
        let mut members = list.members.clone();
        members.sort_by_key(|member| member.id);
        members
    };
    // The first list may have been stale. Those of the healthy members cannot be.
    if looks.iter().filter_map(|(_, own)| own.as_ref()).any(|own| sorted(own) != sorted(&list)) {
        return Err(Problem::new("Changing", "the members do not agree yet on who belongs to etcd"));
    }
    let mut surveyed: Vec<_> = looks.into_iter().map(|(surveyed, _)| surveyed).collect();
    surveyed.sort_by_key(|it| (it.member.name.clone(), it.member.id));
    Ok(surveyed)
}

/// From a member that has a leader, if any has. One that was cut off may know an older list.
async fn first_list(endpoints: &[String], credentials: &Credentials) -> Result<MemberList, Problem> {
    let answers = join_all(endpoints.iter().map(|url| async move {
        let ask = async {
            let client = Client::new(url, credentials)?;
            tokio::try_join!(client.status(), client.members(false))
        };
        ask.await.map_err(|error| format!("{url}: {error}"))
    }));
    let answers = answers.await;
    let lists = || answers.iter().flatten();
    let Some((_, list)) = lists().min_by_key(|(status, _)| status.leader == 0) else {
        let cause = answers.into_iter().find_map(Result::err).unwrap_or_default();
        return Err(match join_all(endpoints.iter().map(|url| is_open(url))).await.contains(&true) {
            true => Problem::new(
                "Refused",
                format!("no endpoint takes our certificate, or we take none's: check the Secret ({cause})"),
            ),
            false => {
                Problem::new("Unreachable", format!("no endpoint answers: check spec.endpoints ({cause})"))
            }
        });
    };
    match () {
        () if lists().any(|(_, other)| other.header.cluster_id != list.header.cluster_id) => {
            Err(Problem::new(
                "TwoClusters",
                "spec.endpoints names members of different clusters: give each its own EtcdMembership",
            ))
        }
        () if list.members.len() > MAX_MEMBERS => {
            Err(Problem::new("TooLarge", format!("etcd has more than {MAX_MEMBERS} members")))
        }
        () => Ok(list.clone()),
    }
}

/// Also returns the member's own list, if it is healthy.
async fn look(member: &Member, cluster: u64, credentials: &Credentials) -> (Surveyed, Option<MemberList>) {
    let examine = async |url: &String| {
        let client = Client::new(url, credentials).ok().filter(|_| url.starts_with("https://"))?;
        let (status, list) = tokio::try_join!(client.status(), client.members(true)).ok()?;
        // A loopback URL, or an address that was used again, leads to another member.
        let is_itself = (list.header.cluster_id, list.header.member_id) == (cluster, member.id);
        (is_itself && status.leader != 0 && status.errors.is_empty()).then_some((client, list))
    };
    let ports = join_all(member.client_urls.iter().chain(&member.peer_urls).map(|url| is_open(url)));
    let (answers, ports) = tokio::join!(join_all(member.client_urls.iter().map(examine)), ports);
    let (client, list) = answers.into_iter().flatten().next().unzip();
    (
        Surveyed { member: member.clone(), is_reachable: client.is_some() || ports.contains(&true), client },
        list,
    )
}

/// Whatever takes a connection may be the member, with a certificate that has expired.
async fn is_open(url: &str) -> bool {
    let Some(address) = client::address(url) else { return false };
    tokio::time::timeout(DEADLINE, TcpStream::connect(address)).await.is_ok_and(|stream| stream.is_ok())
}
