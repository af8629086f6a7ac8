//! The rows of the failure matrix in `docs/failures.md`, as tests of a simulated cluster.
//!
//! Every checker runs throughout each test of a cluster, so a test also fails if any guarantee is violated.

mod admission_webhooks;
mod after_release;
mod agent_crashes;
mod brakes;
mod diskless;
mod early_release;
mod hand_over;
mod manual_confirmation;
mod needless_reset;
mod new_settings;
mod observer;
mod peers;
mod planned_work;
mod power_fencing;
mod remediation_lifecycle;
mod remediation_timeouts;
mod rules_in_isolation;
mod shutdown;
mod slow_boot_id;
mod stale_storage;
mod stranded_workloads;
mod support;
mod wrong_release;
