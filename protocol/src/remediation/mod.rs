//! What the operator does about one node: when it orders a reset, cuts the power, releases the
//! workloads and returns the node to service (rules R1 and R3 to R9).
//!
//! The operator gathers [`Facts`], shows them to the node's [`Timers`], and asks [`plan`] for one
//! [`Step`]. Each step is one write, and all progress is kept in the cluster, so any replica can carry
//! on after any step. A replica that knows less only waits longer.
//!
//! A remediation is *admitted* once it has passed the brakes. A node is *out* while it is unhealthy or is
//! being remediated. A read is *fresh* if it comes from the API server itself, and not from a cache.

mod admission;
mod announced_reset;
mod brakes;
mod disputes;
mod exemptions;
mod expiry;
mod facts;
mod kubelet_lease;
mod next_stage;
mod plan;
mod planner;
mod progress;
mod refusals;
mod release;
mod step;
mod stranded;
mod timers;
mod uncordon;

pub use admission::{AdmissionApi, admit};
pub use brakes::{Brake, Brakes, Budget, ControlPlane, Fleet, STRIKE_MEMORY, Storm, Strikes};
pub use disputes::BOOT_ID_WAIT;
pub use exemptions::Exemption;
pub use facts::{AfterFencing, ExtraFacts, Facts, LeaseFacts, NodeFacts, Pods, Policy, PowerControl};
pub use kubelet_lease::{KubeletLease, MIN_KUBELET_WAIT};
pub use plan::plan;
pub use planner::READY_BEFORE_UNCORDON;
pub use progress::{Origin, Power, Progress, RemediationFacts, RemediationId, Stage, Target};
pub use refusals::RETRY_REFUSED;
pub use release::TAINT_DELAY;
pub use step::{Step, WriteTarget};
pub use timers::Timers;
