//! Whose turn it is, and where there is room for that job.

use std::{
    cmp::Reverse,
    collections::{HashMap, HashSet},
    time::Duration,
};

use itertools::Itertools;
use jiff::Timestamp;
use kernelyard_matrix::{Gpu, JobKind, Priority};

use crate::{
    roster::{Member, Resource, Roster, Takers},
    store::Job,
};

/// A lane that has started no job for this long is rescued: it goes first, whatever its priority.
/// A project has one rescue in that time for each priority, or its many lanes would starve the rest.
pub(super) const STARVATION: Duration = Duration::from_secs(15 * 60);

#[derive(Default)]
pub(super) struct Turns {
    /// When each lane last started a job.
    served: HashMap<String, Timestamp>,
    rescued: HashMap<(String, Priority), Timestamp>,
    /// The number of each project's last turn.
    projects: HashMap<(String, Resource), u64>,
    count: u64,
    /// Since when no agent can take a lane's jobs.
    stranded: HashMap<String, Timestamp>,
}

pub(super) struct Turn<'a> {
    pub job: &'a Job,
    /// Never empty.
    pub openings: Vec<Opening<'a>>,
    pub is_rescue: bool,
}

/// An agent that could start a job now, with the GPUs that it would get.
pub(super) struct Opening<'a> {
    pub member: &'a Member,
    pub gpus: Vec<Gpu>,
    /// How many that fit it would still be free.
    pub spare_gpus: usize,
}

impl Turns {
    /// The first job in order for which there is room.
    pub(super) fn next<'a>(
        &self,
        roster: &'a Roster,
        heads: &'a [Job],
        now: Timestamp,
    ) -> Option<Turn<'a>> {
        let able = heads.iter().filter_map(|job| Some((job, roster.takers(&job.class).ok()?)));
        let mut able = able.collect_vec();
        let rescues = self.rescues(able.iter().map(|(job, _)| *job), now);
        let rescue = |job: &Job| rescues.iter().position(|it| it.id == job.id);
        able.sort_by_cached_key(|(job, takers)| {
            (rescue(job).unwrap_or(usize::MAX), self.rank(roster, job, takers))
        });
        let mut room = Room { roster, kept_gpus: HashSet::new(), kept_agents: HashSet::new() };
        for (job, takers) in able {
            let openings = room.openings(job, &takers);
            if !openings.is_empty() {
                return Some(Turn { job, openings, is_rescue: rescue(job).is_some() });
            }
            room.keep_for(job, &takers);
        }
        None
    }

    /// The longest unserved first.
    fn rescues<'a>(&self, heads: impl Iterator<Item = &'a Job>, now: Timestamp) -> Vec<&'a Job> {
        let since = |job: &Job| {
            self.served.get(&job.lane).map_or(job.queued_at, |&it| it.max(job.queued_at))
        };
        let is_due = |job: &&Job| {
            let last = self.rescued.get(&(job.project.clone(), job.priority));
            last.map_or(since(job), |&last| last.max(since(job))) + STARVATION <= now
        };
        let due = heads.filter(is_due).sorted_by_key(|job| (since(job), job.id));
        due.unique_by(|job| (&job.project, job.priority)).collect()
    }

    /// Within a project, urgent jobs go first, and device jobs before builds: each finishes a cell and frees a tree.
    fn rank(&self, roster: &Roster, job: &Job, takers: &Takers) -> impl Ord + use<> {
        let resource = Resource::for_gpus(takers.gpus as usize);
        let last_turn = self.projects.get(&(job.project.clone(), resource)).copied();
        let fairness = (roster.share(&job.project, resource), last_turn);
        (
            Reverse(job.priority),
            fairness,
            !job.class.is_urgent,
            job.class.kind != JobKind::Device,
            job.id,
        )
    }

    pub(super) fn record(&mut self, job: &Job, gpus: usize, is_rescue: bool, now: Timestamp) {
        if is_rescue {
            self.rescued.retain(|_, last| *last + STARVATION > now);
            self.rescued.insert((job.project.clone(), job.priority), now);
        }
        self.count += 1;
        self.served.insert(job.lane.clone(), now);
        self.projects.insert((job.project.clone(), Resource::for_gpus(gpus)), self.count);
    }

    /// Notes that no agent can take the job, and returns since when that has been so.
    pub(super) fn strand(&mut self, job: &Job, now: Timestamp) -> Timestamp {
        job.queued_at.max(*self.stranded.entry(job.lane.clone()).or_insert(now))
    }

    pub(super) fn unstrand(&mut self, job: &Job) {
        self.stranded.remove(&job.lane);
    }

    pub(super) fn forget_waits(&mut self) {
        self.stranded.clear();
    }

    /// Forgets the lanes that have emptied, and the projects that have long had no turn.
    pub(super) fn keep_only(&mut self, heads: &[Job]) {
        let lanes: HashSet<_> = heads.iter().map(|job| &job.lane).collect();
        self.served.retain(|lane, _| lanes.contains(lane));
        self.stranded.retain(|lane, _| lanes.contains(lane));
        self.projects.retain(|_, turn| *turn + 1000 > self.count);
    }
}

/// What is free, less what is kept for jobs further ahead. Without that, small jobs would take
/// each GPU as it came free, and one that needs several would never start.
struct Room<'a> {
    roster: &'a Roster,
    kept_gpus: HashSet<(&'a str, String)>,
    kept_agents: HashSet<&'a Option<String>>,
}

impl<'a> Room<'a> {
    fn openings(&self, job: &Job, takers: &Takers<'a>) -> Vec<Opening<'a>> {
        let opening = |&member: &&'a Member| {
            let has_slot = if job.class.alone || member.node.slots == 1 {
                member.load.jobs == 0
            } else {
                !member.load.is_taken && (takers.gpus > 0 || member.idle_slots() > 0)
            };
            if !has_slot
                || !self.roster.is_listening(member)
                || self.kept_agents.contains(&member.agent)
            {
                return None;
            }
            let mut gpus = self.free_gpus(job, member);
            let spare_gpus = gpus.len().checked_sub(takers.gpus as usize)?;
            gpus.truncate(takers.gpus as usize);
            Some(Opening { member, gpus: gpus.into_iter().cloned().collect(), spare_gpus })
        };
        takers.members.iter().filter_map(opening).collect()
    }

    /// Keeps, on the one agent that is nearest to having room, what the job will need.
    fn keep_for(&mut self, job: &Job, takers: &Takers<'a>) {
        let members = takers.members.iter().copied().filter(|it| self.roster.is_listening(it));
        let nearest =
            members.min_by_key(|it| (Reverse(self.free_gpus(job, it).len()), it.load.jobs));
        let Some(member) = nearest else { return };
        if job.class.alone {
            self.kept_agents.insert(&member.agent);
        }
        let free = self.free_gpus(job, member).into_iter().take(takers.gpus as usize);
        self.kept_gpus.extend(free.map(|gpu| (member.node.machine.as_str(), gpu.key())));
    }

    fn free_gpus(&self, job: &Job, member: &'a Member) -> Vec<&'a Gpu> {
        let is_kept = |gpu: &Gpu| self.kept_gpus.contains(&(&member.node.machine, gpu.key()));
        let mut gpus = job.class.gpus_on(&member.node);
        gpus.retain(|gpu| {
            !member.is_sick(gpu) && !self.roster.is_booked(member, gpu) && !is_kept(gpu)
        });
        gpus
    }
}
