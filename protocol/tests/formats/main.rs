//! Tests of the formats that are stored on the SBD device, on a Lease and in the lock file.

#![cfg(test)]

mod golden;
mod invariants;
mod properties;
mod seeded;
