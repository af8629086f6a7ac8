//! The parts that several controllers use. All controllers run on one thread, so these need no locks.

mod api_client;
mod events;
mod fleet_monitor;
mod leadership;
mod own_pod;
mod pass_pacing;
mod queue;
mod wakeups;
mod workloads;

pub use api_client::{ApiClient, ApiResult, Task, delete_if};
pub use events::{EventType, Events, node_reference};
pub use fleet_monitor::FleetMonitor;
pub use leadership::Leadership;
pub use own_pod::{OwnPod, PodDefaults};
pub use pass_pacing::PassPacing;
pub use queue::Queue;
pub use wakeups::Wakeups;
pub use workloads::{TAINT_VALUE, list_releasable, list_workloads};
pub use workloads::{belongs_to_its_node, is_spared, tolerates_a_release};

use sbd_protocol::remediation::Timers;

/// Each node's timers, by its name. The remediation controller keeps them, and detect-only mode reads them.
pub type NodeTimers = std::cell::RefCell<std::collections::HashMap<String, Timers>>;
