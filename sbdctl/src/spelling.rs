//! The words that are printed for the values of enums. Scripts may match them, so they must not
//! change when a variant is renamed.

use sbd_api::lease::DeviceState;
use sbd_api::remediation::{Action, Reason};
use sbd_protocol::State;

pub fn action(action: Action) -> &'static str {
    match action {
        Action::Fence => "Fence",
        Action::Degrade => "Degrade",
        Action::Report => "Report",
    }
}

pub fn reason(reason: Reason) -> &'static str {
    match reason {
        Reason::HeartbeatTimeout => "HeartbeatTimeout",
        Reason::NodeUnresponsive => "NodeUnresponsive",
        Reason::ManualFencing => "ManualFencing",
    }
}

pub fn promise_state(state: State) -> &'static str {
    match state {
        State::Unarmed => "Unarmed",
        State::Armed => "Armed",
        State::Dying => "Dying",
    }
}

pub fn device_state(state: DeviceState) -> &'static str {
    match state {
        DeviceState::Ok => "Ok",
        DeviceState::Blank => "Blank",
        DeviceState::Refused => "Refused",
        DeviceState::Failing => "Failing",
        DeviceState::Unused => "Unused",
        DeviceState::Unknown => "Unknown",
    }
}
