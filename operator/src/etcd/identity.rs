//! Matches an etcd member with a machine. Every way of matching is always tried, because a match with a
//! Node can only keep a member.

use super::client::{self, Member};
use sbd_api::node::NodeView;

/// The member's id in hexadecimal, as `etcdctl` shows it.
pub fn id(member: &Member) -> String {
    format!("{:x}", member.id)
}

/// Every name that the member may go by: its id, its name, its name without the suffix that k3s adds,
/// and the hosts of its peer URLs.
pub fn aliases(member: &Member) -> Vec<String> {
    let is_k3s_suffix = |text: &str| text.len() == 8 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    let stem =
        member.name.rsplit_once('-').filter(|(_, suffix)| is_k3s_suffix(suffix)).map(|(stem, _)| stem.into());
    let hosts = member.peer_urls.iter().filter_map(|url| Some(client::host_and_port(url)?.0));
    let all = [id(member), member.name.clone()].into_iter().chain(stem).chain(hosts);
    all.filter(|alias| !alias.is_empty()).map(|alias| alias.to_ascii_lowercase()).collect()
}

/// Whether the member with these `aliases` runs on this Node: one of them is the Node's name, one of its
/// addresses, or the value of its `label`.
pub fn runs_on(aliases: &[String], node: &NodeView, label: Option<&String>) -> bool {
    let mut names =
        std::iter::once(&node.name).chain(&node.addresses).chain(label.and_then(|key| node.labels.get(key)));
    names.any(|name| aliases.iter().any(|alias| alias.eq_ignore_ascii_case(name)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_matches_by_name_suffix_label_or_peer_address_and_not_by_prefix() {
        let mut node = NodeView::default();
        node.name = "cp-1".into();
        node.addresses = vec!["fd00::1".into()];
        node.labels = [("etcd".into(), "blue".into())].into();
        let matches = |name: &str, peer: &str| {
            let member = Member {
                name: name.into(),
                peer_urls: vec![format!("https://{peer}:2380")],
                ..Member::default()
            };
            runs_on(&aliases(&member), &node, Some(&"etcd".into()))
        };
        assert!(["cp-1", "CP-1", "cp-1-0a1b2c3d", "blue"].into_iter().all(|name| matches(name, "other")));
        assert!(matches("", "[fd00::1]"));
        assert!(!["cp-10", "cp-1-new", "cp", ""].into_iter().any(|name| matches(name, "other")));
    }
}
