//! A map of records that knows which of them have to be written.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::ops::Deref;

use serde::de::DeserializeOwned;

use crate::ports::store::{Record, Records, StoreError, Write};

pub struct Table<K, V> {
    rows: BTreeMap<K, V>,
    changed: BTreeSet<K>,
}

impl<K: Ord + Clone + Display + DeserializeOwned, V: Record + PartialEq> Table<K, V> {
    pub fn read(records: &Records) -> Result<Table<K, V>, StoreError> {
        let mut rows = BTreeMap::new();
        let prefix = V::key("");
        for (key, json) in records.range(prefix.clone()..) {
            let Some(id) = key.strip_prefix(&prefix) else { break };
            let id = serde_json::from_value(id.into()).map_err(|_| StoreError::Damaged(format!("{key} is no key")))?;
            rows.insert(id, V::read(key, json)?);
        }
        Ok(Table { rows, changed: BTreeSet::new() })
    }

    /// Returns whether that is a change.
    pub fn put(&mut self, key: K, value: V) -> bool {
        let is_new = self.rows.get(&key) != Some(&value);
        if is_new {
            self.changed.insert(key.clone());
            self.rows.insert(key, value);
        }
        is_new
    }

    /// Adds the rows that only the other table has, and returns their number.
    pub fn fill_from(&mut self, other: &Table<K, V>) -> usize
    where
        V: Clone,
    {
        let missing: Vec<_> = other.iter().filter(|(key, _)| !self.rows.contains_key(key)).collect();
        missing.into_iter().filter(|(key, value)| self.put(K::clone(key), V::clone(value))).count()
    }

    pub fn retain(&mut self, mut keeps: impl FnMut(&K, &V) -> bool) {
        self.changed.extend(self.rows.extract_if(.., |key, value| !keeps(key, value)).map(|(key, _)| key));
    }

    pub fn remove(&mut self, key: &K) {
        self.changed.extend(self.rows.remove_entry(key).map(|(key, _)| key));
    }

    pub fn take_writes(&mut self) -> Vec<Write> {
        let write = |key: K| self.rows.get(&key).map_or_else(|| V::delete(&key), |value| value.put(&key));
        std::mem::take(&mut self.changed).into_iter().map(write).collect()
    }

    pub fn all_writes(&self) -> impl Iterator<Item = Write> {
        self.rows.iter().map(|(key, value)| value.put(key))
    }
}

impl<K, V> Deref for Table<K, V> {
    type Target = BTreeMap<K, V>;

    fn deref(&self) -> &BTreeMap<K, V> {
        &self.rows
    }
}
