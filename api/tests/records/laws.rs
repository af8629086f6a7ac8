//! The properties that the Lease decoders must have for any input. The seeded test and the fuzz target
//! share this file.

use sbd_api::lease::{Annotation, Assignment, Drill, DrillResult, Order, PowerCheck, Report};
use sbd_protocol::record;
use std::fmt::Debug;

/// Returns whether each decoder accepts `text`. It checks that none panics, and that each decoded value can
/// be encoded and decoded again unchanged.
pub fn text(text: &str) -> [bool; 6] {
    [
        round_trips::<Assignment>,
        round_trips::<Drill>,
        round_trips::<DrillResult>,
        round_trips::<Order>,
        round_trips::<PowerCheck>,
        round_trips::<Report>,
    ]
    .map(|check| check(text))
}

fn round_trips<T: Annotation + PartialEq + Debug>(text: &str) -> bool {
    record::decode::<T>(text)
        .inspect(|value| assert_eq!(record::decode(&value.encode()).as_ref(), Ok(value)))
        .is_ok()
}
