//! Where there is room for a job.

use std::{cmp::Reverse, collections::HashSet};

use itertools::Either;
use kernelyard_matrix::Gpu;

use crate::{
    class::Class,
    roster::{Member, Resource, Roster, Seat, Takers},
};

/// A job goes to the best of so many openings, however large the fleet.
const CHOICE: usize = 24;

/// What is kept for jobs further ahead. Without that, small jobs would take each GPU as it came
/// free, and one that needs several would never start.
#[derive(Default)]
pub(super) struct Room {
    /// By machine and key.
    kept_gpus: HashSet<(String, String)>,
    kept_agents: HashSet<Option<String>>,
}

/// An agent that could start a job now, with the fitting GPUs that it has free.
pub(super) struct Opening<'a> {
    pub member: &'a Member,
    pub gpus: Vec<&'a Gpu>,
}

/// How far one lane has looked. While jobs are placed room only shrinks, so it never looks back.
#[derive(Default)]
pub(super) struct Search {
    found: Vec<Seat>,
    last: Option<Seat>,
}

impl Room {
    pub(super) fn openings<'a>(
        &self,
        roster: &'a Roster,
        (class, takers): (&Class, Takers),
        search: &mut Search,
    ) -> Vec<Opening<'a>> {
        let mut openings = Vec::new();
        search.found.retain(|seat| {
            self.opening(roster, roster.at(seat), class, takers)
                .map(|it| openings.push(it))
                .is_some()
        });
        let mut further = match &class.holder {
            Some(holder) => {
                Either::Left(roster.seat_of(holder).filter(|_| search.last.is_none()).into_iter())
            }
            None => Either::Right(
                roster.with_room(Resource::for_gpus(takers.gpus as usize), search.last.as_ref()),
            ),
        };
        while openings.len() < CHOICE
            && let Some(seat) = further.next()
        {
            let member = roster.at(seat);
            if roster.is_among(member, class, takers)
                && let Some(opening) = self.opening(roster, member, class, takers)
            {
                openings.push(opening);
                search.found.push(seat.clone());
            }
            search.last = Some(seat.clone());
        }
        openings
    }

    fn opening<'a>(
        &self,
        roster: &Roster,
        member: &'a Member,
        class: &Class,
        takers: Takers,
    ) -> Option<Opening<'a>> {
        let has_slot = if class.alone || member.node.slots == 1 {
            member.load.jobs == 0
        } else {
            !member.load.is_taken && (takers.gpus > 0 || member.idle_slots() > 0)
        };
        if !has_slot || !roster.is_listening(member) || self.kept_agents.contains(&member.agent) {
            return None;
        }
        let gpus = if takers.gpus > 0 { self.free_gpus(roster, class, member) } else { Vec::new() };
        (gpus.len() >= takers.gpus as usize).then_some(Opening { member, gpus })
    }

    /// Keeps, on the one agent that is nearest to having room, what such a job will need.
    pub(super) fn keep_for(&mut self, roster: &Roster, class: &Class, takers: Takers) {
        let members = match takers.gpus {
            _ if class.alone || class.holder.is_some() => {
                Either::Left(roster.taking(class, takers))
            }
            0 => return,
            _ => {
                let with_gpus = roster.with_room(Resource::Gpus, None).map(|seat| roster.at(seat));
                Either::Right(with_gpus.filter(|it| roster.is_among(it, class, takers)))
            }
        };
        let free = members
            .filter(|it| roster.is_listening(it))
            .map(|it| (it, self.free_gpus(roster, class, it)));
        let Some((member, free)) =
            free.min_by_key(|(it, free)| (Reverse(free.len()), it.load.jobs))
        else {
            return;
        };
        if class.alone {
            self.kept_agents.insert(member.agent.clone());
        }
        let free = free.into_iter().take(takers.gpus as usize);
        self.kept_gpus.extend(free.map(|gpu| (member.node.machine.clone(), gpu.key())));
    }

    fn free_gpus<'a>(&self, roster: &Roster, class: &Class, member: &'a Member) -> Vec<&'a Gpu> {
        let is_kept =
            |gpu: &Gpu| self.kept_gpus.contains(&(member.node.machine.clone(), gpu.key()));
        let mut gpus = class.gpus_on(&member.node);
        gpus.retain(|gpu| {
            roster.sickness(member, gpu).is_none()
                && !roster.is_booked(member, gpu)
                && !is_kept(gpu)
        });
        gpus
    }
}
