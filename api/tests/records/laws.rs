//! What must hold for any text on a Lease. The property test and the fuzz target share this.

use sbd_api::lease::{Annotation, Assignment, Drill, DrillResult, Order, PowerCheck, Report};
use sbd_protocol::record;
use std::fmt::Debug;

/// Whether each decoder accepts `text`. None panics, and what one reads survives a second trip.
pub fn text(text: &str) -> [bool; 6] {
    [
        survives::<Assignment>,
        survives::<Drill>,
        survives::<DrillResult>,
        survives::<Order>,
        survives::<PowerCheck>,
        survives::<Report>,
    ]
    .map(|law| law(text))
}

fn survives<T: Annotation + PartialEq + Debug>(text: &str) -> bool {
    record::decode::<T>(text).inspect(|it| assert_eq!(record::decode(&it.encode()).as_ref(), Ok(it))).is_ok()
}
