//! `EtcdMembership`: which members of etcd may be removed, and why the others are kept.

use crate::GoDuration;
use crate::crd::{DNS_SUBDOMAIN, LABEL_KEY, rule};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The etcd to look after, and who says that a machine is retired.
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
    doc = "Removes the etcd members of retired machines. It is honoured only in the operator's namespace.",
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
    /// Client URLs, such as https://10.0.0.1:2379. Name several: the other members are found through any that answers.
    #[schemars(length(min = 1, max = 16), inner(length(max = 512), pattern(r"^https://[^/\s]+/?$")))]
    pub endpoints: Vec<String>,

    /// A Secret in this namespace with ca.crt, tls.crt and tls.key.
    #[serde(default = "secret_name")]
    #[schemars(length(max = 253), pattern(DNS_SUBDOMAIN))]
    pub secret_name: String,

    /// A Node label that holds its member's name or id. Members also match Nodes by name and by peer address.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 317), pattern(LABEL_KEY))]
    pub node_label: Option<String>,

    /// How long a member must have been unreachable, on the operator's own clock.
    #[serde(default = "grace_period")]
    pub grace_period: GoDuration,

    /// The fewest voting members that a removal may leave.
    #[serde(default = "minimum_members")]
    #[schemars(range(min = 2, max = 15))]
    pub minimum_members: u8,

    /// Remove nothing, and show what would be removed.
    #[serde(default)]
    pub dry_run: bool,

    /// The machines that are gone for good: each a member's id, name or peer address.
    #[serde(default)]
    #[schemars(length(max = 256), inner(length(min = 1, max = 253)))]
    pub retired: Vec<String>,

    /// Ask an HTTP inventory which machines are retired, in place of that list.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inventory: Option<Inventory>,
}

fn secret_name() -> String {
    "sbd-etcd".into()
}

fn grace_period() -> GoDuration {
    "10m".into()
}

fn minimum_members() -> u8 {
    3
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Inventory {
    /// A GET of it must return JSON that lists every machine of etcd, in one page of up to 4 MiB.
    #[schemars(length(max = 2048), pattern(r"^https?://\S+$"))]
    pub url: String,

    /// A Secret in this namespace with a bearer token in token, the server's CA in ca.crt, or both.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), pattern(DNS_SUBDOMAIN))]
    pub secret_name: Option<String>,

    /// A JSON pointer to the list of machines, such as /droplets. The whole answer if empty.
    #[serde(default)]
    #[schemars(length(max = 253), pattern("^(/.*)?$"))]
    pub items_path: String,

    /// A JSON pointer, within a machine, to its name or address.
    #[serde(default = "name_path")]
    #[schemars(length(max = 253), pattern("^(/.*)?$"))]
    pub name_path: String,

    /// A JSON pointer, within a machine, to its state.
    #[serde(default = "state_path")]
    #[schemars(length(max = 253), pattern("^(/.*)?$"))]
    pub state_path: String,

    /// The states of a machine that is gone for good.
    #[serde(default = "retired_states")]
    #[schemars(length(max = 16))]
    pub retired_states: Vec<String>,

    /// Take a machine that is not listed for retired, as with a cloud that forgets deleted ones.
    #[serde(default)]
    pub absent_means_retired: bool,
}

fn name_path() -> String {
    "/name".into()
}

fn state_path() -> String {
    "/state".into()
}

fn retired_states() -> Vec<String> {
    vec!["retired".into()]
}

/// Each member, and why it is kept.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EtcdMembershipStatus {
    /// The generation that this status describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,

    /// Ready: etcd has a quorum, the source of truth answers, and no member is stale.
    #[serde(default)]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,

    /// Healthy members/all members.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub healthy: Option<String>,

    /// Empty while etcd cannot be read.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub members: Vec<MemberStatus>,

    /// The last 20 members that were removed, and earlier ones that spec.retired still names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub removed: Vec<Removal>,

    /// The members whose removal has begun. Their entries of spec.retired retire no other member.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub removing: Vec<Removal>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MemberStatus {
    /// In hexadecimal, as etcdctl shows it.
    pub id: String,
    /// Empty until it has started.
    pub name: String,
    /// The Node that it matches.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// It has served a read that needed a quorum.
    pub healthy: bool,
    /// It has no Node, and cannot be reached.
    pub stale: bool,
    /// Why it is kept, as one word.
    pub reason: String,
    /// The same, with the way out.
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Removal {
    /// The member's id.
    pub id: String,
    /// Its name.
    pub name: String,
    /// The entries of spec.retired that named it. They retire no later member.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub spent: Vec<String>,
    /// When it was removed, or when its removal began.
    pub at: Time,
}
