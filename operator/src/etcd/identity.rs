//! Which machine a member is. Every way of matching is always tried, since a match can only keep a member.

use super::client::{self, Member};
use crate::cluster::NodeView;

pub fn id(member: &Member) -> String {
    format!("{:x}", member.id)
}

/// All that it may be called: its id, its name, that without k3s' suffix, and its peer hosts.
pub fn aliases(member: &Member) -> Vec<String> {
    let is_suffix = |text: &str| text.len() == 8 && text.bytes().all(|it| it.is_ascii_hexdigit());
    let stem =
        member.name.rsplit_once('-').filter(|(_, suffix)| is_suffix(suffix)).map(|(stem, _)| stem.into());
    let hosts = member.peer_urls.iter().filter_map(|url| Some(client::address(url)?.0));
    let all = [id(member), member.name.clone()].into_iter().chain(stem).chain(hosts);
    all.filter(|it| !it.is_empty()).map(|it| it.to_ascii_lowercase()).collect()
}

pub fn is_on(aliases: &[String], node: &NodeView, label: Option<&String>) -> bool {
    let mut names =
        std::iter::once(&node.name).chain(&node.addresses).chain(label.and_then(|key| node.labels.get(key)));
    names.any(|name| aliases.iter().any(|alias| alias.eq_ignore_ascii_case(name)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_matches_by_name_suffix_label_or_peer_address_and_not_by_prefix() {
        let node = NodeView {
            name: "cp-1".into(),
            addresses: vec!["fd00::1".into()],
            labels: [("etcd".into(), "blue".into())].into(),
            ..NodeView::default()
        };
        let matches = |name: &str, peer: &str| {
            let member = Member {
                name: name.into(),
                peer_urls: vec![format!("https://{peer}:2380")],
                ..Member::default()
            };
            is_on(&aliases(&member), &node, Some(&"etcd".into()))
        };
        assert!(["cp-1", "CP-1", "cp-1-0a1b2c3d", "blue"].into_iter().all(|name| matches(name, "other")));
        assert!(matches("", "[fd00::1]"));
        assert!(!["cp-10", "cp-1-new", "cp", ""].into_iter().any(|name| matches(name, "other")));
    }
}
