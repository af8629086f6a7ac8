//! Removes the etcd members of retired machines, by the rule in [`sbd_protocol::membership`].
//! Every replica looks, so that its timers are good if it comes to lead.

mod client;
mod health;
mod identity;
mod inventory;
mod retirement;
mod secrets;
mod status;
mod survey;
mod warden;

pub use health::{Health, spare};

use crate::Operator;
use futures::future::join_all;
use sbd_protocol::membership::{self, KeepReason, Member, Rules};
use sbd_service::{ApiError, clock};
use secrets::Credentials;
use std::collections::BTreeMap;
use std::time::Duration;
use survey::Surveyed;
use warden::Warden;

const INTERVAL: Duration = Duration::from_secs(2);

/// Why etcd cannot be looked at.
struct Problem {
    reason: &'static str,
    message: String,
}

impl From<ApiError> for Problem {
    fn from(error: ApiError) -> Self {
        Self::new("ApiFailed", error.to_string())
    }
}

impl Problem {
    fn new(reason: &'static str, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }
}

struct Look {
    /// In the order of `health.members`.
    surveyed: Vec<Surveyed>,
    health: Health,
    rules: Rules,
    source_problem: Option<String>,
    /// What etcd said to a removal.
    refusal: Option<String>,
    /// Why a removal could not be written to the status first, and so was not made.
    record_problem: Option<String>,
}

impl Look {
    fn verdict(&self, member: &Member) -> Option<KeepReason> {
        membership::reason_to_keep(member, &self.health.members, self.rules)
    }

    fn doomed(&self) -> Option<&client::Member> {
        let mut all = self.surveyed.iter().zip(&self.health.members);
        all.find(|(_, facts)| self.verdict(facts).is_none()).map(|(it, _)| &it.member)
    }
}

/// Never ends.
pub async fn run(operator: &Operator) {
    let (mut wardens, turn) = (BTreeMap::<_, Warden>::new(), tokio::sync::Mutex::new(()));
    loop {
        let begun = clock::now();
        let memberships = operator.cluster.borrow().memberships.clone();
        wardens.retain(|key, _| memberships.contains_key(key));
        operator.cluster.borrow_mut().etcd.retain(|name, _| memberships.keys().any(|key| key.name == *name));
        if operator.is_synced.get() {
            memberships.keys().for_each(|key| _ = wardens.entry(key.clone()).or_default());
            join_all(
                wardens
                    .values_mut()
                    .zip(memberships.values())
                    .map(|(warden, it)| warden.tend(operator, it, &turn)),
            )
            .await;
        }
        tokio::time::sleep(clock::until(begun + INTERVAL)).await;
    }
}
