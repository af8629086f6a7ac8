//! What observers write to a node's mailbox, which is the sector after its slot on the SBD device.

use crate::promise::{BootId, Promise, State};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Mail {
    /// Tells this boot that another node sees its writes. Its arrival shows that this boot sees the
    /// other node's writes too.
    Greeting(BootId),
    /// Tells this boot that it must end. On the device this is the poison pill.
    Order(BootId),
}

/// What a node's mailbox should hold: a pill if the node has an order, or a greeting if it waits to arm.
///
/// `lease` and `slot` are the node's promises as the observer on the node named `observer` sees them, and
/// `mailbox` is what the mailbox holds now. A pill without an order is cleared, and an old greeting is left
/// in place. No node greets itself, since that would not show that the storage is shared.
pub fn desired_content(
    observer: &str,
    lease: &Promise,
    order: Option<BootId>,
    slot: Option<&Promise>,
    mailbox: Option<Mail>,
) -> Option<Mail> {
    let waits_for_greeting =
        slot.is_some_and(|slot| slot.state == State::Unarmed && slot.is_same_writer(lease));
    if order == Some(lease.boot) {
        Some(Mail::Order(lease.boot))
    } else if waits_for_greeting && observer != lease.node {
        Some(Mail::Greeting(lease.boot))
    } else {
        mailbox.filter(|mail| matches!(mail, Mail::Greeting(_)))
    }
}
