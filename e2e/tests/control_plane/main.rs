//! The CRDs, the admission policies and the operator, against a real control plane. The tests play
//! the kubelets and the agents.

mod authority;
mod brakes;
mod configs;
mod manifests;
mod power;
mod refusals;
mod remediations;
mod requests;
mod stage;
