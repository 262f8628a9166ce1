//! Starts, stops and restarts the engine's child actors of one kind.
//!
//! A child that fails has met a bug. Its containers and mounts are left alone, and a new child takes them up from the
//! store, just as it would after a restart of the agent.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use ractor::{ActorId, SpawnErr};

use crate::actor::Address;
use crate::base::clock::Moment;

/// A child that fails is restarted at once, but no more often than this, in case it fails every time.
const RESTART_INTERVAL: Duration = Duration::from_secs(1);

/// The children that take messages of type `M`, by key. `S` is what the engine remembers having sent to each.
pub struct Supervisor<K, M, S> {
    running: BTreeMap<K, Child<M, S>>,
    keys: HashMap<ActorId, K>,
    /// For each child that has ever failed, when it is or was last restarted.
    restart_at: BTreeMap<K, Moment>,
    /// The children that have failed, and have not been restarted yet.
    failed: BTreeSet<K>,
}

pub struct Child<M, S> {
    pub address: Address<M>,
    /// A restarted child begins with the default, and so is sent everything again.
    pub sent: S,
}

impl<K, M, S> Default for Supervisor<K, M, S> {
    fn default() -> Self {
        Supervisor {
            running: BTreeMap::new(),
            keys: HashMap::new(),
            restart_at: BTreeMap::new(),
            failed: BTreeSet::new(),
        }
    }
}

impl<K: Ord + Clone, M: Send + 'static, S: Default> Supervisor<K, M, S> {
    /// Returns the child with this key, and spawns it first if need be. Returns `None` while its restart is not yet
    /// due.
    pub async fn ensure<Spawning: Future<Output = Result<Address<M>, SpawnErr>>>(
        &mut self,
        key: &K,
        now: Moment,
        spawn: impl FnOnce() -> Spawning,
    ) -> Result<Option<&mut Child<M, S>>, SpawnErr> {
        if !self.running.contains_key(key) && self.restart_at.get(key).is_none_or(|moment| *moment <= now) {
            let address = spawn().await?;
            self.failed.remove(key);
            self.keys.insert(address.get_id(), key.clone());
            self.running.insert(key.clone(), Child { address, sent: S::default() });
        }
        Ok(self.running.get_mut(key))
    }

    /// Stops the child with this key for good.
    pub fn stop(&mut self, key: &K) {
        self.failed.remove(key);
        self.restart_at.remove(key);
        if let Some(child) = self.running.remove(key) {
            self.keys.remove(&child.address.get_id());
            child.address.stop(None);
        }
    }

    /// Notes that an actor has ended. Returns its key if it is one of these children, and was not told to stop.
    pub fn child_ended(&mut self, actor: ActorId, now: Moment) -> Option<K> {
        let key = self.keys.remove(&actor)?;
        self.running.remove(&key);
        let restart_at = self.restart_at.get(&key).map_or(now, |last| now.max(*last + RESTART_INTERVAL));
        self.restart_at.insert(key.clone(), restart_at);
        self.failed.insert(key.clone());
        Some(key)
    }

    /// The keys of the children that wait to be restarted.
    pub fn failed(&self) -> impl Iterator<Item = &K> {
        self.failed.iter()
    }

    /// When the next restart is due.
    pub fn next_restart(&self) -> Option<Moment> {
        self.failed.iter().filter_map(|key| self.restart_at.get(key)).min().copied()
    }

    pub fn get_mut(&mut self, key: &K) -> Option<&mut Child<M, S>> {
        self.running.get_mut(key)
    }

    pub fn running(&mut self) -> impl Iterator<Item = (&K, &mut Child<M, S>)> {
        self.running.iter_mut()
    }
}
