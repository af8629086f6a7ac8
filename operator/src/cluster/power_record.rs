//! The stored result of a node's power check, and the digests that say which settings it is about.
//!
//! A check asks the fence agent for the power state. The node is *miswired* if the answer is "off" while
//! its kubelet runs, because the parameters must then name another machine.

use sbd_api::config::{Machine, PowerFencing};
use sbd_api::lease::{Annotation, PowerCheck};
use serde::{Deserialize, Serialize};
use siphasher::sip::SipHasher13;
use std::collections::BTreeMap;

/// The `power-check` annotation: a [`PowerCheck`], with one more field in the same JSON object.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PowerRecord {
    #[serde(flatten)]
    pub check: PowerCheck,
    /// [`Digests::machine`] of what was tried. `None` if an older operator wrote the record.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub machine: Option<String>,
}

impl Annotation for PowerRecord {
    const KEY: &'static str = PowerCheck::KEY;
}

impl PowerRecord {
    /// Whether the parameters with these digests are known to name a machine that is not the node's.
    pub fn is_miswired(&self, digests: &Digests) -> bool {
        self.check.is_miswired
            && match &self.machine {
                Some(machine) => *machine == digests.machine,
                // An older operator stored only the digest of all the settings.
                None => self.check.tried == digests.tried,
            }
    }

    /// The record to store when `new` follows this one. A check that passes does not clear `is_miswired`,
    /// because the other machine may have been turned on since.
    pub fn followed_by(self, new: Self) -> Self {
        let is_same_machine = match (&self.machine, &new.machine) {
            (Some(old), Some(new)) => old == new,
            // An older operator made the Job, so nothing shows that the parameters have changed.
            (Some(_), None) => true,
            // An older operator stored this record, with only the digest of all the settings.
            (None, _) => self.check.tried == new.check.tried,
        };
        if !(self.check.is_miswired && is_same_machine) {
            return new;
        }
        let check = PowerCheck { problem: self.check.problem, is_miswired: true, ..new.check };
        Self { check, machine: self.machine.or(new.machine) }
    }
}

/// Hashes of a node's power settings. Both are stored, so the way that they are computed must never
/// change. Neither covers the contents of the Secrets.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Digests {
    /// Covers everything that a check tests. A change starts a new check.
    pub tried: String,
    /// Covers only what says which machine is meant: the parameters and the names of the Secrets.
    pub machine: String,
}

impl Digests {
    pub fn of(fencing: &PowerFencing, machine: &Machine) -> Self {
        let program = [encode_option(&fencing.agent), encode_option(&fencing.image)].concat();
        let target = [
            encode_map(&fencing.parameters),
            encode_option(&fencing.secret_name),
            encode_map(&machine.parameters),
            encode_option(&machine.secret_name),
        ]
        .concat();
        let digest = |bytes: &[u8]| format!("{:016x}", SipHasher13::new().hash(bytes));
        Self { machine: digest(&target), tried: digest(&[program, target].concat()) }
    }
}

/// Appends the byte 0xff to mark the end of the text, since that byte never occurs in UTF-8.
fn encode_text(text: &str) -> Vec<u8> {
    [text.as_bytes(), &[0xff]].concat()
}

fn encode_list(length: usize, items: impl Iterator<Item = Vec<u8>>) -> Vec<u8> {
    (length as u64).to_le_bytes().into_iter().chain(items.flatten()).collect()
}

fn encode_option(text: &Option<String>) -> Vec<u8> {
    encode_list(text.iter().len(), text.iter().map(|text| encode_text(text)))
}

fn encode_map(map: &BTreeMap<String, String>) -> Vec<u8> {
    encode_list(map.len(), map.iter().flat_map(|(key, value)| [encode_text(key), encode_text(value)]))
}

#[cfg(test)]
mod tests {
    use super::*;
    use sbd_protocol::record;
    use serde_json::json;

    fn stored(tried: &str, machine: Option<&str>, problem: Option<&str>) -> PowerRecord {
        let (is_miswired, problem) = (problem == Some("off"), problem.map(Into::into));
        let check = PowerCheck { tried: tried.into(), unix_seconds: 1, problem, is_miswired };
        PowerRecord { check, machine: machine.map(Into::into) }
    }

    #[test]
    fn the_digests_keep_their_values() {
        let fencing: PowerFencing = serde_json::from_value(json!({
            "agent": "fence_ipmilan",
            "image": "agents:1",
            "parameters": {"lanplus": "1", "note": "ü"},
            "secretName": "bmc",
            "nodes": {"a": {"parameters": {"ip": "10.0.0.1"}, "secretName": "bmc-a"}},
        }))
        .unwrap();
        let digests = Digests::of(&fencing, &fencing.machine("a").unwrap());
        // The first value is what the first release computes.
        assert_eq!([digests.tried, digests.machine], ["ff7eccfece8e56ba", "0a7cf82217f7db66"]);
    }

    #[test]
    fn the_record_keeps_its_bytes_and_releases_read_each_others() {
        let new = stored("a", Some("m"), Some("off"));
        let text =
            r#"{"version":1,"tried":"a","unixSeconds":1,"problem":"off","isMiswired":true,"machine":"m"}"#;
        assert_eq!(new.encode(), text);
        assert_eq!(record::decode(text), Ok(new.clone()));
        assert_eq!(record::decode(text), Ok(new.check.clone()));
        assert_eq!(record::decode(&new.check.encode()), Ok(stored("a", None, Some("off"))));
    }

    #[test]
    fn a_check_that_passes_clears_any_problem_but_miswiring_which_takes_new_parameters() {
        let passed = stored("b", Some("m"), None);
        let after = |last: PowerRecord| last.followed_by(passed.clone());
        assert_eq!(after(stored("b", Some("m"), Some("password"))), passed);
        assert_eq!(after(stored("a", Some("other"), Some("off"))), passed);
        assert_eq!(after(stored("a", None, Some("off"))), passed);
        for last in [stored("a", Some("m"), Some("off")), stored("b", None, Some("off"))] {
            assert_eq!(after(last), stored("b", Some("m"), Some("off")));
        }
    }

    #[test]
    fn miswiring_holds_for_the_same_machine_before_a_new_image_has_been_checked() {
        let digests = Digests { tried: "b".into(), machine: "m".into() };
        let holds = |tried, machine| stored(tried, machine, Some("off")).is_miswired(&digests);
        assert_eq!([holds("a", Some("m")), holds("b", None)], [true, true]);
        assert_eq!([holds("a", Some("other")), holds("a", None)], [false, false]);
    }
}
