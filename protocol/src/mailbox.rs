//! What observers put in a node's mailbox (R2, and the observer's half of N3).

use crate::promise::{BootId, Promise, State};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Mail {
    /// "Another node sees this boot's writes." That it arrives shows the reverse too.
    Greeting(BootId),
    /// "This boot must end." On the device this is the poison pill.
    Order(BootId),
}

/// What the mailbox of the node that wrote `lease` should hold, as `observer` sees it.
pub fn desired_content(
    observer: &str,
    lease: &Promise,
    order: Option<BootId>,
    slot: Option<&Promise>,
    mailbox: Option<Mail>,
) -> Option<Mail> {
    let waits_for_greeting = slot.is_some_and(|slot| {
        (&slot.node, slot.boot, slot.seat, slot.state)
            == (&lease.node, lease.boot, lease.seat, State::Unarmed)
    });
    if order == Some(lease.boot) {
        Some(Mail::Order(lease.boot))
    } else if waits_for_greeting && observer != lease.node {
        Some(Mail::Greeting(lease.boot))
    } else {
        mailbox.filter(|mail| matches!(mail, Mail::Greeting(_)))
    }
}
