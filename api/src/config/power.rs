//! The part of an `SBDConfig` that says how a node's power is cut.

use crate::GoDuration;
use crate::crd::{DNS_SUBDOMAIN, rule};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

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
    /// A ClusterLabs fence agent, such as fence_ipmilan.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), pattern("^fence_[A-Za-z0-9_]+$"))]
    pub agent: Option<String>,

    /// An image that has the agent on its PATH or in /usr/sbin.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024), pattern(r"^\S+$"))]
    pub image: Option<String>,

    /// The agent's parameters for every node, as it reads them on standard input. Put no credential here.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "parameters")]
    pub parameters: BTreeMap<String, String>,

    /// A Secret in this namespace, whose keys are further parameters for every node.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), pattern(DNS_SUBDOMAIN))]
    pub secret_name: Option<String>,

    /// The parameter that is given the node's name, such as plug. With it, a node need not be in nodes.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 63))]
    pub node_name_parameter: Option<String>,

    /// By node name: what tells its machine from the others. It overrides the above.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 4096))]
    pub nodes: BTreeMap<String, Machine>,

    /// Have the agent turn the power on again after the release.
    pub power_on: bool,

    /// Run kube-fencing's PodTemplates, and honour its annotations, in place of an agent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kube_fencing: Option<KubeFencing>,

    /// How many tries a power cut gets.
    #[schemars(range(min = 1, max = 10))]
    pub attempts: i32,

    /// How long one try may take.
    pub timeout: GoDuration,

    /// How often the agent is asked for each node's power state. A check that failed is repeated each minute.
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

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Machine {
    /// Its own parameters, such as ip.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "parameters")]
    pub parameters: BTreeMap<String, String>,

    /// A Secret with more of them.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), pattern(DNS_SUBDOMAIN))]
    pub secret_name: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct KubeFencing {
    /// Where the PodTemplates are, and where their Jobs run. This namespace if unset.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), pattern(DNS_SUBDOMAIN))]
    pub namespace: Option<String>,
}

/// A line break would add a parameter of its own.
fn parameters(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "object",
        "maxProperties": 64,
        "additionalProperties": { "type": "string", "maxLength": 1024, "pattern": r"^[^\r\n\x00]*$" },
    })
}

impl PowerFencing {
    /// What is the node's own, or `None` if nothing says which machine it is.
    pub fn machine(&self, node: &str) -> Option<Machine> {
        let listed = self.nodes.get(node).filter(|it| **it != Machine::default());
        // A listed node's machine may go by this node's name.
        let is_free = |key: &&String| {
            let by_name = BTreeMap::from([((*key).clone(), node.to_owned())]);
            self.nodes.values().all(|it| it.parameters != by_name || it.secret_name.is_some())
        };
        let by_name = || self.node_name_parameter.as_ref().filter(is_free).map(|_| Machine::default());
        let mut machine = listed.cloned().or_else(by_name)?;
        if let Some(key) = &self.node_name_parameter {
            machine.parameters.entry(key.clone()).or_insert(node.into());
        }
        Some(machine)
    }

    /// Two nodes that are given the same machine. Fencing one would leave it running.
    pub fn nodes_with_same_machine(&self) -> Option<(&str, &str)> {
        let mut seen = BTreeMap::new();
        self.nodes
            .keys()
            .find_map(|node| Some((seen.insert(self.machine(node)?, node.as_str())?, node.as_str())))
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
        let plugs = ["a", "b", "c"].map(|node| fencing.machine(node).map(|it| it.parameters["plug"].clone()));
        assert_eq!(plugs, [Some("b".into()), None, Some("c".into())]);
    }
}
