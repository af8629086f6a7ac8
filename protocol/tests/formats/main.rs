//! Tests of the formats that are stored on the SBD device, on a Lease and in the lock file, and of the datagrams.

#![cfg(test)]

mod datagram_invariants;
mod datagrams;
mod golden;
mod invariants;
mod properties;
mod seeded;
mod witness_sets;
