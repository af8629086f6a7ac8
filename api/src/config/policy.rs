//! The parts of an `SBDConfig` that say when a live node may be reset.

use crate::GoDuration;
use crate::crd::rule;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct AutomaticRemediation {
    /// Release the workloads of nodes that are proven dead, and fence nodes that stay unhealthy. Set it to false to leave both to another tool.
    pub enabled: bool,

    /// A node that has any of these for its duration is fenced. With [], only dead nodes are remediated.
    #[schemars(length(max = 32))]
    pub unhealthy_conditions: Vec<UnhealthyCondition>,

    /// How many finished automatic remediations are kept.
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
    /// The type of a Node condition.
    #[serde(rename = "type")]
    #[schemars(length(min = 1, max = 316))]
    pub type_: String,

    /// The status that is unhealthy.
    #[schemars(extend("enum" = ["True", "False", "Unknown"]))]
    pub status: String,

    /// How long it is tolerated, on the operator's own clock.
    pub duration: GoDuration,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Brakes {
    /// How many of the nodes may be unhealthy or in remediation at once, counting the one to be fenced: a count, or a percentage such as 25%. If unset: a third, and at least one.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-validations" = [
        rule(
            "type(self) == int ? self >= 0 : self.matches('^(100|[0-9]{1,2})%$')",
            "must be a count such as 2, or a percentage from 0% to 100%"
        ),
    ]))]
    pub max_unhealthy: Option<IntOrString>,

    /// How long orders stay held after more than maxUnhealthy nodes were unhealthy at once.
    pub cooldown: GoDuration,

    /// Fence one control-plane node at a time, and never one of fewer than three.
    pub protect_control_plane: bool,

    /// The wait between a node's first order and its second. It doubles with each further one.
    pub backoff: GoDuration,

    /// After this many orders a node gets no more, and stays cordoned, until an hour has passed without one.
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
