//! The `EtcdMembership` resource, which says when an etcd member may be removed, and shows why the others
//! are kept. The doc comments on its fields become the CRD's descriptions.

use crate::GoDuration;
use crate::validation::{DNS_SUBDOMAIN, LABEL_KEY, rule};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Which etcd cluster to manage, and how to learn that a machine is retired.
#[serde_with::skip_serializing_none]
#[derive(CustomResource, JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[kube(
    group = "storage-based-remediation.medik8s.io",
    version = "v1alpha1",
    kind = "EtcdMembership",
    namespaced,
    status = "EtcdMembershipStatus",
    derive = "PartialEq",
    category = "sbd",
    shortname = "sbdetcd",
    doc = "Removes the etcd members of retired machines. It has no effect outside the operator's namespace.",
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].status"
    ),
    printcolumn(name = "Healthy", type_ = "string", json_path = ".status.healthy"),
    printcolumn(name = "Dry-Run", type_ = "boolean", json_path = ".spec.dryRun"),
    printcolumn(
        name = "Status",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].message"
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[schemars(extend("x-kubernetes-validations" = [
    rule("!(has(self.inventory) && size(self.retired) > 0)", "set only one of retired and inventory"),
]))]
#[serde(rename_all = "camelCase")]
pub struct EtcdMembershipSpec {
    /// Client URLs of etcd, such as https://10.0.0.1:2379. List several. The other members are found through any one that answers.
    #[schemars(length(min = 1, max = 16), inner(length(max = 512), pattern(r"^https://[^/\s]+/?$")))]
    pub endpoints: Vec<String>,

    /// The name of a Secret in this namespace that has etcd client credentials in ca.crt, tls.crt and tls.key.
    #[serde(default = "default_secret_name")]
    #[schemars(length(max = 253), pattern(DNS_SUBDOMAIN))]
    pub secret_name: String,

    /// The key of a Node label that holds the name or ID of the Node's etcd member. Members are also matched to Nodes by name and by peer address.
    #[schemars(length(max = 317), pattern(LABEL_KEY))]
    pub node_label: Option<String>,

    /// How long a member must be unreachable before it is removed, by the operator's own clock.
    #[serde(default = "default_grace_period")]
    pub grace_period: GoDuration,

    /// The minimum number of voting members that must remain after a removal.
    #[serde(default = "default_minimum_members")]
    #[schemars(range(min = 2, max = 15))]
    pub minimum_members: u8,

    /// If true, no member is removed, and the status shows which would be.
    #[serde(default)]
    pub dry_run: bool,

    /// The machines that are permanently gone. Each entry is a member's ID, name or peer address.
    #[serde(default)]
    #[schemars(length(max = 256), inner(length(min = 1, max = 253)))]
    pub retired: Vec<String>,

    /// An HTTP inventory that says which machines are retired, to use instead of retired.
    pub inventory: Option<Inventory>,
}

fn default_secret_name() -> String {
    "sbd-etcd".into()
}

fn default_grace_period() -> GoDuration {
    "10m".into()
}

fn default_minimum_members() -> u8 {
    3
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Inventory {
    /// The URL to GET. It must return JSON that lists every etcd machine, in one page of up to 4 MiB.
    #[schemars(length(max = 2048), pattern(r"^https?://\S+$"))]
    pub url: String,

    /// The name of a Secret in this namespace. It may have a bearer token in token, the server's CA certificate in ca.crt, or both.
    #[schemars(length(max = 253), pattern(DNS_SUBDOMAIN))]
    pub secret_name: Option<String>,

    /// A JSON pointer to the list of machines, such as /droplets. If it is empty, the whole response is the list.
    #[serde(default)]
    #[schemars(length(max = 253), pattern("^(/.*)?$"))]
    pub items_path: String,

    /// A JSON pointer to the name or address within a machine's entry.
    #[serde(default = "default_name_path")]
    #[schemars(length(max = 253), pattern("^(/.*)?$"))]
    pub name_path: String,

    /// A JSON pointer to the state within a machine's entry.
    #[serde(default = "default_state_path")]
    #[schemars(length(max = 253), pattern("^(/.*)?$"))]
    pub state_path: String,

    /// The states which mean that a machine is permanently gone.
    #[serde(default = "default_retired_states")]
    #[schemars(length(max = 16))]
    pub retired_states: Vec<String>,

    /// Whether a machine that is not listed counts as retired. Set it for a cloud that does not list deleted machines.
    #[serde(default)]
    pub absent_means_retired: bool,
}

fn default_name_path() -> String {
    "/name".into()
}

fn default_state_path() -> String {
    "/state".into()
}

fn default_retired_states() -> Vec<String> {
    vec!["retired".into()]
}

/// The members of etcd, and why each one is kept.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EtcdMembershipStatus {
    /// The generation that this status describes.
    pub observed_generation: Option<i64>,

    /// The only condition is Ready: etcd has a quorum, the list of retired machines can be read, and no member is stale.
    #[serde(default)]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,

    /// The number of healthy members and of all members, such as 2/3.
    pub healthy: Option<String>,

    /// The members of etcd. The list is empty while etcd cannot be read.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub members: Vec<MemberStatus>,

    /// The last 20 members that were removed, and any earlier ones that spec.retired still names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub removed: Vec<Removal>,

    /// The members whose removal has begun. The entries of spec.retired that name them cannot retire another member.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub removing: Vec<Removal>,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MemberStatus {
    /// The member's ID in hexadecimal, as etcdctl shows it.
    pub id: String,
    /// The member's name. It is empty until the member has started.
    pub name: String,
    /// The Node that the member runs on, if one matches.
    pub node: Option<String>,
    /// Whether the member has served a read that needs a quorum.
    pub healthy: bool,
    /// Whether the member has no Node and cannot be reached.
    pub stale: bool,
    /// Why the member is kept, as one word.
    pub reason: String,
    /// Why the member is kept, and what to do about it.
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Removal {
    /// The member's ID.
    pub id: String,
    /// The member's name.
    pub name: String,
    /// The entries of spec.retired that named this member. They cannot retire a later member.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub spent: Vec<String>,
    /// When the member was removed, or when its removal began.
    pub at: Time,
}
