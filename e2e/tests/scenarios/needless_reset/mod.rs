//! Faults and chores under which a healthy node could be reset.

mod admin_tasks;
mod agent;
mod api_lost;
mod outages;
mod overload;
mod slow_api;
