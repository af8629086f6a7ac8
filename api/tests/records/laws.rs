//! The properties that the Lease decoders must have for any input. The seeded test and the fuzz target
//! share this file.

use sbd_api::lease::{Annotation, Assignment, Drill, DrillResult, Order, PowerCheck, Report};
use sbd_api::peers::{KeyRing, PeerReportField};
use sbd_protocol::record;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::fmt::Debug;

/// Returns whether each decoder accepts `text`. It checks that none panics, and that each decoded value can
/// be encoded and decoded again unchanged.
pub fn text(text: &str) -> [bool; 8] {
    [
        round_trips::<Assignment>,
        round_trips::<Drill>,
        round_trips::<DrillResult>,
        round_trips::<Order>,
        round_trips::<PowerCheck>,
        round_trips::<Report>,
        record_round_trips::<KeyRing>,
        record_round_trips::<PeerReportField>,
    ]
    .map(|check| check(text))
}

fn round_trips<T: Annotation + PartialEq + Debug>(text: &str) -> bool {
    record::decode::<T>(text)
        .inspect(|value| assert_eq!(record::decode(&value.encode()).as_ref(), Ok(value)))
        .is_ok()
}

/// The same check, for a record that is no annotation of its own.
fn record_round_trips<T: Serialize + DeserializeOwned + PartialEq>(text: &str) -> bool {
    record::decode::<T>(text)
        .inspect(|value| assert!(record::decode(&record::encode(value)).as_ref() == Ok(value)))
        .is_ok()
}
