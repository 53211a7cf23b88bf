//! Gets a tree ready for a step: brings a dependency's source, installs Python packages, and runs the
//! build system's preliminary command.

use itertools::Itertools;
use kernelyard_model::{CheckResult, Gpu, Outcome};
use kernelyard_proto::v1;
use kernelyard_toolchains::{Error, Progress, RunPackages};

use crate::{
    Agent, check::RunningCheck, dependency, invocation::Invocation, run_packages::RunLink,
    workbench::Side,
};

/// What the steps of one side of a job are prepared with.
#[derive(Clone, Copy)]
pub(crate) struct Preparation<'a> {
    pub agent: &'a Agent,
    /// None outside a run, as in `kernelyard shell`.
    pub ticket: Option<&'a v1::Ticket>,
    pub progress: &'a Progress,
    pub side: &'a Side<'a>,
}

impl Preparation<'_> {
    /// Prepares for the side's step `at`, and gives `check` its invocation. The error is the
    /// result of a check that cannot start.
    pub(crate) async fn run(
        self,
        at: usize,
        gpus: &[Gpu],
        check: &mut RunningCheck<'_>,
    ) -> Result<(), Box<CheckResult>> {
        let Side { spec, workbench } = self.side;
        let (step, pending) = (
            &spec.steps[at],
            CheckResult { on_base: check.result.on_base, ..spec.steps[at].pending() },
        );
        let context = workbench.context(spec, step, gpus);
        let end =
            |(outcome, reason): (Outcome, String)| Box::new(pending.clone().ended(outcome, reason));
        if let Some(source) = &step.dependency {
            dependency::bring_source(source, self).await.map_err(end)?;
        }
        let mut folder = None;
        if let Some(specs) = workbench
            .system
            .requirements(&context)
            .map_err(|why| end((Outcome::Failed, why.to_string())))?
        {
            let link =
                self.ticket.map(|ticket| RunLink { coordinator: &self.agent.coordinator, ticket });
            let run = link.as_ref().map(|link| link as &dyn RunPackages);
            let installed = workbench.environment.install_requirements(
                specs,
                (&spec.setup, &self.agent.toolbox),
                run,
                self.progress,
            );
            let installed = installed.await.map_err(|error| {
                check.log.write(format!("{error}\n").as_bytes());
                end((
                    if matches!(error, Error::Unsolvable { .. }) {
                        Outcome::Failed
                    } else {
                        Outcome::Error
                    },
                    error.to_string(),
                ))
            })?;
            let mut names = installed
                .packages()
                .iter()
                .map(|package| package.trim_end_matches("=pip").replace('=', " "))
                .peekable();
            let names = if names.peek().is_some() {
                names.join(", ")
            } else {
                "no other package".to_owned()
            };
            check.log.write(format!("[a new environment, with {names}]\n").as_bytes());
            folder = Some(installed.folder());
            workbench.add_requirements(installed);
        }
        if let Some(arguments) = workbench.system.preliminary_command(&context, folder.as_deref()) {
            let usual = Invocation::new(spec, at, workbench, gpus);
            // A consumer's own folder does not exist yet.
            let folder = if step.consumer.is_some() {
                workbench.seen.path().to_owned()
            } else {
                usual.folder.clone()
            };
            check
                .launch_helper(
                    Invocation { arguments, folder, stdout: None, ..usual },
                    "set up the check",
                )
                .await?;
        }
        check.invocation = Invocation::new(spec, at, workbench, gpus);
        Ok(())
    }
}
