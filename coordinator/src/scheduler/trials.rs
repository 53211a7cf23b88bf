//! Starts trials by creating their build and device jobs. Trials with identical builds share one
//! build job.

use std::collections::{BTreeMap, HashMap};

use itertools::Itertools;
use kernelyard_matrix::Needs;
use kernelyard_model::{JobId, Outcome, RunId, Setup, fingerprint};
use kernelyard_verdicts::Purpose;
use sqlx::Result;

use super::{batch::Batch, evaluation::NewTrial};
use crate::{
    class::Class,
    registry::NodeRegistry,
    store::{Job, NewJob},
};

impl Batch<'_> {
    /// Creates the jobs for `new`. `round` distinguishes the run's successive requests for
    /// trials, which do not share builds.
    pub(super) async fn start(&mut self, run: RunId, new: &[NewTrial], round: usize) -> Result<()> {
        let Some(run) = self.tx.run(run).await?.filter(|_| !new.is_empty()) else {
            return Ok(());
        };
        let first = self.tx.next_job_id().await?.0;
        let (mut jobs, mut links, mut hopeless) =
            (Vec::<NewJob>::new(), BTreeMap::new(), Vec::new());
        let (mut builds, mut alike, mut outlooks) =
            (HashMap::new(), HashMap::new(), HashMap::new());
        let mut add = |key, spec, class, build| {
            let id = JobId(first + jobs.len() as i64);
            jobs.push(NewJob { job: Job::new(id, &run, class, build, self.now), key, spec });
            id
        };
        // Jobs start in the order of their ids, but trials keep the order of the plan.
        let trials = new.iter().map(NewTrial::as_trial).collect_vec();
        for (position, trial) in trials.iter().enumerate().sorted_by_key(|(at, _)| new[*at].place) {
            let is_urgent = matches!(trial.purpose, Purpose::Base | Purpose::Rerun);
            let mut classes = Class::of_jobs(&trial.cell, self.owner.is_fleet());
            classes.iter_mut().for_each(|class| class.is_urgent = is_urgent);
            let (site, least_gpus) = outlooks
                .entry(fingerprint(&classes))
                .or_insert_with(|| build_sites_and_gpus(self.registry, &classes))
                .clone();
            let mut own = trial.cell.jobs(trial.source).into_iter().zip(classes);
            let (spec, class) = own.next().expect("every cell has a build job");
            let refusal = trial.cell.refusal().map(|why| (Outcome::NotRun, why.to_owned()));
            let problem = trial
                .cell
                .unpinned
                .clone()
                .or_else(|| trial.cell.setups().find_map(Setup::missing_recipe));
            let obstacle = refusal.or(problem.map(|why| (Outcome::Error, why)));
            let work = fingerprint(&(
                spec.key(),
                round,
                &obstacle,
                Needs { gpus: None, ..class.needs.clone() },
            ));
            let (key, ships) = (fingerprint(&(&work, site)), class.ships);
            // Checks that need no GPU can follow an equal build wherever that takes place.
            let known = alike.get(&work).filter(|_| trial.cell.needs.gpus.is_none()).copied();
            let (build, ships) = known.unwrap_or_else(|| {
                (*builds.entry(key.clone()).or_insert_with(|| add(key, spec, class, None)), ships)
            });
            alike.entry(work).or_insert((build, ships));
            let later = own.zip(least_gpus).enumerate().map(|(at, ((spec, class), least_gpus))| {
                add(
                    format!("{}-{at}", trial.key()),
                    spec,
                    Class { least_gpus, ships, ..class },
                    Some(build),
                )
            });
            links.insert(position, (trial, [build].into_iter().chain(later).collect()));
            hopeless.extend(obstacle.map(|(outcome, why)| (build, outcome, why)));
        }
        let sharers = jobs.iter().filter_map(|new| new.job.build).counts();
        for NewJob { job, .. } in &mut jobs {
            if !job.class.ships && job.build.is_some_and(|build| sharers[&build] > 1) {
                let class = Class { shares_tree: true, ..job.class.clone() };
                *job = Job::new(job.id, &run, class, job.build, self.now);
            }
        }
        self.tx.insert_jobs(self.owner.name(), &jobs).await?;
        self.tx.insert_trials(run.id, &links.into_values().collect_vec()).await?;
        for (build, outcome, why) in hopeless {
            self.abandon(&jobs[(build.0 - first) as usize].job, outcome, &why).await?;
        }
        Ok(())
    }
}

/// Where the build may take place, as a digest, and how many GPUs each later job can count on.
/// Equal builds are shared, unless they must take place on different nodes.
fn build_sites_and_gpus(registry: &NodeRegistry, classes: &[Class]) -> (String, Vec<u32>) {
    let (build, later) = (&classes[0], classes[1..].iter());
    let places = registry.eligible(build).ok().filter(|eligible| eligible.gpus_at_hand > 0).map(
        |eligible| {
            let agents = registry.taking(build, eligible).map(|member| &member.agent).collect_vec();
            (
                agents,
                registry
                    .offers_for(build, eligible.gpus_at_hand)
                    .map(|offer| &offer.name)
                    .collect_vec(),
            )
        },
    );
    (fingerprint(&(places, build.ships)), later.map(|class| registry.gpus_for(class)).collect())
}
