//! One worker's view of the table, and its choice among a backend's targets.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Deref;
use std::rc::Rc;
use std::sync::Arc;

use super::pool::Pool;
use crate::builtin::ingress::shared::{BackendKey, LiveBackend, LiveTarget, Routing, Standing};
use crate::model::ingress::Hop;

#[derive(Default)]
pub struct View {
    pub routing: Arc<Routing>,
    /// One for each of the routing's backends, in their order.
    pub balancers: Vec<Rc<Balancer>>,
}

impl View {
    /// Returns the view of a later table, which keeps the connections to the targets that stay.
    pub fn next(&self, routing: Arc<Routing>) -> View {
        let mut old: BTreeMap<_, _> = self.pools().map(|pool| (Arc::as_ptr(&pool.target), pool.clone())).collect();
        let mut pool_of = |target: &Arc<LiveTarget>| {
            old.remove(&Arc::as_ptr(target)).unwrap_or_else(|| Rc::new(Pool::new(target.clone())))
        };
        let mut balancers = Vec::new();
        for backend in &routing.backends {
            let pools = backend.targets.iter().map(&mut pool_of).collect();
            let turn = self.balancer(&backend.key()).map_or(0, |balancer| balancer.turn.get());
            balancers.push(Rc::new(Balancer { backend: backend.clone(), pools, turn: Cell::new(turn) }));
        }
        old.values().for_each(|pool| pool.close_idle());
        View { routing, balancers }
    }

    pub fn balancer(&self, key: &BackendKey) -> Option<&Rc<Balancer>> {
        self.balancers.get(self.routing.position(key)?)
    }

    pub fn pools(&self) -> impl Iterator<Item = &Rc<Pool>> {
        self.balancers.iter().flat_map(|balancer| &balancer.pools)
    }
}

pub struct Balancer {
    pub backend: Arc<LiveBackend>,
    pools: Vec<Rc<Pool>>,
    /// The position of the target that wins a tie.
    turn: Cell<usize>,
}

impl Balancer {
    /// Whether one of this host's own tasks would take a request.
    pub fn has_own_task(&self) -> bool {
        self.pools.iter().any(|pool| pool.target.peer.is_none() && pool.target.standing() != Standing::Unusable)
    }

    /// Chooses the target with the fewest open requests, other than those in `tried`.
    pub fn choose(&self, tried: &[Rc<Pool>], last_hop: Option<Hop>) -> Option<Lease> {
        loop {
            let mut best = None;
            for offset in 0..self.pools.len() {
                let position = (self.turn.get() + offset) % self.pools.len();
                let pool = &self.pools[position];
                let rank =
                    (pool.target.standing(), pool.target.hop() == Some(Hop::Second), pool.target.open_requests());
                let is_candidate = rank.0 != Standing::Unusable
                    && pool.target.follows(last_hop)
                    && !tried.iter().any(|other| Rc::ptr_eq(pool, other));
                if is_candidate && best.is_none_or(|(best_rank, _)| rank < best_rank) {
                    best = Some((rank, position));
                }
            }
            let (_, position) = best?;
            // This fails only if the target has left since it was ranked.
            if self.pools[position].target.begin_request() {
                self.turn.set(position + 1);
                return Some(Lease(self.pools[position].clone()));
            }
        }
    }
}

/// Counts as one open request to a target until it is dropped.
pub struct Lease(Rc<Pool>);

impl Deref for Lease {
    type Target = Rc<Pool>;

    fn deref(&self) -> &Rc<Pool> {
        &self.0
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.0.target.end_request();
    }
}
