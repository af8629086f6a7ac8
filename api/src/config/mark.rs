//! A field of another resource, which says there that a node is degraded.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Mark {
    /// The resource's API group. The version is whichever the API server prefers.
    #[schemars(length(max = 253), pattern(crate::crd::DNS_SUBDOMAIN))]
    pub group: String,

    /// The resource's kind.
    #[schemars(length(min = 1, max = 63))]
    pub kind: String,

    /// Its namespace, if it has one. {node} stands for the node's name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub namespace: Option<String>,

    /// Its name. {node} stands for the node's name.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,

    /// The field, such as spec.state or status.fenced.
    #[schemars(length(max = 253), pattern(r"^(spec|status)(\.[A-Za-z0-9_-]+)+$"))]
    pub field: String,

    /// What to set it to: any JSON value.
    #[schemars(schema_with = "anything")]
    pub value: serde_json::Value,
}

fn anything(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({ "x-kubernetes-preserve-unknown-fields": true })
}
