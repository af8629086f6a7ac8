//! Validates an SBDConfig's spec, and computes the values in effect after defaults and limits.
//!
//! It repeats the CRD's checks, because the installed CRD may be from another release.

use super::{PowerFencing, RebootMethod, SBDConfigSpec, Timings, UnhealthyCondition};
use crate::{GoDuration, format_duration};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use sbd_protocol::remediation::{Brakes, Budget};
use sbd_protocol::{Intervals, Settings, Timeouts};
use std::ops::RangeInclusive;
use std::time::Duration;

const DEFAULT_TIMEOUT_SECONDS: i32 = 30;
const DISKLESS_TIMEOUT_SECONDS: i32 = 60;
/// With the margin of a proof and the release, this stays under five minutes.
const DEFAULT_SHUTDOWN_SECONDS: i32 = 285;

/// This is longer than the 5 minutes for which Ceph-CSI keeps a fenced node on Ceph's blocklist, and well short
/// of the 10 minutes after which Rook replaces a monitor that cannot start on its cordoned node.
const DEFAULT_ARMING_WAIT_SECONDS: i32 = 360;
const MIN_INTERVAL: Duration = Duration::from_millis(100);

/// The first field of a spec that is not valid, and what is wrong with it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("spec.{field} {problem}")]
pub struct InvalidConfig {
    pub field: &'static str,
    pub problem: String,
}

/// Where the SBD device is stored.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Storage {
    /// The operator creates a claim of this storage class.
    Class(String),
    /// The user created this claim.
    Claim(String),
}

/// The parsed limits and intervals of `powerFencing`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Power {
    pub attempts: i32,
    pub timeout: Duration,
    pub check_interval: Duration,
}

/// A node is unhealthy once its condition of type `kind` has had `status` for `tolerated`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnhealthyRule {
    pub kind: String,
    pub status: String,
    pub tolerated: Duration,
}

/// A valid spec, with its defaults applied, its durations parsed and its intervals clamped.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EffectiveConfig {
    pub storage: Option<Storage>,
    pub power: Option<Power>,
    /// The settings that each agent arms its watchdog with.
    pub settings: Settings,
    /// How often an observer reads the slots.
    pub scan_interval: Duration,
    /// How long a deleted Node's slot stays reserved.
    pub stale_node_timeout: Duration,
    /// Whether automatic remediation is on. Maintenance and detect-only mode also turn it off.
    pub is_automatic: bool,
    /// The parsed `automaticRemediation.unhealthyConditions`.
    pub symptoms: Vec<UnhealthyRule>,
    /// How many finished automatic remediations to keep.
    pub history_limit: usize,
    pub brakes: Brakes,
}

impl SBDConfigSpec {
    /// Validates the spec, and returns the values in effect.
    pub fn effective(&self) -> Result<EffectiveConfig, InvalidConfig> {
        let settings = self.settings()?;
        self.shutdown_timeout()?;
        self.validate_selector()?;
        self.arming_wait()?;
        self.validate_peers()?;
        let automatic = &self.automatic_remediation;
        let rules = automatic.unhealthy_conditions.iter().map(unhealthy_rule);
        Ok(EffectiveConfig {
            storage: self.storage()?,
            power: self.power_fencing.as_ref().map(effective_power).transpose()?,
            scan_interval: clamped_interval(
                "peerCheckInterval",
                &self.peer_check_interval,
                settings.timeout,
            )?,
            stale_node_timeout: parse_duration("staleNodeTimeout", &self.stale_node_timeout)?,
            is_automatic: automatic.enabled && !self.maintenance && !self.is_detect_only(),
            symptoms: rules.collect::<Result<_, _>>()?,
            history_limit: in_range("automaticRemediation.historyLimit", automatic.history_limit, 1..=1000)?,
            brakes: self.effective_brakes()?,
            settings,
        })
    }

    /// Validates and returns `shutdownTimeoutSeconds`. It is `None` if nodes disarm when they shut down.
    pub fn shutdown_timeout(&self) -> Result<Option<Duration>, InvalidConfig> {
        let seconds = Some(self.shutdown_timeout_seconds.unwrap_or(DEFAULT_SHUTDOWN_SECONDS));
        let check = |seconds| in_range("shutdownTimeoutSeconds", seconds, 60..=3600).map(Duration::from_secs);
        seconds.filter(|&seconds| seconds != 0).map(check).transpose()
    }

    /// Validates and returns `uncordonUnarmedAfterSeconds`.
    pub fn arming_wait(&self) -> Result<Duration, InvalidConfig> {
        let seconds = self.uncordon_unarmed_after_seconds.unwrap_or(DEFAULT_ARMING_WAIT_SECONDS);
        in_range("uncordonUnarmedAfterSeconds", seconds, 0..=86400).map(Duration::from_secs)
    }

    fn validate_peers(&self) -> Result<(), InvalidConfig> {
        if self.hyperconverged && !self.peer_witness {
            Err(invalid("hyperconverged", "relies on the peers: set peerWitness too"))
        } else if self.peer_witness && !self.has_watchdog() {
            let problem = "needs a watchdog: set diskless, sharedStorageClass or sharedStoragePVC too";
            Err(invalid("peerWitness", problem))
        } else {
            Ok(())
        }
    }

    /// Returns `None` if the config is diskless, or uses power fencing alone.
    fn storage(&self) -> Result<Option<Storage>, InvalidConfig> {
        if self.diskless && self.has_storage() {
            return Err(invalid("diskless", "cannot be set together with shared storage"));
        }
        match (self.shared_storage_class.clone(), self.shared_storage_pvc.clone()) {
            (Some(class), None) => Ok(Some(Storage::Class(class))),
            (None, Some(claim)) => Ok(Some(Storage::Claim(claim))),
            (None, None) if self.diskless || self.power_fencing.is_some() => Ok(None),
            (None, None) => Err(invalid("sharedStorageClass", "or spec.sharedStoragePVC must be set")),
            (Some(_), Some(_)) => {
                Err(invalid("sharedStoragePVC", "cannot be set together with sharedStorageClass"))
            }
        }
    }

    fn settings(&self) -> Result<Settings, InvalidConfig> {
        let default = if self.has_storage() { DEFAULT_TIMEOUT_SECONDS } else { DISKLESS_TIMEOUT_SECONDS };
        let seconds = self.sbd_timeout_seconds.unwrap_or(default);
        let timeout = Duration::from_secs(in_range("sbdTimeoutSeconds", seconds, 5..=600)?);
        let watchdog_limit = match &self.watchdog_timeout {
            Some(limit) => parse_duration("watchdogTimeout", limit)?,
            None => timeout,
        };
        if !self.sbd_watchdog_path.starts_with("/dev/") || self.sbd_watchdog_path.contains("..") {
            return Err(invalid(
                "sbdWatchdogPath",
                "must be an absolute path under /dev, such as /dev/watchdog",
            ));
        }
        Ok(Settings {
            timeout,
            // This is the watchdog's normal timeout. Drivers take whole seconds, and at least one.
            long: Duration::from_secs(watchdog_limit.min(timeout / 4).as_secs().max(1)),
            pings_per_timeout: in_range("petIntervalMultiple", self.pet_interval_multiple, 3..=20)?,
            pace: Intervals {
                device: clamped_interval("sbdUpdateInterval", &self.sbd_update_interval, timeout)?,
                late: clamped_interval("iotimeout", &self.iotimeout, timeout)?,
                lease_alone: whole_millis(timeout / 6),
            },
            watchdog_path: self.sbd_watchdog_path.clone(),
            allow_softdog: self.allow_softdog,
            reset_at_once: self.reboot_method != RebootMethod::None
                && !self.is_detect_only()
                && self.has_watchdog(),
        })
    }

    fn effective_brakes(&self) -> Result<Brakes, InvalidConfig> {
        let brakes = &self.brakes;
        let budget = match &brakes.max_unhealthy {
            None => Some(Budget::Third),
            Some(IntOrString::Int(count)) => usize::try_from(*count).ok().map(Budget::Count),
            Some(IntOrString::String(text)) => parse_percent(text).map(Budget::Percent),
        };
        Ok(Brakes {
            budget: budget
                .ok_or(invalid("brakes.maxUnhealthy", "must be a count, or a percentage up to 100%"))?,
            cooldown: parse_duration("brakes.cooldown", &brakes.cooldown)?,
            protects_control_plane: brakes.protect_control_plane,
            backoff: parse_duration("brakes.backoff", &brakes.backoff)?,
            max_orders: in_range("brakes.maxOrdersPerHour", brakes.max_orders_per_hour, 1..=100)?,
        })
    }
}

impl EffectiveConfig {
    /// Returns the bound, which is the longest that a node can run after its last heartbeat, for a watchdog
    /// that can be set to any whole number of seconds.
    pub fn ideal_bound(&self) -> Duration {
        Timeouts::ideal(&self.settings).bound(self.settings.timeout)
    }

    /// Returns the timings as `status.effective` shows them.
    pub fn timings(&self) -> Timings {
        let Settings { long, pace, .. } = self.settings;
        Timings {
            sbd_timeout_seconds: self.settings.timeout.as_secs(),
            watchdog_timeout: format_duration(long),
            sbd_update_interval: format_duration(pace.device),
            peer_check_interval: format_duration(self.scan_interval),
            iotimeout: format_duration(pace.late),
        }
    }
}

fn unhealthy_rule(condition: &UnhealthyCondition) -> Result<UnhealthyRule, InvalidConfig> {
    let tolerated = parse_duration("automaticRemediation.unhealthyConditions.duration", &condition.duration)?;
    Ok(UnhealthyRule { kind: condition.type_.clone(), status: condition.status.clone(), tolerated })
}

fn parse_percent(text: &str) -> Option<u8> {
    text.strip_suffix('%')?.parse().ok().filter(|&percent| percent <= 100)
}

fn effective_power(fencing: &PowerFencing) -> Result<Power, InvalidConfig> {
    if let Some((one, other)) = fencing.nodes_with_same_machine() {
        return Err(invalid("powerFencing.nodes", format!("gives {one} and {other} the same machine")));
    }
    Ok(Power {
        attempts: in_range("powerFencing.attempts", fencing.attempts, 1..=10)?,
        timeout: parse_duration("powerFencing.timeout", &fencing.timeout)?,
        check_interval: parse_duration("powerFencing.checkInterval", &fencing.check_interval)?,
    })
}

fn invalid(field: &'static str, problem: impl Into<String>) -> InvalidConfig {
    InvalidConfig { field, problem: problem.into() }
}

/// Checks that `value` is in `range`, and converts it to the type that the caller needs.
fn in_range<T: TryFrom<i32>>(
    field: &'static str,
    value: i32,
    range: RangeInclusive<i32>,
) -> Result<T, InvalidConfig> {
    let converted = T::try_from(value).ok().filter(|_| range.contains(&value));
    converted.ok_or_else(|| invalid(field, format!("must be from {} to {}", range.start(), range.end())))
}

fn parse_duration(field: &'static str, value: &GoDuration) -> Result<Duration, InvalidConfig> {
    value.parse().map_err(|hint| invalid(field, hint))
}

/// Parses an interval, and clamps it so that several tries fit within `timeout`.
fn clamped_interval(
    field: &'static str,
    value: &GoDuration,
    timeout: Duration,
) -> Result<Duration, InvalidConfig> {
    Ok(whole_millis(parse_duration(field, value)?.min(timeout / 6).max(MIN_INTERVAL)))
}

/// Rounds down to milliseconds. The agent's lock file stores only those, and a restarted agent must read
/// back exactly the settings that it wrote.
fn whole_millis(duration: Duration) -> Duration {
    Duration::new(duration.as_secs(), duration.subsec_millis() * 1_000_000)
}

#[cfg(test)]
mod tests {
    use super::*;
    use sbd_protocol::record;
    use serde_json::{Value, json};

    fn effective(mut spec: Value) -> Result<EffectiveConfig, InvalidConfig> {
        spec["sharedStorageClass"] = "nfs".into();
        serde_json::from_value::<SBDConfigSpec>(spec).unwrap().effective()
    }

    #[test]
    fn the_defaults_give_a_bound_of_32_seconds() {
        let effective = effective(json!({})).unwrap();
        assert_eq!(effective.settings.long, Duration::from_secs(7));
        assert_eq!(effective.ideal_bound(), Duration::from_secs(32));
        assert_eq!(effective.brakes, Brakes::default());
    }

    #[test]
    fn an_interval_that_would_endanger_the_timeout_is_clamped() {
        let spec = json!({"sbdTimeoutSeconds": 10, "sbdUpdateInterval": "60s", "peerCheckInterval": "1ns"});
        let timings = effective(spec).unwrap().timings();
        assert_eq!((&*timings.sbd_update_interval, &*timings.peer_check_interval), ("1.666s", "100ms"));
    }

    #[test]
    fn settings_come_back_from_the_lock_file_unchanged() {
        for seconds in 5..=600 {
            let settings =
                effective(json!({"sbdTimeoutSeconds": seconds, "iotimeout": "1h"})).unwrap().settings;
            assert_eq!(record::decode(&record::encode(&settings)), Ok(settings));
        }
    }

    #[test]
    fn a_value_that_got_past_the_crd_is_refused_by_name() {
        for (spec, field) in [
            (json!({"sbdTimeoutSeconds": -1}), "sbdTimeoutSeconds"),
            (json!({"iotimeout": "-5s"}), "iotimeout"),
            (json!({"sbdWatchdogPath": "/dev/../etc/passwd"}), "sbdWatchdogPath"),
            (json!({"sharedStoragePVC": "mine"}), "sharedStoragePVC"),
            (json!({"diskless": true}), "diskless"),
            (json!({"hyperconverged": true}), "hyperconverged"),
            (
                json!({"powerFencing": {"nodes": {"a": {"secretName": "bmc"}, "b": {"secretName": "bmc"}}}}),
                "powerFencing.nodes",
            ),
            (json!({"brakes": {"maxUnhealthy": "101%"}}), "brakes.maxUnhealthy"),
        ] {
            assert_eq!(effective(spec).unwrap_err().field, field);
        }
        let power_only = json!({"peerWitness": true, "powerFencing": {}});
        let spec: SBDConfigSpec = serde_json::from_value(power_only).unwrap();
        assert_eq!(spec.effective().unwrap_err().field, "peerWitness");
    }
}
