//! Attributes one failure to the change, to the base or to flakiness.

use itertools::Itertools;
use kernelyard_model::CellResult;
use kernelyard_reports::Effect;

use super::symptoms::{FailureSignature, Repetition, Symptom};
use crate::Purpose;

/// The number of base results needed to judge a build failure, and to judge a test or bench
/// failure.
const BUILD_REPETITIONS: usize = 1;
const DEVICE_REPETITIONS: usize = 5;
/// The number of times the change is rerun if the symptom is known to be flaky on the base.
const RERUNS: usize = 4;

/// The results against which one cell's failure is judged.
pub(super) struct Evidence<'a> {
    /// The change's first run.
    pub own: &'a Repetition,
    /// The base's results: `stored` from earlier runs, and `base` from this run.
    pub stored: &'a [Repetition],
    pub base: Vec<Repetition>,
    /// The change's results: the first run, and then the reruns.
    pub first: &'a CellResult,
    pub reruns: Vec<&'a CellResult>,
}

/// A request for trials: whether to run the base or rerun the change, and how many times.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct TrialRequest(pub Purpose, pub usize);

impl Evidence<'_> {
    /// Judges one symptom, or requests more trials. `has_flipped` tells whether the symptom was
    /// flaky on some source before the change.
    pub(super) fn weigh(
        &self,
        symptom: &Symptom,
        has_flipped: bool,
    ) -> Result<(Effect, String), TrialRequest> {
        let is_alike = |take: &&Repetition| take.packages == self.own.packages;
        // If the network or a secret was missing, ignore earlier runs: their network says nothing
        // about today's.
        let earlier = if self.own.deprived.contains(symptom) { &[] } else { self.stored };
        let takes = earlier.iter().chain(&self.base).filter(is_alike);
        let stored = earlier.iter().filter(is_alike).filter_map(|take| take.shows(symptom));
        let own = self.base.iter().filter(is_alike).filter_map(|take| take.shows(symptom));
        let seen = stored.clone().chain(own);
        let (fails, times) = (seen.clone().filter(|&shows| shows).count(), seen.count());

        let messages = takes.clone().filter_map(|take| take.message(symptom)).collect_vec();
        let says_more = self.own.message(symptom).is_some_and(|own| own.adds_to(&messages));
        // Being flaky on the base does not excuse failing every time.
        let flips = has_flipped || (1..times).contains(&fails);
        let is_deterministic = symptom.is_deterministic_in(self.first);
        if flips && !says_more {
            if self.reruns.iter().chain([&self.first]).any(|result| symptom.is_cleared_in(result)) {
                return Ok((Effect::Flaky, "it is also flaky without the change".to_owned()));
            } else if self.reruns.len() < RERUNS {
                return Err(TrialRequest(Purpose::Rerun, RERUNS));
            }
        }
        let needed = if symptom.is_on_device() && !is_deterministic {
            DEVICE_REPETITIONS
        } else {
            BUILD_REPETITIONS
        };
        let to_run = needed.saturating_sub(stored.count());
        if self.base.len() < to_run {
            return Err(TrialRequest(Purpose::Base, to_run));
        }

        let new = |why: &str| (Effect::New, why.to_owned());
        let fails_otherwise = !matches!(symptom.sign, FailureSignature::Test(..))
            && takes.clone().any(|take| take.fails(&symptom.place));
        let excuse = self.base.iter().find_map(|take| take.excuse.as_ref());
        Ok(match excuse {
            Some(why) if times == 0 => {
                (Effect::Error, format!("the base could not be tried: {why}"))
            }
            _ if times == 0 && self.base.iter().any(|take| !is_alike(&take)) => {
                new("the base has other packages")
            }
            _ if times == 0 => new("the base does not get to this check"),
            _ if says_more => new("on the base it fails with another message"),
            _ if fails == times => (Effect::Existing, "the base fails in the same way".to_owned()),
            _ if flips
                && self
                    .reruns
                    .iter()
                    .all(|rerun| Repetition::of(rerun).shows(symptom).is_none()) =>
            {
                (Effect::Error, "it is flaky on the base, and could not be run again".to_owned())
            }
            _ if flips => new("it is flaky on the base, but fails every time with the change"),
            _ if fails_otherwise && symptom.is_on_device() => new(
                "on the base it fails with other output; with `format = \"junit\"` each test is judged apart",
            ),
            _ if fails_otherwise => new("the base does not have this error"),
            _ if times == 1 => new("on the base it does not"),
            _ => new(&format!("on the base it does not, in {times} tries")),
        })
    }
}
