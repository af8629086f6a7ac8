//! A map with an entry for each node. The passes over all nodes look each one up in several of these, so a look-up
//! goes by hash. Iteration is in the order of the names, so that two replicas make the same choices.

use indexmap::{IndexMap, map};
use std::ops::Deref;

pub struct ByName<V>(IndexMap<String, V>);

impl<V> Default for ByName<V> {
    fn default() -> Self {
        Self(IndexMap::new())
    }
}

impl<V> ByName<V> {
    pub fn get_mut(&mut self, name: &str) -> Option<&mut V> {
        self.0.get_mut(name)
    }

    pub fn get_or_default(&mut self, name: &str) -> &mut V
    where
        V: Default,
    {
        let index =
            self.0.get_index_of(name).unwrap_or_else(|| self.0.insert_sorted(name.into(), V::default()).0);
        #[expect(clippy::indexing_slicing, reason = "the map has just returned this index")]
        &mut self.0[index]
    }

    pub fn insert(&mut self, name: &str, value: V) {
        match self.0.get_mut(name) {
            Some(old) => *old = value,
            None => drop(self.0.insert_sorted(name.into(), value)),
        }
    }

    pub fn remove(&mut self, name: &str) -> Option<V> {
        self.0.shift_remove(name)
    }

    /// Inserts the value, or removes the name if there is no value.
    pub fn set(&mut self, name: &str, value: Option<V>) {
        match value {
            Some(value) => self.insert(name, value),
            None => drop(self.remove(name)),
        }
    }

    pub fn iter_mut(&mut self) -> map::IterMut<'_, String, V> {
        self.0.iter_mut()
    }

    #[cfg(test)]
    pub fn values_mut(&mut self) -> map::ValuesMut<'_, String, V> {
        self.0.values_mut()
    }
}

impl<V> Deref for ByName<V> {
    type Target = IndexMap<String, V>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<'a, V> IntoIterator for &'a ByName<V> {
    type Item = (&'a String, &'a V);
    type IntoIter = map::Iter<'a, String, V>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.iter()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_order_is_that_of_the_names_whatever_the_order_of_the_changes() {
        let mut map = ByName::default();
        ["d", "b", "a", "e"].into_iter().for_each(|name| map.insert(name, 1));
        *map.get_or_default("c") += 2;
        *map.get_or_default("d") += 2;
        map.set("a", None);
        map.set("b", Some(4));
        let entries: Vec<_> = map.iter().map(|(name, value)| (&**name, *value)).collect();
        assert_eq!(entries, [("b", 4), ("c", 2), ("d", 3), ("e", 1)]);
    }
}
