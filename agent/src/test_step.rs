//! Runs a `[[test]]`: all of its tests, one shard of them or only some, perhaps under compute-sanitizer.

use std::collections::HashSet;

use kernelyard_builds::{SanitizerRun, StepContext, TestRunner};
use kernelyard_model::{CheckResult, Outcome, Shard};
use kernelyard_proto::{describe, persist, v1};

use crate::{Agent, check::RunningCheck, invocation::Invocation, reports::ReportFile, shards};

pub(crate) struct TestStep<'a> {
    pub agent: &'a Agent,
    pub ticket: &'a v1::Ticket,
    pub context: StepContext<'a>,
}

impl TestStep<'_> {
    /// Returns the result of `check`, as an error if its tests were not started.
    pub(crate) async fn run(
        &self,
        check: &mut RunningCheck<'_>,
    ) -> Result<CheckResult, Box<CheckResult>> {
        let step = self.context.step;
        let end = |outcome, reason: String| Box::new(step.pending().ended(outcome, reason));
        let unwritable =
            |error| end(Outcome::Error, format!("cannot write to the build tree: {error}"));
        let folder = match &check.invocation.report {
            Some(ReportFile::BuildSystem(folder, _)) => Some(folder.as_path()),
            _ => None,
        };
        let runner = TestRunner::of(&check.invocation.arguments, folder)
            .filter(|_| check.invocation.report.is_some());
        let mut only = Some(step.only_tests.clone()).filter(|names| !names.is_empty());
        if let Some((names, runner @ TestRunner::Ctest(_))) = only.as_mut().zip(runner.as_ref()) {
            // A test cannot pass without its fixtures and the tests that it depends on.
            let wanted: HashSet<_> = step.only_tests.iter().collect();
            let mut groups = self.list(runner, check).await?;
            groups.retain(|group| group.iter().any(|name| wanted.contains(name)));
            names.extend(groups.concat());
        }
        if let Some(shard) = step.shard {
            let unsplittable = || {
                end(
                    Outcome::Failed,
                    "this command's tests cannot be listed, and so not split into shards"
                        .to_owned(),
                )
            };
            only = self.tests_of(shard, runner.as_ref().ok_or_else(unsplittable)?, check).await?;
        }
        let mut sanitizer = None;
        if let Some(tool) = step.sanitizer {
            let probe = Invocation {
                arguments: [SanitizerRun::PROGRAM, "--version"].map(Into::into).into(),
                stdout: None,
                ..check.invocation.clone()
            };
            let probed = check.launch_helper(probe, "use the sanitizer").await;
            probed.map_err(|result| {
                let help = "to install it, name a CUDA release on the `toolkit` axis";
                end(Outcome::Error, format!("{}; {help}", result.reason.unwrap_or_default()))
            })?;
            sanitizer = Some(
                SanitizerRun::prepare(tool, &mut check.invocation.env, &self.context)
                    .map_err(unwritable)?,
            );
        }
        let (wrapper, Invocation { arguments, env, .. }) =
            (sanitizer.as_ref().map(|run| run.wrapper.as_str()), &mut check.invocation);
        match (runner, wrapper) {
            (Some(runner), _) if only.is_some() || wrapper.is_some() => {
                runner
                    .restrict(only.as_deref(), wrapper, env, &self.context)
                    .map_err(unwritable)?;
            }
            (None, Some(wrapper)) => drop(
                arguments.splice(..0, ["sh".to_owned(), wrapper.to_owned(), arguments[0].clone()]),
            ),
            _ => {}
        }
        let mut result = check.launch().await;
        let (given, run) = (only.map_or(0, |names| names.len()), result.tests.len());
        let has_finished = matches!(result.outcome, Some(Outcome::Passed | Outcome::NotRun));
        if step.shard.is_some() && run < given && has_finished {
            let reason = format!(
                "a shard ran {run} of its {given} tests; `shards` needs tests whose names are the \
                 same on every start, and that are not chosen by their numbers"
            );
            result = result.ended(Outcome::Failed, reason);
        }
        Ok(match sanitizer {
            Some(sanitizer) => sanitizer.judge(result),
            None => result,
        })
    }

    /// Returns the names of all tests, in groups that must run together.
    async fn list(
        &self,
        runner: &TestRunner,
        check: &mut RunningCheck<'_>,
    ) -> Result<Vec<Vec<String>>, Box<CheckResult>> {
        let mut listing = check.invocation.clone();
        let (file, is_output) =
            runner.list(&mut listing.arguments, &mut listing.env, &self.context);
        listing.stdout = is_output.then(|| file.clone());
        check.launch_helper(listing, "list the tests").await?;
        Ok(runner.read_listing(&file))
    }

    /// Returns the names of the shard's tests, or None if there are no tests to split.
    async fn tests_of(
        &self,
        shard: Shard,
        runner: &TestRunner,
        check: &mut RunningCheck<'_>,
    ) -> Result<Option<Vec<String>>, Box<CheckResult>> {
        let (groups, pending) = (self.list(runner, check).await?, self.context.step.pending());
        let ask =
            || async { self.agent.coordinator.link().get_test_times(self.ticket.clone()).await };
        let times = persist(ask).await.map_err(|status| {
            pending.clone().ended(
                Outcome::Error,
                format!("cannot get the tests' earlier times: {}", describe(&status)),
            )
        })?;
        let total: usize = groups.iter().map(Vec::len).sum();
        let own = shards::tests_of(shard, groups, &times.get_ref().milliseconds);
        check.log.write(
            format!(
                "[shard {} of {}, with {} of the {total} tests]\n",
                shard.index + 1,
                shard.count,
                own.len()
            )
            .as_bytes(),
        );
        match total {
            0 => Ok(None),
            _ if own.is_empty() => {
                Err(pending.ended(Outcome::Passed, CheckResult::EMPTY_SHARD).into())
            }
            _ => Ok(Some(own)),
        }
    }
}
