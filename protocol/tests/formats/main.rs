//! The bytes on the device, on a Lease and in the lock file.

#![cfg(test)]

mod golden;
mod laws;
mod properties;
mod seeded;
