//! What people operate the product with: `sbdctl`, the chart, the monitoring, and Node Health Check.
//! What needs running agents is in the cluster scenarios.

// clippy.toml allows these only inside `#[test]` functions, and not in their helpers.
#![allow(clippy::indexing_slicing, clippy::unwrap_used)]

mod chart;
mod commands;
mod device;
mod leader;
mod migrate;
mod monitoring;
mod node_health_check;
mod pacemaker;
mod stage;
mod support;
mod undecodable;
mod usage;
