//! The scenarios, most of which run the product in a three-node lab. They need root and the image: run them
//! with `make e2e`.

mod after_release;
mod core;
mod diskless;
mod etcd;
mod kubevirt;
mod lab;
mod needless_reset;
mod operating;
mod pacemaker;
mod peers;
mod power_fencing;
mod rollout;
mod slow_boot_id;
mod stalled_fencing;
mod stranded_workloads;
mod support;
mod wrong_release;
