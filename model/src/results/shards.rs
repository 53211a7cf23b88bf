//! Judges a check by its tests, and joins the results of a check's shards.

use std::collections::HashSet;

use itertools::Itertools;

use crate::{CheckResult, Outcome, TestOutcome, TestResult};

const ALL_SKIPPED: &str = "every test was skipped";

impl TestResult {
    /// Returns a check's outcome and its reason, or None if the check passed. The command's
    /// `complaint` is not enough, because CTest can exit with 0 although no test ran.
    pub fn judge(tests: &[Self], complaint: Option<String>) -> Option<(Outcome, String)> {
        let failed = tests.iter().filter(|test| test.outcome == TestOutcome::Failed).collect_vec();
        if !failed.is_empty() {
            let (count, names) = (failed.len(), Self::first_names(&failed));
            Some((Outcome::Failed, format!("{count} of {} tests failed: {names}", tests.len())))
        } else if tests.is_empty() {
            Some((Outcome::Failed, "no tests were found".to_owned()))
        } else if let Some(complaint) = complaint {
            Some((Outcome::Failed, complaint))
        } else {
            let all_skipped = tests.iter().all(|test| test.outcome == TestOutcome::Skipped);
            all_skipped.then(|| (Outcome::NotRun, ALL_SKIPPED.to_owned()))
        }
    }

    pub fn first_names(tests: &[&Self]) -> String {
        let names = tests.iter().take(3).map(|test| test.name.as_str());
        names.chain((tests.len() > 3).then_some("…")).join(", ")
    }
}

impl CheckResult {
    /// The reason that a passed shard gives if the other shards have all the tests.
    pub const EMPTY_SHARD: &str = "the other shards have all the tests";

    /// The reason why a check under compute-sanitizer has not run, although its tests passed.
    pub const NO_CUDA_CALL: &str = "no test made a CUDA call, so compute-sanitizer checked nothing";

    /// Joins the results of a check's shards, which may have been read without their tests. The
    /// time is that of the slowest shard.
    pub fn of_shards(shards: Vec<Self>) -> Option<Self> {
        let weight = |shard: &&Self| match (shard.outcome, shard.reason.as_deref()) {
            (None, _) => 0,
            (Some(Outcome::Failed), _) => 1,
            (Some(Outcome::Error), _) => 2,
            (Some(Outcome::Cancelled), _) => 3,
            (Some(Outcome::NotRun), Some(ALL_SKIPPED | Self::NO_CUDA_CALL)) => 6,
            (Some(Outcome::NotRun), _) => 4,
            (Some(Outcome::Passed), Some(Self::EMPTY_SHARD)) => 7,
            (Some(Outcome::Passed), _) => 5,
        };
        let mut joined = Self { tests: Vec::new(), ..shards.iter().min_by_key(weight)?.clone() };
        joined.seconds = shards.iter().map(|shard| shard.seconds).fold(0.0, f64::max);
        // Tests with one name are in one shard, but every shard reports a module that skips itself.
        let mut names = HashSet::new();
        for mut shard in shards.into_iter().map(|shard| shard.tests) {
            shard.retain(|test| !names.contains(&test.name));
            names.extend(shard.iter().map(|test| test.name.clone()));
            joined.tests.extend(shard);
        }
        let has_failed_test = joined.tests.iter().any(|test| test.outcome == TestOutcome::Failed);
        if joined.outcome == Some(Outcome::Failed) && has_failed_test && !joined.timed_out {
            let whole = TestResult::judge(&joined.tests, None).map(|(_, reason)| reason);
            let of_shard = std::mem::replace(&mut joined.reason, whole);
            if let Some(diagnosis) = &mut joined.diagnosis
                && let Some((old, new)) = of_shard.as_ref().zip(joined.reason.as_ref())
            {
                diagnosis.summary = diagnosis.summary.replace(old, new);
            }
        }
        Some(joined)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Check;

    fn shard(outcomes: &[(&str, TestOutcome)]) -> CheckResult {
        let tests =
            outcomes.iter().map(|&(name, outcome)| TestResult::new(name, outcome)).collect_vec();
        let result = CheckResult { tests, ..CheckResult::pending(Check::Test, None) };
        match TestResult::judge(&result.tests, None) {
            _ if outcomes.is_empty() => result.ended(Outcome::Passed, CheckResult::EMPTY_SHARD),
            Some((outcome, reason)) => result.ended(outcome, reason),
            None => CheckResult { outcome: Some(Outcome::Passed), ..result },
        }
    }

    #[test]
    fn shards_are_judged_like_one_check() {
        use TestOutcome::{Failed, Passed, Skipped};
        let join = |shards| {
            CheckResult::of_shards(shards).map(|check| (check.outcome, check.reason)).unwrap()
        };
        let (skips, passes) = (shard(&[("a", Skipped)]), shard(&[("a", Skipped), ("b", Passed)]));
        assert_eq!(
            join(vec![skips.clone(), passes.clone(), shard(&[])]),
            (Some(Outcome::Passed), None)
        );
        assert_eq!(join(vec![shard(&[]), skips]).0, Some(Outcome::NotRun));
        let failed = join(vec![
            passes.clone(),
            shard(&[("a", Skipped), ("c", Failed)]),
            shard(&[("d", Failed)]),
        ]);
        assert_eq!(failed, (Some(Outcome::Failed), Some("2 of 4 tests failed: c, d".to_owned())));
        let pending = CheckResult::pending(Check::Test, None);
        assert_eq!(join(vec![passes.clone(), pending.clone()]).0, None);
        assert_eq!(
            join(vec![passes, pending.ended(Outcome::NotRun, "no GPU")]).0,
            Some(Outcome::NotRun)
        );
    }
}
