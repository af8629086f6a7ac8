//! Faults and chores under which a healthy node could be reset.

mod agent;
mod chores;
mod cut_off;
mod outages;
mod overload;
mod slow_api;
