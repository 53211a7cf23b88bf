//! Launching a bench as often as it takes: alone, or in turns with its base.

use std::time::{Duration, Instant};

use kernelyard_figures::{Duel, Samples};
use kernelyard_matrix::{Bench, CheckResult, Gpu, Measurement, Outcome};

use crate::{
    check::{self, Checking},
    gpus::Watch,
    outbox::Outbox,
};

pub(crate) struct Sampler<'a> {
    bench: &'a Bench,
    outbox: &'a Outbox,
    watch: Watch,
    /// How many processes each side has had.
    done: u32,
    /// The largest share of a check's room for results that one process has taken.
    bulk: f64,
}

impl<'a> Sampler<'a> {
    pub(crate) async fn new(bench: &'a Bench, outbox: &'a Outbox, gpus: &[Gpu]) -> Self {
        Self { bench, outbox, watch: Watch::start(gpus).await, done: 0, bulk: 0.0 }
    }

    pub(crate) async fn repeat(mut self, check: &mut Checking<'_>) {
        while self.done < self.bench.repeat && self.launch(check).await {
            self.done += 1;
        }
    }

    /// Until each figure is decided, the budget has ended, or a process has failed.
    pub(crate) async fn alternate<'c>(mut self, head: &mut Checking<'c>, base: &mut Checking<'c>) {
        let start = Instant::now();
        while self.wants_more(&head.result, &base.result, start.elapsed()) {
            let (title, most) = (head.result.title(), self.bench.processes);
            self.outbox.announce(format!("{title}: turn {} of at most {most}", self.done + 1));
            // Each goes first as often as the other, and in no short period that noise could share.
            let [first, second] = match self.done.count_ones() % 2 {
                0 => [&mut *head, &mut *base],
                _ => [&mut *base, &mut *head],
            };
            if !self.launch(first).await || !self.launch(second).await {
                break;
            }
            self.done += 1;
        }
        if base.result.outcome.is_none() {
            base.result = base.result.clone().ended(Outcome::NotRun, head.result.as_obstacle());
        }
    }

    fn wants_more(&self, head: &CheckResult, base: &CheckResult, spent: Duration) -> bool {
        let [head, base] = [head, base].map(|it| Samples::new(&it.measurements));
        // Later processes have longer numbers, and may have been throttled.
        let has_room = f64::from(self.done + 1) * self.bulk < 0.9;
        has_room && Duel { bench: self.bench, base, head }.goal(self.done as usize, spent).is_some()
    }

    /// Adds one process to the check. Returns whether it has passed.
    async fn launch(&mut self, check: &mut Checking<'_>) -> bool {
        self.watch.reset();
        let mut one = check.launch().await;
        let conditions = self.watch.conditions();
        let label = |it: &mut Measurement| {
            (it.process, it.conditions) = (self.done, conditions.clone());
        };
        one.measurements.iter_mut().for_each(label);
        self.bulk = self.bulk.max(check::bulk(&one));

        let mut measurements = std::mem::take(&mut check.result.measurements);
        measurements.append(&mut one.measurements);
        let seconds = check.result.seconds + one.seconds;
        check.result = CheckResult { measurements, seconds, ..one };
        check.result.outcome == Some(Outcome::Passed)
    }
}
