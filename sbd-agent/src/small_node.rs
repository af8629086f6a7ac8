//! The fields of a Node that the agent reads. The decoder of a whole Node is large, and the agent would lock
//! it in memory.

use k8s_openapi::api::core::v1::{Node, NodeStatus, NodeSystemInfo};
use kube::api::ObjectMeta;
use sbd_api::node::NodeView;
use serde::Deserialize;

#[derive(Default, Deserialize, kube::Resource)]
#[resource(inherit = Node)]
#[serde(default)]
pub struct SmallNode {
    metadata: ObjectMeta,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    node_info: NodeInfo,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeInfo {
    #[serde(rename = "bootID")]
    boot_id: String,
}

impl SmallNode {
    /// Returns a view that has only the boot id and what follows from the metadata.
    pub fn into_view(self) -> NodeView {
        let info = NodeSystemInfo { boot_id: self.status.node_info.boot_id, ..NodeSystemInfo::default() };
        let status = NodeStatus { node_info: Some(info), ..NodeStatus::default() };
        Node { metadata: self.metadata, spec: None, status: Some(status) }.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use sbd_api::names;
    use sbd_protocol::BootId;
    use serde_json::json;

    #[test]
    fn a_small_node_has_its_boot_its_fenced_boot_and_its_labels() {
        let (boot, fenced) = (BootId::from_u128(1), BootId::from_u128(2));
        let node = json!({
            "metadata": {"labels": {names::EXCLUDE: "true"}, "annotations": {names::FENCED_BOOT: fenced}},
            "spec": {"unschedulable": true},
            "status": {"nodeInfo": {"bootID": boot, "machineID": "m"}, "images": []},
        });
        let view = SmallNode::deserialize(node).unwrap().into_view();
        assert_eq!((view.boot, view.fenced, view.is_excluded()), (Some(boot), Some(fenced), true));
        assert_eq!(SmallNode::deserialize(json!({"status": {}})).unwrap().into_view().boot, None);
    }
}
