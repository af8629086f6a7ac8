//! Readings of a monotonic clock, and a way to remember how long a value has stayed the same.

use core::ops::Add;
use core::time::Duration;
use serde::{Deserialize, Serialize};

/// Nanoseconds on one machine's monotonic clock. Readings from two boots cannot be compared.
///
/// Arithmetic saturates, because a stamp may come from a damaged or hostile witness.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Time(pub u64);

impl Time {
    /// A time that is later than every reading.
    pub const NEVER: Self = Self(u64::MAX);

    /// The time since `earlier`, or zero if that is later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)))
    }
}

/// A value, and since when it has been seen without a change.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Seen<T>(Option<(T, Time)>);

impl<T> Default for Seen<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T: PartialEq> Seen<T> {
    /// Stores the value, and restarts the timer if it has changed. `now` must be read after the value
    /// arrived, or the value would seem older than it is.
    pub fn see(&mut self, value: T, now: Time) {
        if self.value() != Some(&value) {
            self.0 = Some((value, now));
        }
    }

    pub fn value(&self) -> Option<&T> {
        self.0.as_ref().map(|(value, _)| value)
    }

    /// When the value was first seen, or [`Time::NEVER`] if nothing has been seen.
    pub fn since(&self) -> Time {
        self.0.as_ref().map_or(Time::NEVER, |(_, since)| *since)
    }
}

/// Durations are stored as whole milliseconds, rounded up so that a bound never shrinks.
pub(crate) mod millis {
    use core::time::Duration;
    use serde::{Deserialize, Deserializer, Serializer};

    /// Converts a duration to milliseconds.
    pub fn of(duration: Duration) -> u32 {
        u32::try_from(duration.as_nanos().div_ceil(1_000_000)).unwrap_or(u32::MAX)
    }

    pub fn serialize<S: Serializer>(duration: &Duration, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_u32(of(*duration))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
        u32::deserialize(from).map(|ms| Duration::from_millis(ms.into()))
    }
}
