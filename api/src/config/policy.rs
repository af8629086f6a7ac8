//! The `automaticRemediation` and `brakes` sections of an SBDConfig, which say when a live node may be
//! reset.

use crate::GoDuration;
use crate::validation::rule;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct AutomaticRemediation {
    /// Whether to release the workloads of nodes that are proven dead, and to fence nodes that stay unhealthy. Set it to false if another tool does both.
    pub enabled: bool,

    /// A node is fenced once it has had one of these conditions for that condition's duration. If the list is empty, only dead nodes are remediated.
    #[schemars(length(max = 32))]
    pub unhealthy_conditions: Vec<UnhealthyCondition>,

    /// How many finished automatic remediations to keep.
    #[schemars(range(min = 1, max = 1000))]
    pub history_limit: i32,
}

impl Default for AutomaticRemediation {
    fn default() -> Self {
        let not_ready = |status: &str| UnhealthyCondition {
            type_: "Ready".into(),
            status: status.into(),
            duration: "60s".into(),
        };
        Self {
            enabled: true,
            unhealthy_conditions: vec![not_ready("False"), not_ready("Unknown")],
            history_limit: 50,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UnhealthyCondition {
    /// The type of the Node condition, such as Ready.
    #[serde(rename = "type")]
    #[schemars(length(min = 1, max = 316))]
    pub type_: String,

    /// The status of that condition that counts as unhealthy.
    #[schemars(extend("enum" = ["True", "False", "Unknown"]))]
    pub status: String,

    /// How long the condition must last before the node is fenced, by the operator's own clock.
    pub duration: GoDuration,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Brakes {
    /// How many nodes may be unhealthy or in remediation at once, including the node to be fenced. It is a count, or a percentage such as 25%. The default is a third of the nodes, and at least one.
    #[schemars(extend("x-kubernetes-validations" = [
        rule(
            "type(self) == int ? self >= 0 : self.matches('^(100|[0-9]{1,2})%$')",
            "must be a count such as 2, or a percentage from 0% to 100%"
        ),
    ]))]
    pub max_unhealthy: Option<IntOrString>,

    /// How long resets stay blocked after a mass failure, which is when more than maxUnhealthy nodes were unhealthy at once.
    pub cooldown: GoDuration,

    /// Whether to fence only one control-plane node at a time, and none if there are fewer than three.
    pub protect_control_plane: bool,

    /// The minimum time between the first and the second order to reset a node. It doubles with each further order.
    pub backoff: GoDuration,

    /// How many times a node may be ordered to reset. After that it gets no more orders and stays cordoned, until an hour has passed without one.
    #[schemars(range(min = 1, max = 100))]
    pub max_orders_per_hour: i32,
}

impl Default for Brakes {
    fn default() -> Self {
        let brakes = sbd_protocol::remediation::Brakes::default();
        Self {
            max_unhealthy: None,
            cooldown: GoDuration(crate::format_duration(brakes.cooldown)),
            protect_control_plane: brakes.protects_control_plane,
            backoff: GoDuration(crate::format_duration(brakes.backoff)),
            max_orders_per_hour: brakes.max_orders.cast_signed(),
        }
    }
}
