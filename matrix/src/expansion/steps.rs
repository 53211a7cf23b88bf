//! Chooses the steps of a cell, and fills in their settings.

use itertools::Itertools;
use kernelyard_builds::{build_system, inherited_options};
use kernelyard_model::{
    Audit, Axes, BuildSystemKind, Cell, Check, ConsumerMode, Step, Template, Vendor,
};

use crate::{
    config::settings::{CheckSettings, ListedCheck, Settings},
    expansion::{Expansion, resolution::Resolved},
};

/// Which of the listed checks a cell has.
#[derive(Clone, Copy)]
pub(super) struct Listing<'a> {
    /// The cell that builds the project, which each `when` is matched against.
    pub built: &'a Cell,
    /// The cell's values on the axes of a `with`.
    pub with: &'a Axes,
}

impl ListedCheck {
    fn runs_with(&self, with: &Axes) -> bool {
        let is_listed = |(axis, value)| {
            self.with.get(axis).is_some_and(|values: &Vec<_>| values.contains(value))
        };
        self.step.check.is_in_build_job()
            || self.with.len() == with.len() && with.iter().all(is_listed)
    }
}

impl<'a> Expansion<'a> {
    /// Returns the entries that apply to a build, in whichever set-up they run. Cells that share a
    /// build must go by the same entries.
    pub(super) fn entries_for(
        &self,
        built: &Cell,
    ) -> impl Iterator<Item = &'a ListedCheck> + Clone {
        let entries = self.product.file.listed_checks.iter();
        entries.filter(|entry| entry.when.matches(built) && !entry.settings.is_skipped())
    }

    pub(super) fn is_sanitized(
        &self,
        resolved: &Resolved,
        settings: &Settings,
        built: &Cell,
    ) -> bool {
        resolved.setup.may_use_cuda()
            && reaches(settings, Check::Test)
            && self.entries_for(built).any(|entry| entry.step.sanitizer.is_some())
    }

    pub(super) fn steps(
        &self,
        resolved: &Resolved,
        settings: &Settings,
        listing: Listing,
    ) -> Vec<Step> {
        let (kind, values) = (self.product.file.build_system, &resolved.cell.resolved);
        let (system, entries) = (build_system(kind), self.entries_for(listing.built));
        let audit = Some(settings.audit.unwrap_or(Audit::Fail));
        let audited = |step| Step { audit, waived: settings.waived.clone(), ..step };
        let discover = settings.discover.complete(audited(Step::new(Check::Discover)), values).map(
            |mut step| {
                let chosen = settings
                    .discover_options(system)
                    .into_iter()
                    .filter(|_| step.command.is_none());
                step.options =
                    chosen.map(|option| option.with_axes(values)).chain(step.options).collect();
                step
            },
        );
        let mut compile = settings.compile.complete(audited(Step::new(Check::Compile)), values);
        if let Some(step) =
            compile.as_mut().filter(|_| self.is_sanitized(resolved, settings, listing.built))
        {
            // This flag changes no code, and lets the sanitizer name the file and the line.
            let flags: Template =
                "${env.NVCC_APPEND_FLAGS} -lineinfo".parse().expect("a valid template");
            step.env.push(("NVCC_APPEND_FLAGS".to_owned(), flags));
        }
        let uses_package = |entry: &ListedCheck| {
            entry.step.consumer.as_ref().is_some_and(|own| own.mode == ConsumerMode::Package)
        };
        let is_implied = kind == BuildSystemKind::Python && compile.is_some()
            || entries.clone().any(uses_package);
        let install = settings.install.clone().or(is_implied.then(CheckSettings::default));
        let install = install.and_then(|own| own.complete(Step::new(Check::Install), values));
        let of_discover = discover.as_ref().map_or(&[][..], |step| &step.options);
        let applies = |entry: &&ListedCheck| {
            entry.runs_with(listing.with)
                && (entry.step.sanitizer.is_none() || resolved.setup.may_use_cuda())
        };
        let listed = entries.filter(applies).filter_map(|entry| {
            let mut step = entry.settings.complete(entry.step.clone(), values)?;
            let usual = u32::from(!step.check.is_build());
            step.gpus = self.gpus_of(resolved).map_or(0, |_| entry.gpus.unwrap_or(usual));
            step.options = [inherited_options(&step, of_discover), step.options].concat();
            let Some(consumer) = &mut step.consumer else { return Some(step) };
            consumer.runs_tests = entry.gpus.is_some() || resolved.setup.vendor == Vendor::Cpu;
            Some(audited(step))
        });
        let steps = listed.collect_vec().into_iter().chain(discover).chain(compile).chain(install);
        let steps = steps
            .filter(|step| reaches(settings, step.check))
            .sorted_by_key(|step| step.check.depth());
        steps.map(|step| Step { new_artifacts: settings.artifacts.clone(), ..step }).collect()
    }
}

fn reaches(settings: &Settings, check: Check) -> bool {
    settings.through.is_none_or(|last| last.includes(check))
}
