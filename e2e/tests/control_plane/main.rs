//! The CRDs, the admission policies and the operator, against a real control plane. The tests play
//! the kubelets and the agents.

mod brakes;
mod configs;
mod fixture;
mod manifests;
mod permissions;
mod power_jobs;
mod refused_writes;
mod remediations;
mod requests;
