//! Tests of the CRDs, the admission policies and the operator, against a real control plane. No kubelet or
//! agent runs: the tests write what those would write.

mod after_release;
mod api_fallback;
mod brakes;
mod configs;
mod daemon_set;
mod fake_agents;
mod fixture;
mod manifests;
mod peer_keys;
mod peers;
mod permissions;
mod planned_work;
mod power_jobs;
mod refused_writes;
mod release_order;
mod remediations;
mod requests;
mod slow_boot_id;
mod stranded_workloads;
mod user_ids;
