//! Tests of the tools that people operate the product with: `sbdctl`, the Helm chart, the monitoring, and
//! Node Health Check. Tests that need running agents are in the cluster scenarios.

// clippy.toml allows these only inside `#[test]` functions, and not in their helpers.
#![allow(clippy::indexing_slicing, clippy::unwrap_used)]

mod chart;
mod commands;
mod device;
mod explain;
mod failing_proxy;
mod fence;
mod gitops;
mod helm_release;
mod incidents;
mod leader;
mod migrate;
mod monitoring;
mod node_health_check;
mod pacemaker;
mod peers;
mod preflight;
mod session;
mod status;
mod support;
mod teardown;
mod test_cluster;
mod undecodable;
mod usage;
mod webhooks;
