//! What a [`Node`](super::Node) is told, and what it asks for.

use crate::promise::{LeasePromise, Promise, Seat};
use crate::terms::{Settings, Terms, Timeouts};
use crate::time::Time;

/// What the cluster wants of this node.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum DesiredState {
    /// The API has not been read yet. An armed node stays armed.
    Unknown,
    /// No config has this node: disarm, and go quiet.
    Leave,
    /// Make rounds on `seat`, armed or not.
    Join { seat: Seat, settings: Settings, arm: bool },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Action {
    /// Make this call now, and pass its reply to `finish` before anything else.
    Call(Call),
    /// Have another thread write the slot and read the mailbox, then tell `round_ended`.
    DeviceRound(Promise),
    /// Have another thread update the Lease by compare-and-swap, then tell `round_ended`.
    LeaseRound(LeasePromise),
    /// Poll again at this time, or after any input.
    Sleep(Time),
    /// The process may end.
    Exit,
}

/// Something local that never waits on storage or the network.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Call {
    /// Open the watchdog, find its timeouts and leave it on `long`; or leave it stopped, and fail.
    Arm(Settings),
    /// Open the watchdog that an earlier agent left running. This must not ping it.
    Reopen(Settings),
    /// One system call: set the timeout to `seconds` if `set`, else just ping.
    Ping {
        seconds: u16,
        set: bool,
    },
    ReadTimeout,
    /// Close with the magic character, which stops the watchdog.
    Disarm,
    /// Close without it, which pings once more.
    Close,
    WriteTerms(Terms),
    EraseTerms,
    /// Write `b` to `sysrq-trigger`.
    Reset,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reply {
    Done,
    /// To [`Call::Arm`].
    Armed(Timeouts),
    /// To [`Call::ReadTimeout`], in the driver's seconds.
    Seconds(u16),
    Failed,
}

/// Where a node stands, for people.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ArmingStatus {
    /// It has no seat, or is stopping.
    Idle,
    /// It was told not to arm.
    ArmingDisabled,
    AwaitingLease,
    AwaitingDevice,
    AwaitingObserver,
    /// A call failed. Arming will be tried again.
    ArmingFailed,
    Arming,
    Resuming,
    Armed,
    Disarming,
    Ending,
}
