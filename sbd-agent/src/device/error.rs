//! What can be wrong with the SBD device. Users read these messages in the status of the SBDConfig.

use sbd_api::lease::DeviceState;
use sbd_protocol::DeviceId;
use std::io::{self, ErrorKind};

#[derive(Debug, thiserror::Error)]
pub enum DeviceError {
    #[error("the SBD device is not formatted")]
    Blank,
    /// The device holds other data, or has a layout that the agent cannot use. The text says which.
    #[error("the SBD device {0}, so it is not used: give the SBDConfig an empty volume, or wipe this one")]
    Unusable(String),
    /// A device's UUID is the UID of its PersistentVolumeClaim, and this one has another.
    #[error(
        "the SBD device has the UUID {0}, so it belongs to another claim: give the SBDConfig an empty volume, or wipe this one"
    )]
    WrongUuid(DeviceId),
    /// The node's slot is past the end of the device, which has this many slots.
    #[error(
        "the SBD device has room for only {0} nodes, unless an observer can add slots: expand its volume to 64Mi, or give the SBDConfig an empty one of that size"
    )]
    Full(u16),
    /// The device has this many slots, and cannot grow.
    #[error(
        "the SBD device has other data after its {0} slots, which is not overwritten: give the SBDConfig an empty volume"
    )]
    NoBlankSpace(u16),
    #[error("the SBD device's file was replaced or truncated")]
    Replaced,
    #[error("I/O on the SBD device failed: {0}")]
    Io(io::Error),
}

impl DeviceError {
    /// Returns the state that the agent reports on its Lease for this error.
    pub fn state(&self) -> DeviceState {
        match self {
            Self::Blank => DeviceState::Blank,
            Self::Unusable(_) | Self::WrongUuid(_) | Self::Full(_) | Self::NoBlankSpace(_) => {
                DeviceState::Refused
            }
            Self::Replaced | Self::Io(_) => DeviceState::Failing,
        }
    }
}

impl From<io::Error> for DeviceError {
    /// A missing file counts as a blank device, because formatting creates the file.
    fn from(error: io::Error) -> Self {
        if error.kind() == ErrorKind::NotFound { Self::Blank } else { Self::Io(error) }
    }
}
