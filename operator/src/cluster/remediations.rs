//! The cached remediations, with an index by node. In a mass failure there are thousands, and each heartbeat
//! makes the operator look for those of one node.

use sbd_api::StorageBasedRemediation as Remediation;
use sbd_service::ObjectKey;
use std::collections::{BTreeMap, BTreeSet, HashMap};

#[derive(Default)]
pub struct Remediations {
    all: BTreeMap<ObjectKey, Remediation>,
    by_node: HashMap<String, BTreeSet<ObjectKey>>,
}

impl Remediations {
    pub fn insert(&mut self, key: ObjectKey, remediation: Remediation) {
        self.remove(&key);
        self.by_node.entry(remediation.node_name().into()).or_default().insert(key.clone());
        self.all.insert(key, remediation);
    }

    pub fn remove(&mut self, key: &ObjectKey) -> Option<Remediation> {
        let old = self.all.remove(key)?;
        let keys = self.by_node.get_mut(old.node_name())?;
        keys.remove(key);
        if keys.is_empty() {
            self.by_node.remove(old.node_name());
        }
        Some(old)
    }

    pub fn values(&self) -> impl Iterator<Item = &Remediation> + Clone {
        self.all.values()
    }

    pub fn of_node(&self, node: &str) -> impl Iterator<Item = &Remediation> + use<'_> {
        self.by_node.get(node).into_iter().flatten().filter_map(|key| self.all.get(key))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::fixture::BOOT;

    #[test]
    fn a_remediation_that_comes_to_name_another_node_is_found_only_under_that_one() {
        let (mut all, key) =
            (Remediations::default(), ObjectKey { namespace: "ns".into(), name: "x".into() });
        let counts = |all: &Remediations| ["a", "b"].map(|node| all.of_node(node).count());
        all.insert(key.clone(), Remediation::automatic("a", BOOT, true));
        assert_eq!(counts(&all), [1, 0]);
        all.insert(key.clone(), Remediation::automatic("b", BOOT, true));
        assert_eq!(counts(&all), [0, 1]);
        assert!(all.remove(&key).is_some());
        assert_eq!((counts(&all), all.by_node.len()), ([0, 0], 0));
    }
}
