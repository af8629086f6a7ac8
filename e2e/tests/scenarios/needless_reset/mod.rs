//! Faults and chores under which a healthy node could be reset.

mod agent;
mod chores;
mod outages;
mod overload;
