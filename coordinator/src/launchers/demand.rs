//! How many more agents each pool should have, for the jobs that wait.

use std::{cmp::Reverse, collections::HashMap};

use itertools::Itertools;
use jiff::Timestamp;

use crate::{
    registry::{NodeRegistry, Offer},
    store::{Job, LaunchRecord},
};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Demand {
    /// Beyond those that have come, and within the maximum. Jobs of several lanes can share one.
    agents: f64,
    /// When the first of those jobs was queued.
    pub since: Option<Timestamp>,
}

impl Demand {
    pub(crate) fn agents(&self) -> usize {
        // Thirds do not add up exactly.
        (self.agents - 1e-9).ceil() as usize
    }
}

/// `lanes` has the first job and the length of each. A job goes to the fitting pools that have the
/// fewest GPUs, in the order of their names.
pub(crate) fn demands(
    registry: &NodeRegistry,
    lanes: &[(Job, u32)],
    open: &[LaunchRecord],
) -> HashMap<String, Demand> {
    let come = open.iter().filter(|it| it.arrival.is_some()).counts_by(|it| &it.pool);
    let mut demands = HashMap::<String, Demand>::new();
    for (head, length) in lanes.iter().sorted_by_key(|(head, _)| (Reverse(head.priority), head.id))
    {
        // A failing pool is no taker, and must still be tried if it is to recover.
        let needed = |gpus| if head.class.is_on_device() { gpus } else { 0 };
        let at_hand = registry
            .eligible(&head.class)
            .map_or(needed(registry.gpus_for(&head.class)), |it| it.gpus_at_hand);
        let pools = registry
            .offers_for(&head.class, at_hand)
            .min_set_by_key(|it| (it.state.is_failing(), it.pool.gpus));
        let mut jobs = f64::from(*length);
        for Offer { name, pool, .. } in pools {
            let each = f64::from(match needed(at_hand) {
                _ if head.class.alone || pool.slots.get() == 1 => 1,
                0 => pool.slots.get(),
                gpus => pool.gpus / gpus,
            });
            let demand = demands.entry(name.clone()).or_default();
            let room = f64::from(pool.max.get())
                - come.get(name).map_or(0.0, |&it| it as f64)
                - demand.agents;
            let agents = (jobs / each).min(room.max(0.0));
            demand.agents += agents;
            demand.since = demand.since.into_iter().chain([head.queued_at]).min();
            jobs -= agents * each;
        }
    }
    demands
}
