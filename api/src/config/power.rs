//! The `powerFencing` section of an SBDConfig, which says how to turn off a node's power.

use crate::GoDuration;
use crate::validation::{DNS_SUBDOMAIN, rule};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [
    rule("has(self.agent) != has(self.kubeFencing)", "set one of agent and kubeFencing"),
    rule("!has(self.agent) || has(self.image)", "set image to one that holds the fence agent"),
    rule(
        "!has(self.agent) || has(self.nodes) || has(self.nodeNameParameter)",
        "say which machine each node is: set nodes or nodeNameParameter"
    ),
]))]
#[serde(default, rename_all = "camelCase")]
pub struct PowerFencing {
    /// The name of a ClusterLabs fence agent, such as fence_ipmilan.
    #[schemars(length(max = 63), pattern("^fence_[A-Za-z0-9_]+$"))]
    pub agent: Option<String>,

    /// A container image that has the fence agent on its PATH or in /usr/sbin.
    #[schemars(length(max = 1024), pattern(r"^\S+$"))]
    pub image: Option<String>,

    /// The fence agent's parameters for all nodes, by the names that it reads on standard input. Put credentials in a Secret, not here.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "parameters_schema")]
    pub parameters: BTreeMap<String, String>,

    /// The name of a Secret in this namespace. Each of its keys is one more parameter for all nodes.
    #[schemars(length(max = 253), pattern(DNS_SUBDOMAIN))]
    pub secret_name: Option<String>,

    /// The parameter that is set to the node's name, such as plug. If this is set, a node does not need an entry in nodes.
    #[schemars(length(min = 1, max = 63))]
    pub node_name_parameter: Option<String>,

    /// The parameters that identify each node's machine, by node name. They override the parameters for all nodes.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 8000))]
    pub nodes: BTreeMap<String, Machine>,

    /// Whether the fence agent turns the power on again after the workloads are released.
    pub power_on: bool,

    /// Use the PodTemplates and annotations of kube-fencing instead of a fence agent.
    pub kube_fencing: Option<KubeFencing>,

    /// How many times to try to turn the power off.
    #[schemars(range(min = 1, max = 10))]
    pub attempts: i32,

    /// How long one attempt may take.
    pub timeout: GoDuration,

    /// How often to test the fence agent by asking it for each node's power state. A failed check is repeated every minute.
    pub check_interval: GoDuration,
}

impl Default for PowerFencing {
    fn default() -> Self {
        Self {
            agent: None,
            image: None,
            parameters: BTreeMap::new(),
            secret_name: None,
            node_name_parameter: None,
            nodes: BTreeMap::new(),
            power_on: false,
            kube_fencing: None,
            attempts: 3,
            timeout: "2m".into(),
            check_interval: "1h".into(),
        }
    }
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Machine {
    /// The fence agent's parameters for this node only, such as ip.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "parameters_schema")]
    pub parameters: BTreeMap<String, String>,

    /// The name of a Secret with more parameters for this node only.
    #[schemars(length(max = 253), pattern(DNS_SUBDOMAIN))]
    pub secret_name: Option<String>,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct KubeFencing {
    /// The namespace that holds the PodTemplates, and in which their Jobs run. The default is this namespace.
    #[schemars(length(max = 63), pattern(DNS_SUBDOMAIN))]
    pub namespace: Option<String>,
}

/// Returns the schema of a parameter map. It forbids line breaks, because a fence agent would read the text
/// after one as another parameter.
fn parameters_schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "object",
        "maxProperties": 64,
        "additionalProperties": { "type": "string", "maxLength": 1024, "pattern": r"^[^\r\n\x00]*$" },
    })
}

impl PowerFencing {
    /// Returns the parameters that identify this node's machine, or `None` if the config has none for it.
    pub fn machine(&self, node: &str) -> Option<Machine> {
        let listed = self.nodes.get(node).filter(|machine| **machine != Machine::default());
        // A node that is not listed is identified by its name, through `nodeNameParameter`. That is not
        // allowed if the entry of another node already uses this name to identify its own machine.
        let is_unclaimed = |key: &String| {
            let by_name = BTreeMap::from([(key.clone(), node.to_owned())]);
            self.nodes.values().all(|other| other.parameters != by_name || other.secret_name.is_some())
        };
        let by_name = || self.node_name_parameter.as_ref().is_some_and(is_unclaimed).then(Machine::default);
        let mut machine = listed.cloned().or_else(by_name)?;
        if let Some(key) = &self.node_name_parameter {
            machine.parameters.entry(key.clone()).or_insert(node.into());
        }
        Some(machine)
    }

    /// Finds two nodes that are given the same machine. Fencing one of them could turn off the other's
    /// machine, and leave its own running.
    pub fn nodes_with_same_machine(&self) -> Option<(&str, &str)> {
        let mut seen = BTreeMap::new();
        self.nodes.keys().map(String::as_str).find_map(|node| {
            let earlier_node = seen.insert(self.machine(node)?, node)?;
            Some((earlier_node, node))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_is_not_given_the_machine_that_a_listed_node_has() {
        let spec =
            serde_json::json!({"nodeNameParameter": "plug", "nodes": {"a": {"parameters": {"plug": "b"}}}});
        let fencing: PowerFencing = serde_json::from_value(spec).unwrap();
        let plugs = ["a", "b", "c"]
            .map(|node| fencing.machine(node).map(|machine| machine.parameters["plug"].clone()));
        assert_eq!(plugs, [Some("b".into()), None, Some("c".into())]);
    }
}
