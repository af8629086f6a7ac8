//! Rows of the failure matrix, in virtual time. Every checker runs throughout each of them.

mod brakes;
mod clean_up;
mod confirmation;
mod diskless;
mod needless_reset;
mod power;
mod refusals;
mod single_rules;
mod stale_storage;
mod support;
mod timeouts;
mod wrong_release;
