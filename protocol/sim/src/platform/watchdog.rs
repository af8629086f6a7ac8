//! A Linux watchdog device.

use super::clock::Clock;
use sbd_protocol::driver::{Driver, TimeoutControl};
use sbd_protocol::{Time, Timeouts};
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hardware {
    Exact,
    /// It rounds a timeout up to a multiple of this.
    Rounding(u16),
    /// Its timeout cannot be set.
    Fixed(u16),
    /// `iTCO_wdt` on a chipset that resets at the second expiry.
    LateTco,
    /// `iTCO_wdt` on one that resets at the first.
    PromptTco,
    Ipmi,
    /// Breaks an assumption: it never fires.
    Dud,
}

pub struct Watchdog {
    hardware: Hardware,
    clock: Clock,
    pub seconds: u16,
    pub is_open: bool,
    /// [`Time::NEVER`] if it is stopped.
    pub fires_at: Time,
}

impl Watchdog {
    pub fn new(hardware: Hardware, clock: Clock) -> Self {
        let seconds = if let Hardware::Fixed(seconds) = hardware { seconds } else { 30 };
        Self { hardware, clock, seconds, is_open: false, fires_at: Time::NEVER }
    }

    pub fn true_timeout(&self) -> Duration {
        let factor = if self.hardware == Hardware::LateTco { 2 } else { 1 };
        self.clock.stretch(Duration::from_secs(u64::from(self.seconds) * factor))
    }

    pub fn ping(&mut self, now: Time) {
        if self.hardware != Hardware::Dud {
            self.fires_at = now + self.true_timeout();
        }
    }

    /// Opening starts a stopped watchdog, and leaves a running one alone.
    pub fn open(&mut self, now: Time) {
        self.is_open = true;
        if self.fires_at == Time::NEVER {
            self.ping(now);
        }
    }

    pub fn set(&mut self, seconds: u16, now: Time) -> Option<u16> {
        self.seconds = match self.hardware {
            Hardware::Fixed(_) => return None,
            Hardware::Rounding(step) => seconds.next_multiple_of(step),
            _ => seconds,
        };
        self.ping(now);
        Some(self.seconds)
    }

    /// Without the magic character, as when the holder dies.
    pub fn close(&mut self, now: Time) {
        if std::mem::take(&mut self.is_open) {
            self.ping(now);
        }
    }

    pub fn magic_close(&mut self) {
        self.is_open = false;
        self.fires_at = Time::NEVER;
    }

    pub fn arm(&mut self, long: Duration, now: Time) -> Timeouts {
        let (identity, options) = match self.hardware {
            Hardware::LateTco | Hardware::PromptTco => ("iTCO_wdt", 0x180),
            Hardware::Ipmi => ("IPMI", 0x180),
            Hardware::Fixed(_) => ("fixed", 0x100),
            _ => ("settable", 0x180),
        };
        self.open(now);
        self.ping(now);
        let driver = Driver { identity, options: Some(options), nowayout: Some(false) };
        driver.calibrate(&mut At(self, now), long).expect("every simulated watchdog is fit")
    }
}

struct At<'a>(&'a mut Watchdog, Time);

impl TimeoutControl for At<'_> {
    fn set(&mut self, seconds: u16) -> Option<u16> {
        self.0.set(seconds, self.1)
    }

    fn get(&mut self) -> Option<u16> {
        Some(self.0.seconds)
    }
}
